"""A model trained step by step, for losses and constraints that no client has."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from fl_lightning.client import Visit
from fl_lightning.core.layout import copy_sharing, frozen_parameters
from fl_lightning.data.samples import Batch
from fl_lightning.execution.executor import Executor
from fl_lightning.execution.schedules import scheduled_optimizer
from fl_lightning.execution.serial import worker


class LocalModel:
    """A private copy of the network, which starts at `theta` and in evaluation mode."""

    def __init__(self, executor: Executor, theta: Tensor) -> None:
        self.executor = executor
        self.layout = executor.layout
        self.network = copy_sharing(executor.single, frozen_parameters(executor.single))
        self.layout.load(self.network, theta)
        self.start = theta[: self.layout.trainable]
        self.parameters = [self.network.get_parameter(name) for name in self.layout.parameters]

    def flat(self) -> Tensor:
        """The whole model as it is now, buffers included."""
        return self.layout.flatten(self.network)

    def update(self) -> Tensor:
        """The change of the trainable parameters, differentiable by them."""
        return torch.cat([p.flatten() for p in self.parameters]).float() - self.start

    def set_update(self, update: Tensor) -> None:
        self.layout.load(self.network, self.start + update)

    def outputs(self, inputs: Tensor) -> Tensor:
        return self.executor.task.outputs(self.network(inputs), len(inputs)).float()

    def features(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """What enters the linear layer that runs last, and the outputs."""
        seen: list[Tensor] = []
        linears = (layer for layer in self.network.modules() if isinstance(layer, nn.Linear))
        hooks = [each.register_forward_pre_hook(lambda _, x: seen.append(x[0])) for each in linears]
        outputs = self.outputs(inputs)
        for hook in hooks:
            hook.remove()
        return (seen[-1] if seen else outputs).reshape(len(inputs), -1).float(), outputs

    def loss(self, batch: Batch) -> Tensor:
        return self.executor.task.loss(self.outputs(batch[0]), batch[1])

    def clients_optimizer(self, round: int) -> Optimizer:
        """What a client would use in this round."""
        client = worker(self.executor.client, self.network)
        client.visit = Visit(round=round)
        return scheduled_optimizer(client)[0]

    def train(
        self,
        batches: Iterable[Batch],
        optimizer: Optimizer,
        loss: Callable[[Batch], Tensor] | None = None,
        after_step: Callable[[int], None] | None = None,
        clip: float | None = None,
    ) -> list[Tensor]:
        """Take a step on each batch, and return the losses. `after_step` gets the steps so far."""
        losses = []
        for batch in batches:
            if len(batch[1]) == 1 and not self.executor.trains_on_one_sample:
                continue
            optimizer.zero_grad()
            with torch.enable_grad(), self.executor.computing():
                value = (loss or self.loss)(batch)
                value.backward()
            if clip:
                nn.utils.clip_grad_norm_(self.parameters, clip)
            optimizer.step()
            losses.append(value.detach())
            if after_step:
                with torch.no_grad():
                    after_step(len(losses))
        return losses
