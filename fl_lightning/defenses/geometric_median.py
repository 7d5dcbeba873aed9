"""The geometric median, or RFA: Pillutla, Kakade and Harchaoui, IEEE TSP 2022."""

from torch import Tensor

from fl_lightning.core import geometry
from fl_lightning.core.errors import check_positive, check_range
from fl_lightning.defenses.base import Aggregate, Defense
from fl_lightning.defenses.server import Round

SETTLED = 1e-6  # the change in every weight, relative to it, below which the steps end


class GeometricMedian(Defense):
    """Smoothed Weiszfeld steps: v ← the mean weighted by 1 / max(ν, ‖u − v‖), until v settles.

    They start from the mean of the most central majority. A start at a point that a client can
    send, such as 0, would stick to that update.

    Args:
        steps: The most steps.
        nu: ν.
    """

    def __init__(self, steps: int = 100, nu: float = 1e-6) -> None:
        check_range("defense.steps", steps, 1)
        check_positive("defense.nu", nu)
        self.steps = steps
        self.nu = nu

    def aggregate(self, updates: Tensor, round: Round) -> Aggregate:
        products = geometry.gram(updates).cpu()
        majority = len(updates) // 2 + 1
        radii = geometry.squared_distances(products).kthvalue(majority).values
        weights = geometry.shares((radii <= radii.kthvalue(majority).values).double())
        for _ in range(self.steps):
            along = products @ weights
            squares = products.diagonal() - 2 * along + weights @ along
            previous = weights
            weights = geometry.shares(squares.clamp_min(self.nu**2).rsqrt())
            if weights.allclose(previous, rtol=SETTLED, atol=0):
                break
        return Aggregate.mean(updates, weights)
