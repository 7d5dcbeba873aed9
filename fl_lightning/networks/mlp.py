"""A small network for tables."""

import math

from torch import nn

from fl_lightning.core.errors import UserError, check_range
from fl_lightning.networks.base import Network


class MLP(nn.Sequential, Network):
    """Linear layers with ReLUs between them. Inputs of any shape are flattened.

    Args:
        width: Units in each hidden layer.
        depth: Hidden layers; 0 is logistic regression.
    """

    def __init__(
        self,
        width: int = 64,
        depth: int = 2,
        num_classes: int = 10,
        input_shape: tuple[int, ...] = (1, 28, 28),
        vocabulary_size: int = 0,
    ) -> None:
        check_range("network.width", width, 1)
        check_range("network.depth", depth, 0, 1000)
        if vocabulary_size:
            raise UserError("network MLP cannot take text; use --network TextCNN")
        sizes = [math.prod(input_shape), *[width] * depth]
        hidden = [layer for size in sizes[:-1] for layer in (nn.Linear(size, width), nn.ReLU())]
        for linear in hidden[::2]:
            nn.init.kaiming_uniform_(linear.get_parameter("weight"), nonlinearity="relu")
        super().__init__(nn.Flatten(), *hidden, nn.Linear(sizes[-1], num_classes))
