"""Attacks that follow the global model from round to round."""

from typing import ClassVar

import torch
from torch import Tensor

from fl_lightning.attacks.base import Attack


class Watching(Attack):
    """`change` is the last change of the trainable parameters. The first round shows none yet."""

    quiet_rounds = 1
    stateful: ClassVar[tuple[str, ...]] = ("previous", "change")
    previous: Tensor | None = None
    change = torch.zeros(())

    def observe(self, theta: Tensor, index: int) -> None:
        previous = theta if self.previous is None else self.previous.to(theta)
        change = (theta - previous)[: self.context.executor.layout.trainable]
        if change.any() or self.previous is None:  # a skipped round tells nothing
            self.change = change
        self.change = self.change.to(theta)
        self.previous = theta.clone()
