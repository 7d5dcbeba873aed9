"""Weak differential privacy: Sun et al. 2019."""

import torch
from torch import Tensor

from fl_lightning.core.errors import check_range
from fl_lightning.core.seeding import generator
from fl_lightning.defenses.base import Aggregate
from fl_lightning.defenses.clipping import Clipping
from fl_lightning.defenses.server import Round


class WeakDP(Clipping):
    """The clipped mean, plus noise. It gives no useful guarantee of privacy.

    Args:
        limit: The greatest length; by default the round's median.
        noise: Its standard deviation in each coordinate. The source's 0.025 ruins small networks.
    """

    def __init__(self, limit: float | None = None, noise: float = 0.001) -> None:
        super().__init__(limit)
        check_range("defense.noise", noise, 0)
        self.noise = noise

    def aggregate(self, updates: Tensor, round: Round) -> Aggregate:
        result = super().aggregate(updates, round)
        draw = generator(round.seed, "weak dp", device=updates.device)
        noise = torch.empty_like(result.update).normal_(generator=draw)
        result.update.add_(noise, alpha=self.noise)
        return result
