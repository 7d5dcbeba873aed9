"""The sparse attack: Özfatura et al. 2024."""

from typing import Literal

from torch import Tensor

from fl_lightning.attacks.base import Knowledge, deviation
from fl_lightning.attacks.untargeted.alie import ALIE
from fl_lightning.core import geometry
from fl_lightning.core.errors import check_range


class Sparse(ALIE):
    """`ALIE`, with a larger z on the few weights that matter most when it first strikes.

    Args:
        share: Of the weights, those with the largest |θ · μ|.
        masked_z: Standard deviations on them.
        z: Standard deviations on the others.
        sign: As for `ALIE`.
    """

    stateful = ("mask",)

    def __init__(
        self,
        share: float = 0.005,
        masked_z: float = 1.5,
        z: float | None = 0.5,
        sign: Literal[-1, 1] = -1,
    ) -> None:
        super().__init__(z, sign)
        check_range("attack.share", share, 0, 1)
        check_range("attack.masked_z", masked_z, 0, 100)
        self.share = share
        self.masked_z = masked_z
        self.mask: Tensor | None = None

    def craft(self, known: Knowledge) -> Tensor:
        mean = known.benign.mean(0)
        if self.mask is None:
            saliency = (known.theta[: len(mean)] * mean).abs()
            self.mask = geometry.lowest(-saliency, round(self.share * len(mean)))
        masked = mean + self.sign * self.masked_z * deviation(known.benign)
        return masked.where(self.mask.to(mean.device), super().craft(known))
