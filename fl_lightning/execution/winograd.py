"""A small convolution as one Winograd tile (Lavin and Gray 2016).

Folding the stride into the channels leaves a convolution of stride 1. For the CNN's second layer
that is 3 × 3 on 7 × 7, with 49 multiplications in the place of 225. That transform would magnify
bfloat16's rounding tenfold, so there the Fourier transform serves, with 73.
"""

from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

# Interpolation points of the Toom-Cook transform. More than these loses too much in float32.
_POINTS = (0.0, 1.0, -1.0, 2.0, -2.0, 0.5)
LARGEST_SIDE = len(_POINTS) + 1


class _Transforms(NamedTuple):
    to_output: Tensor
    from_weight: Tensor
    from_input: Tensor


def working_type(tensor: Tensor) -> torch.dtype:
    """The type that a product with this tensor is computed in."""
    device = tensor.device.type
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else tensor.dtype


def transformed(weight: Tensor, side: int, stride: int) -> Tensor:
    """The tile `[..., products, filters, stride² · channels]` of a convolution's weights."""
    *models, filters, channels, kernel, _ = weight.shape
    taps = kernel // stride
    w = weight.reshape(-1, filters, channels, taps, stride, taps, stride)
    w = w.permute(0, 3, 5, 1, 4, 6, 2).reshape(len(w), taps**2, -1)
    from_weight = _transforms(side, taps, working_type(w)).from_weight
    tile = from_weight.expand(len(w), -1, -1) @ w
    return tile.view(*models, len(from_weight), filters, -1)


def convolve(x: Tensor, tile: Tensor, kernel: int, stride: int) -> Tensor:
    """`[filters, positions · batch]` from `[channels, side, side, batch]`."""
    channels, side, _, count = x.shape
    side //= stride
    products, filters, _ = tile.shape
    to_output, _, from_input = _transforms(side, kernel // stride, tile.dtype)
    x = x.reshape(channels, side, stride, side, stride, count).permute(1, 3, 2, 4, 0, 5)
    x = (from_input @ x.reshape(side**2, -1)).view(products, -1, count)
    y = to_output @ torch.bmm(tile, x).view(products, -1)
    return y.view(-1, filters, count).transpose(0, 1).reshape(filters, -1)


@cache
@torch.inference_mode(False)
def _transforms(side: int, taps: int, dtype: torch.dtype) -> _Transforms:
    matrices = _fourier(side, taps) if dtype.itemsize < 4 else _toom_cook(side, taps)
    return _Transforms(*(torch.tensor(matrix, dtype=dtype).contiguous() for matrix in matrices))


def _toom_cook(side: int, taps: int) -> list[np.ndarray]:
    def evaluation(terms: int) -> np.ndarray:
        """A polynomial's values at the points and at infinity, from its coefficients."""
        finite = np.vander(_POINTS[: side - 1], terms, increasing=True)
        return np.vstack([finite, np.eye(terms)[-1]])

    along_one_axis = (
        evaluation(side - taps + 1).T,
        evaluation(taps),
        np.linalg.inv(evaluation(side)).T,
    )
    return [np.kron(matrix, matrix) for matrix in along_one_axis]


def _fourier(side: int, taps: int) -> list[np.ndarray]:
    """Gauss's three real products for each pair of conjugate frequencies."""

    def wave(frequency: tuple[int, ...], length: int) -> np.ndarray:
        rows, columns = (np.exp(2j * np.pi * f * np.arange(length) / side) for f in frequency)
        return np.kron(rows, columns)

    terms = []
    for frequency in product(range(side), repeat=2):
        conjugate = tuple(-f % side for f in frequency)
        y = wave(frequency, side - taps + 1) / side**2
        w = wave(frequency, taps)
        x = wave(frequency, side).conj()
        if frequency == conjugate:
            terms.append((y.real, w.real, x.real))
        elif frequency < conjugate:
            terms.append((2 * (y.real - y.imag), w.real, x.real + x.imag))
            terms.append((-2 * y.imag, w.imag - w.real, x.real))
            terms.append((-2 * y.real, w.real + w.imag, x.imag))
    to_output, from_weight, from_input = map(np.stack, zip(*terms, strict=True))
    return [to_output.T, from_weight, from_input]
