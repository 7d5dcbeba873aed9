"""A client's local training."""

from typing import Any, Literal

import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from fl_lightning.core.errors import UserError, check_positive, check_range
from fl_lightning.data.samples import Batch, Samples


class Client(LightningModule):
    """Plain SGD on cross-entropy.

    Subclass it to change local training: `training_step`, `configure_optimizers` and
    `on_train_start` are what runs. Each visit starts from the global model with a new optimiser.

    Args:
        lr: Learning rate.
        batch_size: Samples a step; a shard's last batch may be smaller.
        epochs: Passes over the shard each visit.
        steps: The most steps a visit, if the passes are to be cut short.
        gradient_clip_val: The limit on each step's gradient, if any.
        gradient_clip_algorithm: Whether that limits the gradient's `norm` or each `value`.
    """

    network: nn.Module

    def __init__(
        self,
        lr: float = 0.05,
        batch_size: int = 64,
        epochs: int = 1,
        steps: int | None = None,
        gradient_clip_val: float | None = None,
        gradient_clip_algorithm: Literal["norm", "value"] = "norm",
    ) -> None:
        super().__init__()
        check_positive("client.lr", lr)
        check_range("client.batch_size", batch_size, 1)
        check_range("client.epochs", epochs, 1)
        check_range("client.steps", 1 if steps is None else steps, 1)
        self.lr = lr
        self.batch_size = batch_size
        self.epochs = epochs
        self.steps = steps
        self.clip_gradients_at(gradient_clip_val, gradient_clip_algorithm)

    def clip_gradients_at(self, limit: float | None, algorithm: str) -> None:
        """As for a Trainer, a limit of 0 is none."""
        check_range("gradient_clip_val", limit or 0, 0)
        if algorithm not in ("norm", "value"):
            raise UserError(f"gradient_clip_algorithm is {algorithm}, but must be norm or value")
        self.gradient_clip_val = limit
        self.gradient_clip_algorithm = algorithm

    def clip(self, gradients: list[Tensor]) -> None:
        """Limit gradients `[clients, ...]` in place, each client's by themselves."""
        if not (limit := self.gradient_clip_val):
            return
        if self.gradient_clip_algorithm == "value":
            for gradient in gradients:
                gradient.clamp_(-limit, limit)
            return
        norms = torch.stack([g.reshape(len(g), -1).norm(dim=1) for g in gradients]).norm(dim=0)
        factors = (limit / norms).clamp_max(1)
        for gradient in gradients:
            gradient.mul_(factors.view(-1, *[1] * (gradient.dim() - 1)))

    def extend(self, network: nn.Module, example: Batch) -> nn.Module:
        """The network to federate. Override it to add trainable parts of the client's own."""
        return network

    def batches(self, shard: Samples, generator: torch.Generator) -> list[Batch]:
        """One visit's batches, in order."""
        orders = [torch.randperm(len(shard), generator=generator) for _ in range(self.epochs)]
        most = self.steps_on(len(shard))
        passes = (
            shard.batches(order[: most * self.batch_size], self.batch_size) for order in orders
        )
        return [batch for batches in passes for batch in batches][:most]

    def steps_on(self, samples: int) -> int:
        """The steps of a visit to a shard of this size."""
        whole = self.epochs * -(-samples // self.batch_size)
        return min(whole, self.steps or whole)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.network(inputs)

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        inputs, labels = batch
        return cross_entropy(self(inputs), labels)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), lr=self.lr)

    def log(self, *args: Any, **kwargs: Any) -> None:
        """Does nothing: a client's figures stay with the client."""
