"""Random changes to training images."""

import torch
from torch import Tensor
from torch.nn.functional import pad

SHIFT_SHARE = 1 / 8  # of a side: the usual 4 pixels of 32


def augmented(images: Tensor, generator: torch.Generator) -> Tensor:
    """Each image is shifted, with its edge repeated. Half of the colour images are mirrored; grey
    ones are not, since they are often writing."""
    count, channels, height, width = images.shape
    reach = max(1, round(SHIFT_SHARE * min(height, width)))
    top, left = torch.randint(2 * reach + 1, (2, count, 1), generator=generator)
    rows = top + torch.arange(height)
    columns = left + torch.arange(width)
    if channels == 3:
        columns = columns.where(torch.rand(count, 1, generator=generator) < 0.5, columns.flip(1))
    padded = pad(images, [reach] * 4, mode="replicate").permute(0, 2, 3, 1)
    shifted = padded[torch.arange(count)[:, None, None], rows[:, :, None], columns[:, None]]
    return shifted.permute(0, 3, 1, 2).contiguous()
