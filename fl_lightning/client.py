"""A client's local training."""

from typing import Any

import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from fl_lightning.data.samples import Batch, Samples
from fl_lightning.errors import positive, within


class Client(LightningModule):
    """Plain SGD on cross-entropy.

    Subclass it to change local training: `training_step`, `configure_optimizers` and
    `on_train_start` are what runs. Each visit starts from the global model with a new optimiser.

    Args:
        lr: Learning rate.
        batch_size: Samples a step; a shard's last batch may be smaller.
        epochs: Passes over the shard each visit.
    """

    network: nn.Module

    def __init__(self, lr: float = 0.05, batch_size: int = 64, epochs: int = 1) -> None:
        super().__init__()
        positive("client.lr", lr)
        within("client.batch_size", batch_size, 1)
        within("client.epochs", epochs, 1)
        self.lr, self.batch_size, self.epochs = lr, batch_size, epochs

    def extend(self, network: nn.Module, example: Batch) -> nn.Module:
        """The network to federate. Override it to add trainable parts of the client's own."""
        return network

    def batches(self, shard: Samples, generator: torch.Generator) -> list[Batch]:
        """One visit's batches, in order."""
        orders = [torch.randperm(len(shard), generator=generator) for _ in range(self.epochs)]
        return [batch for order in orders for batch in shard.batches(order, self.batch_size)]

    def forward(self, inputs: Tensor) -> Tensor:
        return self.network(inputs)

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        inputs, labels = batch
        return cross_entropy(self(inputs), labels)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), lr=self.lr)

    def log(self, *args: Any, **kwargs: Any) -> None:
        """Does nothing: a client's figures stay with the client."""
