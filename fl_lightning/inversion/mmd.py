"""Maximum mean discrepancy, and the similarity made from it."""

import torch
from torch import Tensor

from fl_lightning.core import geometry

BANDWIDTHS = (
    *(10.0**power for power in range(-6, 1)),
    *range(5, 40, 5),
    *(10.0**power for power in range(2, 7)),
)


def mmd(first: Tensor, second: Tensor) -> Tensor:
    """The biased MMD² between sets `[..., samples, features]`, under Σ exp(−d²/2σ)."""
    count = first.shape[-2]
    both = torch.cat([first, second], dim=-2).double()
    distances = geometry.squared_distances(both @ both.mT)
    # Beyond e⁻⁵⁰ a term is nothing, and underflow is slow.
    kernel = (
        (distances[..., None] / (-2 * both.new_tensor(BANDWIDTHS))).clamp_min_(-50).exp_().sum(-1)
    )
    sides = both.new_full(both.shape[-2:-1], -1 / second.shape[-2])
    sides[:count] = 1 / count
    return (kernel @ sides @ sides).clamp_min(0).float()


def similarity(discrepancy: Tensor) -> Tensor:
    """Eq. 1 of the paper: 1 for equal distributions, falling towards 0.08."""
    return 2 * (discrepancy / 2).tanh().cos() - 1
