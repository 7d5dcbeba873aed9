"""Clients trained one by one: the reference, and the path for whatever cannot be batched."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from fl_lightning.client import Client
from fl_lightning.core.errors import UserError
from fl_lightning.core.layout import Layout, copy_sharing, frozen_parameters
from fl_lightning.core.seeding import seeded
from fl_lightning.data.samples import Batch


@dataclass(frozen=True)
class Job:
    """One client's visit: its batches in order, and the seed of its dropout and the like."""

    batches: list[Batch]
    seed: int = 0

    @property
    def sizes(self) -> list[int]:
        return [len(labels) for _, labels in self.batches]


def worker(client: Client, network: nn.Module) -> Client:
    """A private copy of the client that trains `network`."""
    copy = deepcopy(client)
    copy.network = network
    return copy.to(next(network.parameters()).device).train()


class SerialTrainer:
    capacity = 1

    def __init__(self, client: Client, network: nn.Module, layout: Layout) -> None:
        self.client = worker(client, copy_sharing(network, frozen_parameters(network)))
        self.layout = layout
        self._starts = {name: buffer.clone() for name, buffer in self.client.named_buffers()}
        self._starts |= dict(network.named_buffers("network"))

    def __call__(self, theta: Tensor, jobs: Sequence[Job]) -> Tensor:
        """The model that each job ends with."""
        return torch.stack([self._visit(theta, job) for job in jobs])

    def _visit(self, theta: Tensor, job: Job) -> Tensor:
        client = self.client
        for name, buffer in client.named_buffers():
            buffer.copy_(self._starts[name])
        self.layout.load(client.network, theta)
        with seeded(job.seed, "visit"):
            optimizer: object = client.configure_optimizers()
            if not isinstance(optimizer, torch.optim.Optimizer):
                raise UserError(
                    f"{type(client).__name__}.configure_optimizers must return one optimiser"
                )
            client.on_train_start()
            for index, batch in enumerate(job.batches):
                optimizer.zero_grad()
                client.training_step(batch, index).backward()
                if client.gradient_clip_val:
                    client.clip([p.grad[None] for p in client.parameters() if p.grad is not None])
                optimizer.step()
        return self.layout.flatten(client.network)
