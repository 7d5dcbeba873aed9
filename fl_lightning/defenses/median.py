"""Coordinate-wise median: Yin et al., ICML 2018."""

from torch import Tensor

from fl_lightning.core import geometry
from fl_lightning.defenses.base import Aggregate, Defense
from fl_lightning.defenses.server import Round


class Median(Defense):
    """Each coordinate's median; for an even count, the mean of the two middle values."""

    def aggregate(self, updates: Tensor, round: Round) -> Aggregate:
        return Aggregate(geometry.median(updates))
