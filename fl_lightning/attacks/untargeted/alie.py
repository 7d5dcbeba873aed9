"""A little is enough: Baruch, Baruch and Goldberg, NeurIPS 2019."""

from statistics import NormalDist
from typing import Literal

from torch import Tensor

from fl_lightning.attacks.base import Attack, Knowledge, deviation
from fl_lightning.core.errors import check_range


class ALIE(Attack):
    """u = μ ± zσ, from the honest updates' mean and standard deviation.

    Args:
        z: Standard deviations. None derives it from n and m as the paper does, which gives 0 for
            2 attackers among 10.
        sign: 1 is the authors' code, which takes zσ off gradients. −1 is harsher on ReLU networks.
    """

    def __init__(self, z: float | None = 1.5, sign: Literal[-1, 1] = -1) -> None:
        check_range("attack.z", z or 0, -100, 100)
        self.z = z
        self.sign = sign

    def craft(self, known: Knowledge) -> Tensor:
        z = self.z
        if z is None:
            honest = known.n - known.m
            supporters = max(1, known.n // 2 + 1 - known.m)
            z = NormalDist().inv_cdf(1 - supporters / honest) if supporters < honest else 0
        return known.benign.mean(0) + self.sign * z * deviation(known.benign)
