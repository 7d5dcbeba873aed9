"""What every task provides."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from fl_lightning.core.errors import UserError


class Task(ABC):
    has_classes: bool

    def outputs(self, returned: Any, samples: int) -> Tensor:
        """`[samples, outputs]` in float32 or wider, from whatever the network returned.

        Of a mapping that is `logits` or else its first value, and of a tuple its first item.
        """
        if isinstance(returned, Mapping):
            returned = returned.get("logits", next(iter(returned.values())))
        elif isinstance(returned, Sequence):
            returned = returned[0]
        if not isinstance(returned, Tensor) or returned.numel() % samples:
            raise UserError("the network must return a tensor with a row for each sample")
        return returned.reshape(samples, -1).to(torch.promote_types(returned.dtype, torch.float32))

    @abstractmethod
    def check_outputs(self, count: int) -> None:
        """Refuse a network with this many outputs, if it cannot do the task."""

    @abstractmethod
    def loss(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """The mean over the samples."""

    @abstractmethod
    def soft_loss(self, outputs: Tensor, free_labels: Tensor) -> Tensor:
        """The loss for labels that inversion fits: any numbers in the outputs' shape."""

    @abstractmethod
    def metrics(self, outputs: Tensor, labels: Tensor) -> dict[str, float]:
        """By name, with `loss` among them."""

    def metrics_by_class(self, outputs: Tensor, labels: Tensor) -> dict[str, dict[str, float]]:
        return {}

    def require_classes(self, method: object) -> None:
        if not self.has_classes:
            raise UserError(f"{type(method).__name__} needs classes, but the task is regression")
