"""Inner product manipulation: Xie, Koyejo and Gupta, UAI 2020."""

from torch import Tensor

from fl_lightning.attacks.base import Attack, Knowledge
from fl_lightning.core.errors import check_positive


class IPM(Attack):
    """u = −ε · the honest mean.

    Args:
        epsilon: The mean of all updates is reversed once it passes (n − m)/m.
    """

    def __init__(self, epsilon: float = 5.0) -> None:
        check_positive("attack.epsilon", epsilon)
        self.epsilon = epsilon

    def craft(self, known: Knowledge) -> Tensor:
        return -self.epsilon * known.benign.mean(0)
