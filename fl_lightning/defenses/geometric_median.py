"""The geometric median, or RFA: Pillutla, Kakade and Harchaoui, IEEE TSP 2022."""

from torch import Tensor

from fl_lightning import geometry
from fl_lightning.defenses.base import Aggregate, Defense
from fl_lightning.errors import positive, within
from fl_lightning.server import Round


class GeometricMedian(Defense):
    """Smoothed Weiszfeld steps from 0: v ← the mean weighted by 1 / max(ν, ‖u − v‖).

    Args:
        steps: How many.
        nu: ν.
    """

    def __init__(self, steps: int = 3, nu: float = 1e-6) -> None:
        within("defense.steps", steps, 1)
        positive("defense.nu", nu)
        self.steps, self.nu = steps, nu

    def aggregate(self, updates: Tensor, round: Round) -> Aggregate:
        products = geometry.gram(updates)
        weights = products.new_zeros(len(updates))
        for _ in range(self.steps):
            along = products @ weights
            squares = products.diagonal() - 2 * along + weights @ along
            weights = geometry.shares(squares.clamp_min(self.nu**2).rsqrt())
        return Aggregate.mean(updates, weights)
