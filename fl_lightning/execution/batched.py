"""A cohort trained as one batch."""

import pickle
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import groupby
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call, vmap
from torch.optim.sgd import sgd

from fl_lightning.client import HOOKS, Client, Visit, clip_each
from fl_lightning.core.layout import Layout, Tensors
from fl_lightning.data.samples import Batch
from fl_lightning.execution.chunks import capacity, measuring_memory
from fl_lightning.execution.graphs import Graphed
from fl_lightning.execution.schedules import scheduled_optimizer
from fl_lightning.execution.serial import Job, worker

_BATCHED_STEP = 5  # what a tiny network's step costs under vmap, in steps of one client alone
_TRIAL_BYTES = 2**22  # of inputs, at most, in a client's trial step


class Unbatchable(Exception):
    """The client or its network has to run one by one."""


class _Everybody(Visit):
    """The visit of a whole batch, which has a round but is nobody's."""

    def __init__(self, round: int) -> None:
        self.round = round

    def __getattribute__(self, name: str) -> Any:
        if name in ("client_id", "state"):
            raise Unbatchable(f"the client uses its {name}")
        return super().__getattribute__(name)


class _Step(nn.Module):
    """`functional_call` calls `forward`, so this makes any work of the client one."""

    def __init__(self, client: Client) -> None:
        super().__init__()
        self.client = client

    def forward(self, work: Callable[[], Any]) -> Any:
        return work()


class BatchedTrainer:
    """Runs the client's own `training_step` under `vmap`, with the settings of its SGD.

    At each step the clients whose batches are of one size go together. Nothing is padded, so any
    loss and BatchNorm see exactly what they would one by one.
    """

    def __init__(
        self,
        client: Client,
        network: nn.Module,
        layout: Layout,
        example: Batch,
        graphed: Callable[[Callable[..., None]], Graphed],
    ) -> None:
        self.layout = layout
        self._index = 0
        self.module = _Step(worker(client, network))
        self._counters = {k: b for k, b in network.named_buffers() if k not in layout.spans}
        if {*layout.dtypes.values()} != {torch.float32}:
            raise Unbatchable("the network trains in another type than float32")
        self._round: int | None = None
        self._begin_round(0)
        # A graph would freeze the rate, and whatever a subclass computes in Python.
        self._graphed_groups = None if client.overrides("training_step") else self.groups
        self._graphed = graphed(self._step)
        self.capacity = self._try(layout.flatten(network), example)

    def __call__(self, theta: Tensor, jobs: Sequence[Job]) -> Tensor:
        """The model that each job ends with. Jobs of like length should be neighbours."""
        self._begin_round(jobs[0].visit.round)
        run: Callable[..., None] = self._graphed
        if self.groups != self._graphed_groups:
            run = self._step
            if theta.is_cuda and self._graphed.enabled:
                self._graphed.fell_back("the client has its own step, or its rate changes")
        models, velocity = self._start(theta, len(jobs))
        sizes = [job.sizes for job in jobs]
        for self._index in range(max(map(len, sizes))):
            now = [size[self._index] if self._index < len(size) else 0 for size in sizes]
            for rows in _groups(now):
                batches = zip(*(job.batches[self._index] for job in jobs[rows]), strict=True)
                run(models[rows], velocity[rows], *map(torch.stack, batches))
        return models

    def alone(self, theta: Tensor, job: Job) -> Tensor:
        """The same for one job, without the cost of `vmap`."""
        self._begin_round(job.visit.round)
        model, velocity = self._start(theta, 1)
        tensors = self.layout.views(model[0])
        velocities = self.layout.views(velocity[0])
        leaves, buffers = self._split(tensors)

        def visit() -> None:
            for index, batch in enumerate(job.batches):
                loss = self.module.client.training_step(batch, index)
                self._descend(loss, leaves, tensors, velocities, clients=1)

        self._with(leaves | buffers | {k: b.clone() for k, b in self._counters.items()}, visit)
        for name, buffer in buffers.items():
            tensors[name].copy_(buffer)
        return model

    def _begin_round(self, round: int) -> None:
        if round != self._round:
            self.module.client.visit = _Everybody(round)
            self.groups = _sgd_groups(self.module.client)
            self._round = round

    def _start(self, theta: Tensor, count: int) -> tuple[Tensor, Tensor]:
        momentum = any(settings["momentum"] for _, settings in self.groups)
        return theta.repeat(count, 1), theta.new_zeros(count, self.layout.trainable * momentum)

    def _split(self, tensors: Tensors) -> tuple[Tensors, Tensors]:
        """The parameters as leaves, and the buffers. Those are copies, because a buffer updated in
        place would mark the whole flat model as changed."""
        leaves = {name: tensors[name].detach().requires_grad_() for name in self.layout.parameters}
        return leaves, {name: t.clone() for name, t in tensors.items() if name not in leaves}

    def _step(self, models: Tensor, velocity: Tensor, inputs: Tensor, labels: Tensor) -> None:
        tensors = self.layout.views(models)
        leaves, buffers = self._split(tensors)
        counters = {k: b.expand(len(models), *b.shape).clone() for k, b in self._counters.items()}
        losses = vmap(self._loss)(leaves | buffers | counters, inputs, labels)
        self._descend(losses.sum(), leaves, tensors, self.layout.views(velocity), len(models))
        for name, buffer in buffers.items():
            tensors[name].copy_(buffer)

    def _descend(
        self, loss: Tensor, leaves: Tensors, tensors: Tensors, velocities: Tensors, clients: int
    ) -> None:
        found = torch.autograd.grad(loss, list(leaves.values()), allow_unused=True)
        gradients = {name: g for name, g in zip(leaves, found, strict=True) if g is not None}
        client = self.module.client
        if client.gradient_clip_val:
            # Copies, because two gradients may share their memory.
            gradients = {
                k: g.clone(memory_format=torch.contiguous_format) for k, g in gradients.items()
            }
            rows = [gradient.view(clients, -1) for gradient in gradients.values()]
            clip_each(rows, client.gradient_clip_val, client.gradient_clip_algorithm)
        for names, settings in self.groups:
            used = [name for name in names if name in gradients]
            sgd(
                [tensors[name] for name in used],
                [gradients[name] for name in used],
                [velocities.get(name) for name in used],
                foreach=False,
                **settings,
            )

    def _loss(self, tensors: Tensors, inputs: Tensor, labels: Tensor) -> Tensor:
        step = partial(self.module.client.training_step, (inputs, labels), self._index)
        return self._with(tensors, step)

    def _with(self, tensors: Tensors, work: Callable[[], Any]) -> Any:
        """Do the work while the client's network has these tensors."""
        named = {f"client.network.{name}": tensor for name, tensor in tensors.items()}
        return functional_call(self.module, named, (work,))

    def _try(self, theta: Tensor, example: Batch) -> int:
        """Take a step for two clients, to learn whether it can be done and how many would fit."""
        inputs, labels = example
        count = min(len(inputs), max(2, _TRIAL_BYTES // inputs[0].nbytes))
        batches = (torch.stack([part[:count]] * 2) for part in (inputs, labels))
        try:
            before = self._attributes()
            with measuring_memory() as used:
                self._step(*self._start(theta, 2), *batches)
            if self._attributes() != before:
                raise Unbatchable("the client keeps something on itself between steps")
        except Exception as error:  # one by one, a true fault shows again with its own traceback
            raise Unbatchable(str(error).partition("\n")[0]) from error
        return capacity(used() // 2 * len(inputs) // count, theta.device)

    def _attributes(self) -> bytes:
        client = self.module.client
        if not client.overrides("training_step"):
            return b""
        return pickle.dumps(
            {k: v for k, v in vars(client).items() if k not in ("_modules", "visit")}
        )


def longest_jobs(jobs: Sequence[Job]) -> set[int]:
    """Those that end sooner alone, where a step's time is Python's and not the arithmetic's."""
    order = sorted(range(len(jobs)), key=lambda i: len(jobs[i].batches))
    alone = sum(len(job.batches) for job in jobs)
    batched: set[tuple[int, int]] = set()  # each step's index, with each batch size
    costs = [alone]
    for i in order:
        alone -= len(jobs[i].batches)
        batched.update(enumerate(jobs[i].sizes))
        costs.append(alone + _BATCHED_STEP * len(batched))
    return set(order[costs.index(min(costs)) :])


def _groups(sizes: list[int]) -> Iterator[slice]:
    """Runs of neighbours with one batch size, other than 0.

    A batch of one sample goes alone. In company it would be rounded differently, and a client's
    result would depend on which others its rank has.
    """
    for size, run in groupby(range(len(sizes)), sizes.__getitem__):
        rows = list(run)
        if size == 1:
            yield from (slice(row, row + 1) for row in rows)
        elif size:
            yield slice(rows[0], rows[-1] + 1)


def _sgd_groups(client: Client) -> list[tuple[list[str], dict[str, Any]]]:
    """The parameters' names and the settings of each group in the client's optimiser."""
    if any(map(client.overrides, HOOKS)):
        raise Unbatchable("the client has hooks")
    if any(getattr(m, "padding_idx", None) is not None for m in client.modules()):
        raise Unbatchable("vmap does not keep every client's padding row fixed")
    optimizer, by_step = scheduled_optimizer(client)
    if (
        type(optimizer) is not torch.optim.SGD
        or by_step
        or any(group["dampening"] for group in optimizer.param_groups)
    ):
        raise Unbatchable("the optimiser is not plain SGD")
    names = {p: name for name, p in client.network.named_parameters() if p.requires_grad}
    keys = ("lr", "momentum", "dampening", "weight_decay", "nesterov", "maximize")
    return [
        ([names[p] for p in group["params"] if p in names], {key: group[key] for key in keys})
        for group in optimizer.param_groups
    ]
