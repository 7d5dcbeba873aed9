"""Krum and Multi-Krum: Blanchard et al., NeurIPS 2017."""

from torch import Tensor

from fl_lightning.core import geometry
from fl_lightning.defenses.base import Aggregate, Defense
from fl_lightning.defenses.server import Round
from fl_lightning.defenses.tolerance import Tolerant


def krum_scores(products: Tensor, f: int) -> Tensor:
    """Each row's squared distances to its n − f − 2 nearest others (at least one), summed."""
    neighbours = max(1, len(products) - f - 2)
    return geometry.squared_distances(products).sort(1).values[:, 1 : neighbours + 1].sum(1)


class Krum(Tolerant, Defense):
    """The update that is closest to its n − f − 2 nearest others."""

    bound = "n > 2f + 2"

    def max_f(self, n: int) -> int:
        return (n - 3) // 2

    def aggregate(self, updates: Tensor, round: Round) -> Aggregate:
        scores = krum_scores(geometry.gram(updates), self.effective_f(len(updates)))
        weights = geometry.lowest(scores, 1).float()
        return Aggregate(updates[scores.argmin()].clone(), weights)


class MultiKrum(Krum):
    """The mean of the n − f updates with the best Krum scores."""

    def aggregate(self, updates: Tensor, round: Round) -> Aggregate:
        f = self.effective_f(len(updates))
        scores = krum_scores(geometry.gram(updates), f)
        return Aggregate.mean(updates, geometry.lowest(scores, len(updates) - f))
