"""FedVal: Valadi et al., USENIX Security 2023."""

import math
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from fl_lightning.core import geometry
from fl_lightning.core.layout import apply_update
from fl_lightning.defenses.base import Aggregate, Defense
from fl_lightning.defenses.server import Round, Server

_WORST = -math.log(1e-4)


def fedval_scores(losses: Tensor, exponent: float) -> Tensor:
    """Each client's points, from its model's losses `[n, classes]`."""

    def lead(values: Tensor) -> Tensor:
        ahead = values.mean(0) - values
        return geometry.ratio(ahead, ahead.abs().mean(0))

    need = (geometry.ratio(losses.mean(0), losses.mean()) ** exponent).clamp_min(1)
    return (10 + 2 * lead(losses.mean(1)) + (10 + 3 * need * lead(losses)).sum(1)).clamp_min(0)


class FedVal(Defense):
    """Weights clients by their models' holdout loss, class by class, favouring weak classes.

    Each round it tries four exponents for that favour, and keeps the one with the lowest loss.
    """

    stateful = ("exponent",)

    def __init__(self) -> None:
        self.exponent = 3.0

    def setup(self, server: Server) -> None:
        server.require_holdout(self)
        server.executor.task.require_classes(self)
        super().setup(server)

    def losses(self, model: Tensor) -> Tensor:
        """The loss on each class of the holdout."""
        holdout = self.server.holdout
        logits = self.server.executor.predict(model, holdout)
        each = cross_entropy(logits, holdout.labels, reduction="none").nan_to_num(_WORST)
        members = (holdout.labels == holdout.labels.unique()[:, None]).double()
        return geometry.shares(members) @ each.clamp_max(_WORST).double()

    def aggregate(self, updates: Tensor, round: Round) -> Aggregate:
        losses = torch.stack([self.losses(apply_update(round.model, update)) for update in updates])
        options = {}
        for exponent in (self.exponent, max(1, self.exponent - 0.5), self.exponent + 0.5, 3.0):
            points = fedval_scores(losses, exponent)
            options[exponent] = Aggregate.mean(updates, points, min(1, points.sum().item() / 0.1))
        self.exponent = min(
            options,
            key=lambda s: self.losses(apply_update(round.model, options[s].update)).mean().item(),
        )
        return replace(options[self.exponent], scalars={"exponent": self.exponent})
