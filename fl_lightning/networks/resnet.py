"""Residual networks for small images: He et al., CVPR 2016."""

from torch import nn
from torchvision.models.resnet import BasicBlock, ResNet

from fl_lightning.core.errors import UserError, check_range
from fl_lightning.networks.base import Network


class ResNet18(ResNet, Network):
    """torchvision's ResNet18 with a 3 × 3 first layer and no max-pool."""

    def __init__(self, num_classes: int = 10, input_shape: tuple[int, ...] = (3, 32, 32)) -> None:
        super().__init__(BasicBlock, [2, 2, 2, 2], num_classes)
        self.conv1 = nn.Conv2d(input_shape[0], 64, 3, padding=1, bias=False)
        self.maxpool = nn.Identity()


class ResNet8(nn.Sequential, Network):
    """The source's network for CIFAR-10 with one block a stage, small enough for a CPU.

    Args:
        width: Channels of the first stage; each of the other two doubles them.
    """

    def __init__(
        self, width: int = 16, num_classes: int = 10, input_shape: tuple[int, ...] = (3, 32, 32)
    ) -> None:
        check_range("network.width", width, 1)
        if len(input_shape) != 3:
            raise UserError(f"network ResNet8 needs images, not inputs of shape {input_shape}")
        super().__init__(
            nn.Conv2d(input_shape[0], width, 3, padding=1, bias=False),
            nn.BatchNorm2d(width),
            nn.ReLU(),
            BasicBlock(width, width),
            _halving_block(width),
            _halving_block(2 * width),
            nn.AdaptiveAvgPool2d(1),
            nn.Flatten(),
            nn.Linear(4 * width, num_classes),
        )


def _halving_block(width: int) -> nn.Module:
    shortcut = nn.Sequential(
        nn.Conv2d(width, 2 * width, 1, 2, bias=False), nn.BatchNorm2d(2 * width)
    )
    return BasicBlock(width, 2 * width, 2, shortcut)
