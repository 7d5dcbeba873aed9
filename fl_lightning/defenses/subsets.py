"""Rules that try every subset of n − f updates."""

import math
from abc import abstractmethod
from itertools import combinations

import torch
from torch import Tensor

from fl_lightning.core import geometry
from fl_lightning.core.errors import UserError
from fl_lightning.defenses.base import Aggregate, Defense
from fl_lightning.defenses.server import Round
from fl_lightning.defenses.tolerance import Tolerant

_MOST_NUMBERS = 5 * 10**7  # in all subsets' inner products


class _BestSubset(Tolerant, Defense):
    bound = "n > 2f"

    def max_f(self, n: int) -> int:
        return (n - 1) // 2

    def check(self, cohort: int) -> None:
        super().check(cohort)
        f = self.effective_f(cohort)
        if math.comb(cohort, f) * (cohort - f) ** 2 > _MOST_NUMBERS:
            raise UserError(
                f"{type(self).__name__} tries every way to drop {f} of {cohort} updates, which are "
                "too many; lower model.clients_per_round or defense.f, or use CAF"
            )

    @abstractmethod
    def spread(self, products: Tensor) -> Tensor:
        """Of each subset, from its inner products `[subsets, n − f, n − f]`."""

    def aggregate(self, updates: Tensor, round: Round) -> Aggregate:
        n = len(updates)
        subsets = torch.tensor(list(combinations(range(n), n - self.effective_f(n))))
        products = geometry.gram(updates).cpu()[subsets[:, :, None], subsets[:, None]]
        best = subsets[self.spread(products).argmin()]
        return Aggregate.mean(updates, torch.zeros(n).index_fill(0, best, 1))


class SMEA(_BestSubset):
    """The mean of the n − f updates whose covariance has the least top eigenvalue (Allouah et al.,
    ICML 2023)."""

    def spread(self, products: Tensor) -> Tensor:
        equal = geometry.shares(products.new_ones(products.shape[-1]))
        return torch.linalg.eigvalsh(geometry.centred(products, equal))[:, -1]


class MDA(_BestSubset):
    """The mean of the n − f updates with the least diameter (El Mhamdi et al., ICML 2018).

    Many subsets share their farthest pair; of those, the one with the least distances is taken.
    """

    def spread(self, products: Tensor) -> Tensor:
        distances = geometry.squared_distances(products).flatten(1)
        diameters = distances.amax(1)
        return distances.sum(1).where(diameters <= diameters.min() * (1 + 1e-9), math.inf)
