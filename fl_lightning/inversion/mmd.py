"""Maximum mean discrepancy, and the similarity made from it."""

import torch
from torch import Tensor

BANDWIDTHS = (
    *(10.0**power for power in range(-6, 1)),
    *range(5, 40, 5),
    *(10.0**power for power in range(2, 7)),
)


_NUMBERS_AT_ONCE = 2**21  # bounds the memory, which else grows with the samples' square
_ROUNDING = 1e-15
_VANISHING = -50  # an exponent beyond which a term is nothing, and underflow is slow


def mmd(first: Tensor, second: Tensor) -> Tensor:
    """The biased MMD² between sets `[..., samples, features]`, under Σ exp(−d²/2σ)."""
    both = torch.cat([first, second], dim=-2).double()
    count = both.shape[-2]
    sides = both.new_full((count,), -1 / second.shape[-2])
    sides[: first.shape[-2]] = 1 / first.shape[-2]
    rows_at_once = max(1, _NUMBERS_AT_ONCE // (count * len(BANDWIDTHS)))
    sums = [
        torch.cat([_kernel(rows, sets) @ sides for rows in sets.split(rows_at_once, 1)], 1)
        for sets in both.reshape(-1, *both.shape[-2:]).split(max(1, rows_at_once // count))
    ]
    return (torch.cat(sums) @ sides).clamp_min(0).float().view(both.shape[:-2])


def _kernel(rows: Tensor, sets: Tensor) -> Tensor:
    squares = rows.square().sum(-1)[..., None] + sets.square().sum(-1)[:, None]
    distances = squares - 2 * rows @ sets.mT
    # What rounding leaves of 0 would count under the narrowest kernels.
    distances = distances.where(distances > _ROUNDING * squares, 0)
    exponents = distances[..., None] / (-2 * sets.new_tensor(BANDWIDTHS))
    return exponents.clamp_min_(_VANISHING).exp_().sum(-1)


def similarity(discrepancy: Tensor) -> Tensor:
    """Eq. 1 of the paper: 1 for equal distributions, falling towards 0.08."""
    return 2 * (discrepancy / 2).tanh().cos() - 1
