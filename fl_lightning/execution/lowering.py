"""Convolutions rewritten as matrix products.

A cohort's matrix products batch into one call, and autograd's second derivative of a product does
no more arithmetic than it must; neither holds for a convolution. Activations keep their logical
shape but lie in memory with the batch dimension last, so that every copy moves contiguous runs
and every gradient comes out in the layout that the next step wants.
"""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from fl_lightning.execution import winograd


def lower(network: nn.Module) -> nn.Module:
    """Give the network faster layers, in place. Its tensors and results stay the same."""
    for module in network.modules():
        if type(module) is nn.Conv2d and _is_plain(module):
            module.__class__ = _LoweredConv2d
            module.register_buffer("tile", None, persistent=False)
    return network


def channels_last(network: nn.Module) -> nn.Module:
    """Have torch's own convolutions work in the layout that is fastest on a CPU, in place."""
    for module in network.modules():
        if isinstance(module, nn.Conv2d):
            module.register_forward_pre_hook(_to_channels_last)
    return network


def _to_channels_last(conv: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    return tuple(x.to(memory_format=torch.channels_last) if x.dim() == 4 else x for x in inputs)


def tiles(network: nn.Module, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The transformed weights, to pass along with `tensors` while those stay the same."""
    return {
        f"{name}.tile": winograd.transformed(
            tensors[f"{name}.weight"], module.tile_side, module.stride[0]
        )
        for name, module in network.named_modules()
        if isinstance(module, _LoweredConv2d)
        and module.form == "tile"
        and f"{name}.weight" in tensors
    }


def _is_plain(conv: nn.Conv2d) -> bool:
    pairs = (conv.kernel_size, conv.stride, conv.padding)
    return (
        (conv.groups, conv.dilation, conv.padding_mode) == (1, (1, 1), "zeros")
        and not isinstance(conv.padding, str)
        and all(pair[0] == pair[1] for pair in pairs)
    )


def tile_filters(network: nn.Module) -> int:
    """The most filters of a Winograd tile that a lowered network has run. It is 0 if there is none,
    or if a convolution stayed torch's own."""
    lowered = [module for module in network.modules() if isinstance(module, _LoweredConv2d)]
    if any(module.form == "native" for module in lowered):
        return 0
    return max((module.out_channels for module in lowered if module.form == "tile"), default=0)


class _LoweredConv2d(nn.Conv2d):
    form = "native"  # of the last call
    tile_side = 0
    tile: Tensor | None  # see `tiles`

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
            and stride < kernel < side <= stride * winograd.LARGEST_SIDE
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
            y = winograd.convolve(x, self._tile(side // stride), kernel, stride)
        else:
            x = x.to(winograd.working_type(x)).contiguous()
            patches = x.unfold(1, kernel, stride).unfold(2, kernel, stride)
            y = self.weight.flatten(1) @ patches.permute(0, 4, 5, 1, 2, 3).reshape(patch, -1)
        if self.bias is not None:
            y = y + self.bias[:, None].to(y.dtype)
        return y.view(-1, out, out, count).permute(3, 0, 1, 2)

    def _tile(self, side: int) -> Tensor:
        if self.tile is not None and side == self.tile_side:
            return self.tile
        if self.tile is None:
            self.tile_side = side
        return winograd.transformed(self.weight, side, self.stride[0])
