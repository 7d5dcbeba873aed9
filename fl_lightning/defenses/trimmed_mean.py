"""Coordinate-wise trimmed mean: Yin et al., ICML 2018."""

from torch import Tensor

from fl_lightning import geometry
from fl_lightning.defenses.base import Aggregate, Defense
from fl_lightning.defenses.tolerance import Tolerant
from fl_lightning.server import Round


class TrimmedMean(Tolerant, Defense):
    """Each coordinate's mean without its f smallest and f largest values."""

    bound = "n > 2f"

    def most(self, n: int) -> int:
        return (n - 1) // 2

    def aggregate(self, updates: Tensor, round: Round) -> Aggregate:
        return Aggregate(geometry.middle_mean(updates, self.assumed(len(updates))))
