"""Centered clipping: Karimireddy, He and Jaggi, ICML 2021."""

from dataclasses import replace

import torch
from torch import Tensor

from fl_lightning.core import geometry
from fl_lightning.core.errors import check_positive
from fl_lightning.defenses.base import Aggregate, Defense
from fl_lightning.defenses.server import Round


class CenteredClipping(Defense):
    """v ← v + the mean of clip(u − v, τ), where v is the last round's result.

    Args:
        tau: τ; by default the round's median distance from v.
    """

    stateful = ("centre",)

    def __init__(self, tau: float | None = None) -> None:
        check_positive("defense.tau", tau)
        self.tau = tau
        self.centre = torch.zeros(())

    def aggregate(self, updates: Tensor, round: Round) -> Aggregate:
        centre = self.centre.to(updates).expand(1, updates.shape[1])
        width = geometry.blocks(updates)[0].shape[1]
        pairs = zip(geometry.blocks(updates), centre.split(width, dim=1), strict=True)
        distances = torch.stack([geometry.norms(u - v) for u, v in pairs]).norm(dim=0)
        factors = geometry.clip_factors(distances, self.tau)
        result = Aggregate.mean(updates, torch.ones(len(updates)), factors)
        self.centre = result.update.add(centre[0], alpha=1 - factors.mean().item())
        return replace(result, update=self.centre)
