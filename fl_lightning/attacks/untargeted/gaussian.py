"""Random updates: Blanchard et al., NeurIPS 2017."""

import torch
from torch import Tensor

from fl_lightning.attacks.base import Attack, Knowledge
from fl_lightning.core.errors import check_positive


class Gaussian(Attack):
    """Each attacker sends independent normal noise.

    Args:
        std: Its standard deviation.
    """

    def __init__(self, std: float = 1.0) -> None:
        check_positive("attack.std", std)
        self.std = std

    def craft(self, known: Knowledge) -> Tensor:
        return torch.empty_like(known.own).normal_(0, self.std, generator=known.generator("gauss"))
