"""Convolutions rewritten as matrix products.

A cohort's matrix products batch into one call, and autograd's second derivative of a product does
no more arithmetic than it must; neither holds for a convolution. Activations keep their logical
shape but lie in memory with the batch dimension last, so that every copy moves contiguous runs
and every gradient comes out in the layout that the next step wants.
"""

from functools import cache

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad

# Interpolation points of the Toom-Cook transform. More than these loses too much in float32.
_POINTS = (0.0, 1.0, -1.0, 2.0, -2.0, 0.5)


def lower(network: nn.Module) -> nn.Module:
    """Give the network faster convolutions, in place. Its tensors and results stay the same."""
    for module in network.modules():
        if type(module) is nn.Conv2d and _is_plain(module):
            module.__class__ = _LoweredConv2d
    return network


def _is_plain(conv: nn.Conv2d) -> bool:
    pairs = (conv.kernel_size, conv.stride, conv.padding)
    return (
        (conv.groups, conv.dilation, conv.padding_mode) == (1, (1, 1), "zeros")
        and not isinstance(conv.padding, str)
        and all(pair[0] == pair[1] for pair in pairs)
    )


def is_tiled(network: nn.Module) -> bool:
    """Whether a lowered network has run a Winograd tile, and no convolution as torch does."""
    forms = {module.form for module in network.modules() if isinstance(module, _LoweredConv2d)}
    return "tile" in forms and "native" not in forms


class _LoweredConv2d(nn.Conv2d):
    form = "native"  # of the last call

    def forward(self, input: Tensor) -> Tensor:
        if input.dim() != 4 or input.shape[2] != input.shape[3]:
            return super().forward(input)
        count, channels, side, _ = input.shape
        kernel = self.kernel_size[0]
        stride = self.stride[0]
        padding = int(self.padding[0])
        side += 2 * padding
        out = (side - kernel) // stride + 1
        # TF32 is too coarse for the transform, so it is for the CPU alone.
        one_tile = (
            input.is_cpu
            and side % stride == kernel % stride == 0
            and stride < kernel < side <= stride * (len(_POINTS) + 1)
        )
        patch = channels * kernel**2
        small_patches = patch <= 256 if input.is_cpu else patch * out**2 <= 100_000
        if not (side == kernel or one_tile or small_patches):
            return super().forward(input)

        self.form = "tile" if one_tile else "product"
        x = input.permute(1, 2, 3, 0)
        if padding:
            x = pad(x, (0, 0, padding, padding, padding, padding))
        if side == kernel:
            y = self.weight.flatten(1) @ x.reshape(patch, count)
        elif one_tile:
            y = _winograd(x, self.weight, stride)
        else:
            patches = x.contiguous().unfold(1, kernel, stride).unfold(2, kernel, stride)
            y = self.weight.flatten(1) @ patches.permute(0, 4, 5, 1, 2, 3).reshape(patch, -1)
        if self.bias is not None:
            y = y + self.bias[:, None]
        return y.view(-1, out, out, count).permute(3, 0, 1, 2)


def _winograd(x: Tensor, weight: Tensor, stride: int) -> Tensor:
    """Convolve `[channels, side, side, batch]` as one Winograd tile (Lavin and Gray 2016).

    Folding the stride into the channels leaves a convolution of stride 1. For the CNN's second
    layer that is 3 × 3 on 7 × 7, with 49 multiplications in the place of 225.
    """
    channels, side, _, count = x.shape
    filters = len(weight)
    tile = side // stride
    taps = weight.shape[-1] // stride
    to_output, from_weight, from_input = _transforms(tile, taps, x.dtype)
    x = x.reshape(channels, tile, stride, tile, stride, count).permute(1, 3, 0, 2, 4, 5)
    w = weight.reshape(filters, channels, taps, stride, taps, stride).permute(2, 4, 0, 1, 3, 5)
    products = torch.bmm(
        (from_weight @ w.reshape(taps**2, -1)).view(tile**2, filters, -1),
        (from_input @ x.reshape(tile**2, -1)).view(tile**2, -1, count),
    )
    y = to_output @ products.view(tile**2, -1)
    return y.view(-1, filters, count).transpose(0, 1).reshape(filters, -1)


@cache
@torch.inference_mode(False)
def _transforms(tile: int, taps: int, dtype: torch.dtype) -> tuple[Tensor, ...]:
    def evaluation(terms: int) -> np.ndarray:
        """A polynomial's values at the points and at infinity, from its coefficients."""
        finite = np.vander(_POINTS[: tile - 1], terms, increasing=True)
        return np.vstack([finite, np.eye(terms)[-1]])

    along_one_axis = (
        evaluation(tile - taps + 1).T,
        evaluation(taps),
        np.linalg.inv(evaluation(tile)).T,
    )
    return tuple(torch.tensor(np.kron(m, m), dtype=dtype) for m in along_one_axis)
