"""PoisonedFL: Xie, Fang and Gong, CVPR 2025."""

import math

import torch
from torch import Tensor

from fl_lightning.attacks.base import Knowledge
from fl_lightning.attacks.context import Context
from fl_lightning.attacks.watching import Watching
from fl_lightning.core import geometry
from fl_lightning.core.errors import check_positive, check_range
from fl_lightning.core.seeding import generator

_QUANTILE = 2.326  # of the normal distribution, at 99%
_BACK_OFF = 0.7
_LEAST_SCALE = 0.5


def significant_count(size: int) -> float:
    """How many of `size` coordinates must agree with random signs to rule out chance."""
    return size / 2 + _QUANTILE * math.sqrt(size) / 2


class PoisonedFL(Watching):
    """Pushes every coordinate one fixed way for the whole run, by honest-looking amounts.

    It needs no data, only the global models.

    Args:
        scale: c, the update's length as a multiple of the model's last change.
        period: Rounds between checks. If the model has not gone its way, c shrinks.
    """

    stateful = (*Watching.stateful, "scale", "sent", "checked")

    def __init__(self, scale: float = 8.0, period: int = 50) -> None:
        check_positive("attack.scale", scale)
        check_range("attack.period", period, 1)
        self.scale = scale
        self.period = period
        self.sent: Tensor | None = None
        self.checked: Tensor | None = None

    def setup(self, context: Context) -> None:
        super().setup(context)
        size = context.executor.layout.trainable
        bits = torch.randint(2, (size,), generator=generator(context.seed, "poisonedfl"))
        self.signs = (2.0 * bits - 1).to(context.executor.device)

    def observe(self, theta: Tensor, index: int) -> None:
        super().observe(theta, index)
        if index % self.period:
            return
        weights = theta[: len(self.signs)]
        if self.checked is not None and self.sent is not None:
            agreeing = ((weights - self.checked.to(theta)).sign() == self.signs).sum()
            if (
                agreeing < significant_count(len(weights))
                and self.scale * _BACK_OFF >= _LEAST_SCALE
            ):
                self.scale *= _BACK_OFF
        self.checked = weights.clone()

    def craft(self, known: Knowledge) -> Tensor:
        length = self.change.norm()
        own_part = 0 if self.sent is None else length * geometry.unit(self.sent.to(self.change))
        sizes = geometry.unit((self.change - own_part).abs())
        self.sent = self.scale * length * sizes * self.signs
        return self.sent
