"""Regression."""

import math

from torch import Tensor
from torch.nn.functional import mse_loss
from torchmetrics.functional import mean_absolute_error

from fl_lightning.core.errors import UserError
from fl_lightning.tasks.base import Task


class Regression(Task):
    """Mean squared error on one standardised target. RMSE and MAE are in the data's own `unit`."""

    has_classes = False

    def __init__(self, unit: float = 1.0) -> None:
        self.unit = unit

    def check_outputs(self, count: int) -> None:
        if count != 1:
            raise UserError(f"the network has {count} outputs, but regression needs one")

    def loss(self, outputs: Tensor, labels: Tensor) -> Tensor:
        return mse_loss(outputs[:, 0], labels.to(outputs.dtype))

    def soft_loss(self, outputs: Tensor, free_labels: Tensor) -> Tensor:
        return self.loss(outputs, free_labels[:, 0])

    def metrics(self, outputs: Tensor, labels: Tensor) -> dict[str, float]:
        loss = self.loss(outputs, labels).item()
        mae = mean_absolute_error(outputs[:, 0], labels).item()
        return {"rmse": self.unit * math.sqrt(loss), "mae": self.unit * mae, "loss": loss}
