"""Free riders: Lin et al. 2019; Fraboni et al. 2021."""

import torch
from torch import Tensor

from fl_lightning.attacks.base import Knowledge
from fl_lightning.attacks.watching import Watching
from fl_lightning.core import geometry
from fl_lightning.core.errors import check_range


class FreeRider(Watching):
    """Clients who take the model without training it.

    Args:
        echo: Whether they send the model's last change, or start from nothing.
        noise: The length of each one's own noise, as a multiple of that change's.
    """

    def __init__(self, echo: bool = True, noise: float = 1.0) -> None:
        check_range("attack.noise", noise, 0)
        self.echo = echo
        self.noise = noise

    def craft(self, known: Knowledge) -> Tensor:
        noise = torch.empty_like(known.own).normal_(generator=known.generator("free rider"))
        return self.echo * self.change + self.noise * self.change.norm() * geometry.unit(noise)
