"""Runs the network for whoever needs it: clients, attackers and the server."""

from collections.abc import Sequence
from copy import copy
from functools import cached_property
from typing import Self

import torch
from torch import Tensor, nn
from torch.func import functional_call

from fl_lightning.client import Client
from fl_lightning.core.errors import UserError
from fl_lightning.core.layout import Layout, copy_sharing, fixed_tensors, frozen_parameters
from fl_lightning.data.samples import Batch, Samples
from fl_lightning.execution.batched import BatchedTrainer, Unbatchable
from fl_lightning.execution.chunks import chunks
from fl_lightning.execution.lowering import lower
from fl_lightning.execution.ranks import Ranks
from fl_lightning.execution.serial import Job, SerialTrainer


class Executor:
    """Trains and evaluates flat models, as one batch where it can and across the ranks.

    Args:
        network: The architecture, on its device. It is copied, never changed.
        client: The local training.
        example: A typical batch, to try out what can be batched and how much memory it takes.
        batched: False runs the unchanged network one client at a time.
    """

    def __init__(
        self,
        network: nn.Module,
        client: Client,
        example: Batch,
        batched: bool = True,
        ranks: Ranks | None = None,
    ) -> None:
        self.client = client
        self.example = example
        self.batched = batched
        self.ranks = ranks or Ranks()
        self.layout = Layout(network)
        self.network = copy_sharing(network, frozen_parameters(network)).eval()
        self.device = example[0].device
        self._fixed = fixed_tensors(self.network, self.layout)
        try:
            with torch.no_grad():
                self.outputs = self.network(example[0][:2]).shape[-1]
        except (RuntimeError, IndexError) as error:
            raise UserError(
                f"network {type(network).__name__} cannot take this data's inputs, of shape "
                f"{tuple(example[0].shape[1:])}: {error}"
            ) from error
        self.fast = self._fastest() if batched else self.network

    def copy(self, network: nn.Module) -> nn.Module:
        """A copy of `self.network` or `self.fast` that goes on sharing their fixed tensors."""
        return copy_sharing(network, fixed_tensors(network, self.layout).values())

    def follow(self, network: nn.Module) -> None:
        """Take over the global model's fixed tensors, which its owner may have loaded anew."""
        for name, tensor in fixed_tensors(network, self.layout).items():
            if name in self._fixed and tensor.data_ptr() != self._fixed[name].data_ptr():
                self._fixed[name].copy_(tensor)

    def _fastest(self) -> nn.Module:
        fast = lower(self.copy(self.network))
        try:
            with torch.no_grad():
                fast(self.example[0][[0, 0]])
        except RuntimeError:  # it relies on the usual memory layout, as `view` does
            return self.network
        return fast

    @cached_property
    def trainer(self) -> BatchedTrainer | SerialTrainer:
        if self.batched:
            try:
                return BatchedTrainer(self.client, self.copy(self.fast), self.layout, self.example)
            except Unbatchable:
                pass
        return SerialTrainer(self.client, self.network, self.layout)

    def with_client(self, client: Client) -> Self:
        """The same network under other local training."""
        other = copy(self)
        other.client = client
        vars(other).pop("trainer", None)
        return other

    def train(self, theta: Tensor, jobs: Sequence[Job]) -> Tensor:
        """Each job's update to `theta`, as `[jobs, layout.size]`."""
        updates = theta.new_zeros(len(jobs), len(theta))
        mine = [
            i for i in self.ranks.local_indices([sum(job.sizes) for job in jobs]) if jobs[i].batches
        ]
        mine.sort(key=lambda i: jobs[i].sizes, reverse=True)
        for chunk in chunks(mine, self.trainer.capacity):
            updates[list(chunk)] = self.trainer(theta, [jobs[i] for i in chunk]).sub_(theta)
        return self.ranks.all_reduce(updates)

    @torch.no_grad()
    def predict(self, theta: Tensor, samples: Samples) -> Tensor:
        """The logits of model `theta`."""
        size = 250 if theta.is_cpu else 2500
        parts = [slice(start, start + size) for start in range(0, len(samples), size)]
        logits = theta.new_zeros(len(samples), self.outputs)
        tensors = self.layout.views(theta)
        for i in self.ranks.local_indices([1] * len(parts)):
            logits[parts[i]] = functional_call(self.fast, tensors, samples[parts[i]].batch()[0])
        return self.ranks.all_reduce(logits)

    def loss(self, theta: Tensor, samples: Samples) -> float:
        """The mean cross-entropy of model `theta`."""
        return nn.functional.cross_entropy(self.predict(theta, samples), samples.labels).item()
