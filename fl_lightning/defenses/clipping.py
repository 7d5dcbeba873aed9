"""Norm clipping (Sun et al. 2019), and the median after it (Li, Sun and Zheng 2022)."""

import torch
from torch import Tensor

from fl_lightning.core import geometry
from fl_lightning.core.errors import check_positive
from fl_lightning.defenses.base import Aggregate, Defense
from fl_lightning.defenses.server import Round


class Clipping(Defense):
    """The mean of the updates, each shortened to at most `limit`.

    Args:
        limit: The greatest length; by default the round's median.
    """

    def __init__(self, limit: float | None = None) -> None:
        check_positive("defense.limit", limit)
        self.limit = limit

    def aggregate(self, updates: Tensor, round: Round) -> Aggregate:
        factors = geometry.clip_factors(geometry.norms(updates), self.limit)
        return Aggregate.mean(updates, torch.ones(len(updates)), factors)


class ClippedMedian(Clipping):
    """The coordinate-wise median of the updates, each shortened to at most `limit`."""

    def aggregate(self, updates: Tensor, round: Round) -> Aggregate:
        return Aggregate(geometry.median(geometry.clip(updates, self.limit)))
