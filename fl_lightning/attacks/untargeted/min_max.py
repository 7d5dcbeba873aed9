"""Min-Max and Min-Sum: Shejwalkar and Houmansadr, NDSS 2021."""

from abc import abstractmethod
from typing import Literal

import torch
from torch import Tensor

from fl_lightning.attacks.base import Attack, Knowledge, deviation
from fl_lightning.core import geometry

Perturbation = Literal["unit", "sign", "deviation", "negative_deviation"]


class _WithinSpread(Attack):
    """u = μ − γp, with the largest γ up to 20 that keeps u within the honest updates' spread.

    Args:
        perturbation: p is μ/‖μ‖, sign(μ), σ, or −σ as in the authors' code.
    """

    def __init__(self, perturbation: Perturbation = "unit") -> None:
        self.perturbation = perturbation

    @abstractmethod
    def largest(self, between: Tensor, square: Tensor, along: Tensor) -> Tensor:
        """The largest γ, for ‖p‖ = 1 and ‖u − u_i‖² = square_i + 2γ · along_i + γ²."""

    def craft(self, known: Knowledge) -> Tensor:
        mean = known.benign.mean(0)
        if self.perturbation.endswith("deviation"):
            p = deviation(known.benign) * (1 if self.perturbation == "deviation" else -1)
        else:
            p = mean.sign() if self.perturbation == "sign" else geometry.unit(mean)
        products = geometry.gram(torch.cat([known.benign - mean, geometry.unit(p)[None]]))
        honest = products[:-1, :-1]
        reach = self.largest(
            geometry.squared_distances(honest), honest.diagonal(), products[-1, :-1]
        )
        return mean - geometry.ratio(reach, geometry.norms(p)).clamp(0, 20).to(p) * p


class MinMax(_WithinSpread):
    """No honest update is farther from u than the farthest two are from each other."""

    def largest(self, between: Tensor, square: Tensor, along: Tensor) -> Tensor:
        return ((along**2 + between.max() - square).clamp_min(0).sqrt() - along).min()


class MinSum(_WithinSpread):
    """u's squared distances to the honest updates sum to no more than an honest update's do.

    Args:
        perturbation: p is μ/‖μ‖, sign(μ), σ, or −σ as in the authors' code.
        bound: Whose sum: the most central honest update's (`min`), or the least central's (`max`).
    """

    def __init__(
        self, perturbation: Perturbation = "unit", bound: Literal["min", "max"] = "min"
    ) -> None:
        super().__init__(perturbation)
        self.bound = bound

    def largest(self, between: Tensor, square: Tensor, along: Tensor) -> Tensor:
        sums = between.sum(1)
        bound = sums.min() if self.bound == "min" else sums.max()
        return ((bound - square.sum()) / len(square)).clamp_min(0).sqrt()  # along sums to 0
