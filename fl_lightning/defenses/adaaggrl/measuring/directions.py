"""Where an update points, beside the model's path, the other clients and its sender's last one."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from fl_lightning.core.state import Stateful
from fl_lightning.defenses.adaaggrl.measuring.statistics import (
    TINY,
    Cues,
    above_median,
    cosines,
    log_norms,
    with_peers,
)


class Directions(Stateful):
    """It works on sketches, so its memory does not grow with the network."""

    stateful = ("origin", "previous", "last")

    def __init__(self, recent: int) -> None:
        self.recent = recent
        self.origin: Tensor | None = None
        self.previous: Tensor | None = None
        # For each client, the latest last: its update, that one's foreign part, and the model.
        self.last: dict[int, Tensor] = {}

    def cues(self, updates: Tensor, foreign: Tensor, theta: Tensor, clients: list[int]) -> Cues:
        """The updates become their senders' last ones."""
        self.origin = theta if self.origin is None else self.origin
        previous = theta if self.previous is None else self.previous
        self.previous = theta
        now = torch.stack([updates, foreign, theta.expand_as(updates)], 1)
        unknown = torch.full_like(now[0], torch.nan)
        last = torch.stack([self.last.pop(client, unknown) for client in clients])
        self.last |= {client: own.clone() for client, own in zip(clients, now, strict=True)}
        recent = list(self.last)[-self.recent :]
        others = torch.stack([self.last[client] for client in recent])
        itself = torch.tensor([[client == other for other in recent] for client in clients])
        return {
            "peers": with_peers(updates),
            "progress": cosines(updates, (theta - self.origin)[None]),
            "momentum": cosines(updates, (theta - previous)[None]),
            "growth": cosines(updates, theta[None]),
            "steadiness": cosines(updates, last[:, 0]),
            # Whatever its data, a client who descends a loss pushes back against the model's move.
            "restoring": cosines(updates - last[:, 0], theta - last[:, 2]),
            "length_change": above_median(log_norms(updates) - log_norms(last[:, 0])),
            "twin": _nearest(updates, others[:, 0], itself),
            "foreign_twin": _nearest(foreign, others[:, 1], itself),
            "foreign_peers": with_peers(foreign),
            "foreign_steadiness": cosines(foreign, last[:, 1]),
            "own_twin": _nearest(
                _centred_on(foreign, others[:, 1]), _centred_on(others[:, 1], others[:, 1]), itself
            ),
        }


def _centred_on(rows: Tensor, others: Tensor) -> Tensor:
    """Directions, less the mean direction of the others."""
    return normalize(rows, eps=TINY) - normalize(others, eps=TINY).mean(0)


def _nearest(rows: Tensor, others: Tensor, itself: Tensor) -> Tensor:
    between = normalize(rows, eps=TINY) @ normalize(others, eps=TINY).T
    return between.masked_fill(itself, 0).amax(1)
