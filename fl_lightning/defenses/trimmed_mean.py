"""Coordinate-wise trimmed mean: Yin et al., ICML 2018."""

from torch import Tensor

from fl_lightning.core import geometry
from fl_lightning.defenses.base import Aggregate, Defense
from fl_lightning.defenses.server import Round
from fl_lightning.defenses.tolerance import Tolerant


class TrimmedMean(Tolerant, Defense):
    """Each coordinate's mean without its f smallest and f largest values."""

    bound = "n > 2f"

    def max_f(self, n: int) -> int:
        return (n - 1) // 2

    def aggregate(self, updates: Tensor, round: Round) -> Aggregate:
        return Aggregate(geometry.middle_mean(updates, self.effective_f(len(updates))))
