"""Clients trained one by one: the reference, and the path for whatever cannot be batched."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from fl_lightning.client import Client, Visit
from fl_lightning.core.errors import UserError
from fl_lightning.core.layout import Layout, copy_sharing, frozen_parameters
from fl_lightning.core.seeding import seeded
from fl_lightning.data.samples import Batch
from fl_lightning.execution.schedules import scheduled_optimizer


@dataclass(frozen=True)
class Job:
    """One client's visit: its batches in order, and the seed of its dropout and the like.

    Training changes `visit.state` in place.
    """

    batches: list[Batch]
    seed: int = 0
    visit: Visit = field(default_factory=Visit)

    @property
    def sizes(self) -> list[int]:
        return [len(labels) for _, labels in self.batches]


def worker(client: Client, network: nn.Module) -> Client:
    """A private copy of the client that trains `network`."""
    copy = deepcopy(client).to(next(network.parameters()).device)
    copy.network = network
    return copy.train()


class SerialTrainer:
    """Runs a visit as Lightning's Trainer runs an epoch, without the cost of making one."""

    capacity = 1

    def __init__(self, client: Client, network: nn.Module, layout: Layout) -> None:
        self.client = client
        self.layout = layout
        self._source = network
        self._network = copy_sharing(network, frozen_parameters(network))

    def __call__(self, theta: Tensor, jobs: Sequence[Job]) -> Tensor:
        """The model that each job ends with."""
        return torch.stack([self._visit(theta, job) for job in jobs])

    def _visit(self, theta: Tensor, job: Job) -> Tensor:
        for buffer, start in zip(self._network.buffers(), self._source.buffers(), strict=True):
            buffer.copy_(start)
        self.layout.load(self._network, theta)
        client = worker(self.client, self._network)
        client.visit = replace(job.visit, state=_copied(client, job.visit.state, theta.device))
        with seeded(job.seed, "visit"):
            _train(client, job.batches)
        job.visit.state.clear()
        job.visit.state.update(_copied(client, client.state, torch.device("cpu")))
        return self.layout.flatten(self._network)


def _copied(client: Client, state: Any, device: torch.device) -> dict[str, Tensor]:
    if not (isinstance(state, dict) and all(isinstance(v, Tensor) for v in state.values())):
        raise UserError(f"{type(client).__name__}.state must be a dict of tensors")
    return {name: tensor.detach().to(device, copy=True) for name, tensor in state.items()}


def _train(client: Client, batches: list[Batch]) -> None:
    optimizer, schedulers = scheduled_optimizer(client)
    client.on_train_start()
    client.on_train_epoch_start()
    for index, batch in enumerate(batches):
        batch = client.on_after_batch_transfer(client.on_before_batch_transfer(batch, 0), 0)
        if client.on_train_batch_start(batch, index) == -1:
            break
        outputs = _step(client, optimizer, batch, index)
        for scheduler in schedulers:
            scheduler.step()
        client.on_train_batch_end(outputs, batch, index)
    client.on_train_epoch_end()
    client.on_train_end()


def _step(client: Client, optimizer: Optimizer, batch: Batch, index: int) -> dict[str, Any]:
    outputs: dict[str, Any] = {}

    def closure() -> Tensor | None:
        returned = client.training_step(batch, index)
        outputs.update(returned if isinstance(returned, Mapping) else {"loss": returned})
        client.on_before_zero_grad(optimizer)
        client.optimizer_zero_grad(client.current_epoch, index, optimizer)
        if (loss := outputs["loss"]) is not None:
            client.on_before_backward(loss)
            client.backward(loss)
            client.on_after_backward()
        client.on_before_optimizer_step(optimizer)
        client.configure_gradient_clipping(
            optimizer, client.gradient_clip_val, client.gradient_clip_algorithm
        )
        return loss

    client.optimizer_step(client.current_epoch, index, optimizer, closure)
    return outputs
