"""The convolutional network of the AdaAggRL paper."""

from torch import nn

from fl_lightning.core.errors import UserError, check_range
from fl_lightning.networks.base import Network


class CNN(nn.Sequential, Network):
    """Three convolutions and a linear layer, for images of at least 28 × 28.

    Args:
        width: Channels of the first convolution; the others have twice as many.
    """

    def __init__(
        self, width: int = 64, num_classes: int = 10, input_shape: tuple[int, ...] = (1, 28, 28)
    ) -> None:
        check_range("network.width", width, 1)
        if len(input_shape) != 3 or min(input_shape[1:]) < 28:
            raise UserError(
                f"network CNN needs images of at least 28 × 28, not {input_shape}; use --network "
                "MLP for tables and small images, and TextCNN for text"
            )
        rows, columns = (side // 4 - 6 for side in input_shape[1:])
        super().__init__(
            nn.Conv2d(input_shape[0], width, 8, stride=2, padding=3),
            nn.ReLU(),
            nn.Conv2d(width, 2 * width, 6, stride=2),
            nn.ReLU(),
            nn.Conv2d(2 * width, 2 * width, 5),
            nn.ReLU(),
            nn.Flatten(),
            nn.Linear(2 * width * rows * columns, num_classes),
        )
        for name, parameter in self.named_parameters():
            if name.endswith("weight"):
                nn.init.xavier_uniform_(parameter)
            else:
                nn.init.zeros_(parameter)
