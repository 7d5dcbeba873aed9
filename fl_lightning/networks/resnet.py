"""ResNet18 for small images: He et al., CVPR 2016."""

from torch import nn
from torchvision.models.resnet import BasicBlock, ResNet

from fl_lightning.networks.base import Network


class ResNet18(ResNet, Network):
    """torchvision's ResNet18 with a 3 × 3 first layer and no max-pool."""

    def __init__(self, num_classes: int = 10, input_shape: tuple[int, ...] = (3, 32, 32)) -> None:
        super().__init__(BasicBlock, [2, 2, 2, 2], num_classes)
        self.conv1 = nn.Conv2d(input_shape[0], 64, 3, padding=1, bias=False)
        self.maxpool = nn.Identity()
