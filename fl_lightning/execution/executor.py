"""Runs the network for whoever needs it: clients, attackers and the server."""

import textwrap
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from typing import Self

import torch
from torch import Tensor, nn
from torch.func import functional_call

from fl_lightning.client import Client
from fl_lightning.core.layout import Layout, copy_sharing, fixed_tensors, frozen_parameters
from fl_lightning.core.seeding import seeded
from fl_lightning.data.samples import Batch, Samples
from fl_lightning.execution.adapting import (
    adapt,
    materialize,
    trains_on_one_sample,
    without_single_samples,
)
from fl_lightning.execution.batched import BatchedTrainer, Unbatchable, longest_jobs
from fl_lightning.execution.chunks import bytes_for_a_sample, chunks
from fl_lightning.execution.graphs import Graphed
from fl_lightning.execution.lowering import channels_last, lower, tile_filters, tiles
from fl_lightning.execution.precision import computing, has_bfloat16
from fl_lightning.execution.ranks import Ranks
from fl_lightning.execution.serial import Job, SerialTrainer

# Where this many clients fit at once, a step is mostly Python, and batching pays for any layer.
_TINY_CAPACITY = 256
_LARGE_NETWORK = 2**15  # parameters, from which a product's time is mostly arithmetic
_LARGE_CNN = 2**13  # the same with convolutions, which use each parameter many times
_AT_ONCE = {"cpu": (256, 2**27), "cuda": (2500, 2**32)}  # samples in a pass, and their bytes
_FILTERS_FOR_PREDICTION = 64  # from which a tile beats torch's convolution in a forward pass too


class Executor:
    """Trains and evaluates flat models, as one batch where it can and across the ranks.

    Args:
        network: The architecture, on its device. It is copied, never changed.
        client: The local training, with its task.
        example: A typical batch, to try out what can be batched and how much memory it takes.
        batched: False runs the unchanged network one client at a time.
        cuda_graphs: False launches each kernel by itself.
        bfloat16: Whether training, inversion and evaluation compute their products in bfloat16.

    Attributes:
        fallbacks: Each slower way of execution that had to be taken, with the reason.
        sample_bytes: What a backward pass keeps of each sample.
        single: The network in the form that is fastest for one model at a time.
    """

    def __init__(
        self,
        network: nn.Module,
        client: Client,
        example: Batch,
        batched: bool = True,
        ranks: Ranks | None = None,
        cuda_graphs: bool = True,
        bfloat16: bool = False,
    ) -> None:
        materialize(network, example[0][:2])
        self.client = client
        self.task = client.task
        self.example = example
        self.batched = batched
        self.cuda_graphs = cuda_graphs
        self.bfloat16 = bfloat16
        self.fallbacks: dict[str, str] = {}
        self.ranks = ranks or Ranks()
        self.layout = Layout(network)
        self.network = copy_sharing(network, frozen_parameters(network)).eval()
        self.device = example[0].device
        self._fixed = fixed_tensors(self.network, self.layout)
        self.outputs = adapt(self.network, self.task, example[0][:2])
        self.task.check_outputs(self.outputs)
        self._choose_forms()
        self.sample_bytes = bytes_for_a_sample(self.lowered, example[0])
        if bfloat16 and not has_bfloat16(self.device):
            self.bfloat16 = False
            self.fell_back("float32", "this device would only emulate bfloat16, which is slower")

    def _choose_forms(self) -> None:
        """From the shapes alone, never from a timing, so that a resumed run rounds as before."""
        self.lowered = self._rewritten(lower)
        filters = tile_filters(self.lowered)
        convolves = any(isinstance(module, nn.Conv2d) for module in self.network.modules())
        self._large_products = self.layout.trainable >= (
            _LARGE_CNN if convolves else _LARGE_NETWORK
        )
        # On a CPU only a Winograd tile beats torch's convolutions.
        convolves_on_cpu = convolves and self.device.type == "cpu"
        self._native = convolves_on_cpu and not filters
        native = self._rewritten(channels_last) if convolves_on_cpu else self.network
        self.fast = self.lowered if convolves and not self._native else native
        self.single = native if 0 < filters < _FILTERS_FOR_PREDICTION else self.fast

    def computing(self, exact: bool = False) -> AbstractContextManager[None]:
        """Around the network's passes. `exact` keeps float32 whatever the run's precision."""
        return computing(self.device, self._large_products, self.bfloat16 and not exact)

    def copy(self, network: nn.Module) -> nn.Module:
        """A copy of `network`, `fast` or `lowered` that goes on sharing their fixed tensors."""
        return copy_sharing(network, fixed_tensors(network, self.layout).values())

    def follow(self, network: nn.Module) -> None:
        """Take over the global model's fixed tensors, which its owner may have loaded anew."""
        for name, tensor in fixed_tensors(network, self.layout).items():
            if name in self._fixed and tensor.data_ptr() != self._fixed[name].data_ptr():
                self._fixed[name].copy_(tensor)

    def fell_back(self, way: str, reason: str) -> None:
        self.fallbacks.setdefault(way, textwrap.shorten(reason, 150))

    def graphed(self, work: str, function: Callable[..., None]) -> Graphed:
        return Graphed(
            function, partial(self.fell_back, f"{work} without CUDA graphs"), self.cuda_graphs
        )

    def describe(self) -> str:
        """The way of execution so far, with the reason for each fallback."""
        ways = ["batched"] * isinstance(self.trainer, BatchedTrainer)
        ways += ["one by one, as asked"] * (not self.batched)
        ways += ["bfloat16"] * self.bfloat16
        if self.device.type == "cuda":
            ways.append(f"CUDA graphs {'on' if self.cuda_graphs else 'off'}")
            ways.append(
                f"TF32 {'on' if torch.backends.cuda.matmul.fp32_precision == 'tf32' else 'off'}"
            )
        return "; ".join([*ways, *(f"{way} ({why})" for way, why in self.fallbacks.items())])

    def _rewritten(self, rewrite: Callable[[nn.Module], nn.Module]) -> nn.Module:
        """A rewritten copy, unless the network needs the usual memory layout, as `view` does."""
        if not self.batched:
            return self.network
        rewritten = rewrite(self.copy(self.network))
        inputs = self.example[0][[0, 0]]
        try:
            with torch.no_grad(), seeded("trial"):
                rewritten(inputs)
                copy_sharing(rewritten, frozen_parameters(rewritten)).train()(inputs)
        except RuntimeError:
            return self.network
        return rewritten

    @cached_property
    def trainer(self) -> BatchedTrainer | SerialTrainer:
        if self.batched:
            try:
                network = self.copy(self.network if self._native else self.fast)
                graphed = partial(self.graphed, "training")
                with self.computing():
                    trainer = BatchedTrainer(
                        self.client, network, self.layout, self.example, graphed
                    )
                if self._native and trainer.capacity < _TINY_CAPACITY:
                    raise Unbatchable("that is faster for these convolutions on a CPU")
                return trainer
            except Unbatchable as reason:
                self.fell_back("training one by one", str(reason))
        return self._one_by_one()

    @property
    def convolves_one_by_one(self) -> bool:
        """Whether torch's own convolutions, a client at a time, are the fastest way here."""
        return self._native and isinstance(self.trainer, SerialTrainer)

    def _one_by_one(self) -> SerialTrainer:
        """A step of the client's own may reach into the network, so it gets the unchanged one."""
        network = self.network if self.client.overrides("training_step") else self.single
        return SerialTrainer(self.client, network, self.layout)

    @cached_property
    def trains_on_one_sample(self) -> bool:
        network = copy_sharing(self.network, frozen_parameters(self.network))
        return trains_on_one_sample(network, self.example[0])

    def with_client(self, client: Client) -> Self:
        """The same network and task under other local training."""
        other = copy(self)
        other.client = client
        client.task = self.task
        vars(other).pop("trainer", None)
        return other

    def train(self, theta: Tensor, jobs: Sequence[Job]) -> Tensor:
        """Each job's update to `theta`, as `[jobs, layout.size]`."""
        if any(1 in job.sizes for job in jobs) and not self.trains_on_one_sample:
            jobs = [replace(job, batches=without_single_samples(job.batches)) for job in jobs]
        updates = theta.new_zeros(len(jobs), len(theta))
        local = self.ranks.local_indices([sum(job.sizes) for job in jobs])
        local = sorted(
            (i for i in local if jobs[i].batches), key=lambda i: jobs[i].sizes, reverse=True
        )
        alone = self._faster_alone(jobs)
        with self.computing():
            for i in alone.intersection(local):
                updates[i] = self._models(theta, [jobs[i]], alone=True)[0] - theta
            for chunk in chunks([i for i in local if i not in alone], self.trainer.capacity):
                updates[list(chunk)] = self._models(theta, [jobs[i] for i in chunk]).sub_(theta)
        for i, state in self.ranks.from_others({i: jobs[i].visit.state for i in local}).items():
            jobs[i].visit.state.clear()
            jobs[i].visit.state.update(state)
        return self.ranks.all_reduce(updates)

    def _faster_alone(self, jobs: Sequence[Job]) -> set[int]:
        """Judged on the whole cohort, so that every number of ranks rounds alike."""
        tiny = self.device.type == "cpu" and self.trainer.capacity >= _TINY_CAPACITY
        return longest_jobs(jobs) if tiny else set()

    def _models(self, theta: Tensor, jobs: list[Job], alone: bool = False) -> Tensor:
        try:
            if alone and isinstance(self.trainer, BatchedTrainer):
                return self.trainer.alone(theta, jobs[0])
            return self.trainer(theta, jobs)
        except Unbatchable as reason:  # for what the client does in some steps or rounds only
            self.fell_back("training one by one", str(reason))
            return self._one_by_one()(theta, jobs)

    def outputs_at(self, theta: Tensor, weights: Tensor, inputs: Tensor) -> Tensor:
        """The outputs of `theta` with other trainable weights, differentiable by those."""
        tensors = self.layout.views(theta) | self.layout.views(weights)
        return functional_call(self.fast, self.layout.cast(tensors), inputs)

    def _parts(self, samples: Samples) -> list[slice]:
        most, budget = _AT_ONCE[self.device.type]
        size = max(1, min(most, budget // self.sample_bytes))
        return [slice(start, start + size) for start in range(0, len(samples), size)]

    @torch.enable_grad()
    def gradient(self, theta: Tensor, samples: Samples) -> Tensor:
        """Of the task's mean loss, by the trainable weights."""
        weights = theta[: self.layout.trainable].clone().requires_grad_()
        total = torch.zeros_like(weights)
        with self.computing(exact=True):
            for part in self._parts(samples):
                inputs, labels = samples[part].batch()
                loss = self.task.loss(self.outputs_at(theta, weights, inputs), labels)
                total += torch.autograd.grad(loss * (len(labels) / len(samples)), weights)[0]
        return total

    @torch.no_grad()
    def predict(self, theta: Tensor, samples: Samples, exact: bool = True) -> Tensor:
        """The outputs of model `theta`. Unless `exact`, they have the run's precision."""
        parts = self._parts(samples)
        logits = theta.new_zeros(len(samples), self.outputs)
        tensors = self.layout.cast(self.layout.views(theta))
        with self.computing(exact):
            tensors |= tiles(self.single, tensors)
            for i in self.ranks.local_indices([1] * len(parts)):
                inputs, _ = samples[parts[i]].batch()
                logits[parts[i]] = functional_call(self.single, tensors, inputs)
        return self.ranks.all_reduce(logits)

    def loss(self, theta: Tensor, samples: Samples) -> float:
        """The task's mean loss of model `theta`."""
        return self.task.loss(self.predict(theta, samples), samples.labels).item()
