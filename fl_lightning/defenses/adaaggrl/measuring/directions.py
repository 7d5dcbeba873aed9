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
from fl_lightning.execution.chunks import in_slices


class Directions(Stateful):
    """It works on sketches, so its memory does not grow with the network."""

    stateful = ("origin", "previous", "last")

    def __init__(self, recent: int, memory: int) -> None:
        self.recent = recent
        self.fading = 1 - 1 / memory
        self.origin: Tensor | None = None
        self.previous: Tensor | None = None
        # For each client, the latest last: in bfloat16 its update, that one's foreign part and
        # its lasting foreign part; and the model, which the clients of one round share.
        self.last: dict[int, tuple[Tensor, Tensor]] = {}

    def cues(self, updates: Tensor, foreign: Tensor, theta: Tensor, clients: list[int]) -> Cues:
        """The updates become their senders' last ones."""
        self.origin = origin = theta if self.origin is None else self.origin
        previous = theta if self.previous is None else self.previous
        self.previous = theta

        def beside_the_past(some: slice) -> Cues:
            own = updates[some]
            last, last_theta = self._replace(clients[some], own, foreign[some], theta)
            return {
                "progress": cosines(own, (theta - origin)[None]),
                "momentum": cosines(own, (theta - previous)[None]),
                "growth": cosines(own, theta[None]),
                "steadiness": cosines(own, last[:, 0]),
                # Whoever descends a loss, on any data, pushes back against the model's move.
                "restoring": cosines(own - last[:, 0], theta - last_theta),
                "length_change": log_norms(own) - log_norms(last[:, 0]),
                "foreign_steadiness": cosines(foreign[some], last[:, 1]),
            }

        cues = in_slices(beside_the_past, updates, 3 * len(theta))
        cues["length_change"] = above_median(cues["length_change"])
        cues |= {"peers": with_peers(updates), "foreign_peers": with_peers(foreign)}
        return cues | self._twins(updates, foreign, clients)

    def _replace(
        self, clients: list[int], updates: Tensor, foreign: Tensor, theta: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Remember these, and return what was remembered before, or NaN."""
        unknown = theta.new_full((3, len(theta)), torch.nan), torch.full_like(theta, torch.nan)
        sent, models = zip(*(self.last.pop(client, unknown) for client in clients), strict=True)
        last = torch.stack(sent).float()
        # What a client always adds, however little, builds up here, while its noise cancels.
        lasting = normalize(foreign, eps=TINY) + self.fading * last[:, 2].nan_to_num(0)
        now = torch.stack([updates, foreign, lasting], 1).bfloat16()
        self.last |= {k: (own.clone(), theta) for k, own in zip(clients, now, strict=True)}
        return last, torch.stack(models)

    def _twins(self, updates: Tensor, foreign: Tensor, clients: list[int]) -> Cues:
        recent = list(self.last)[-self.recent :]
        others = torch.stack([self.last[client][0] for client in recent]).float()
        itself = torch.tensor([[client == other for other in recent] for client in clients])
        lasting = torch.stack([self.last[client][0][2] for client in clients]).float()
        return {
            "twin": _nearest(updates, others[:, 0], itself),
            "lasting_twin": _nearest(lasting, others[:, 2], itself),
            "foreign_twin": _nearest(foreign, others[:, 1], itself),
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
