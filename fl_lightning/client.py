"""A client's local training."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

import torch
from lightning.pytorch import LightningModule
from lightning.pytorch.core.hooks import CheckpointHooks, DataHooks, ModelHooks
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from fl_lightning.core.errors import UserError, check_fraction, check_positive, check_range
from fl_lightning.data.samples import Batch, Samples
from fl_lightning.tasks import Classification, Task

SERVER = -1  # the `client_id` while the server trains an update of its own
# Lightning's hooks that a visit runs, besides `training_step` and `configure_optimizers`.
HOOKS = (
    "on_train_start",
    "on_train_epoch_start",
    "on_before_batch_transfer",
    "on_after_batch_transfer",
    "on_train_batch_start",
    "optimizer_step",
    "on_before_zero_grad",
    "optimizer_zero_grad",
    "on_before_backward",
    "backward",
    "on_after_backward",
    "on_before_optimizer_step",
    "configure_gradient_clipping",
    "on_train_batch_end",
    "on_train_epoch_end",
    "on_train_end",
)
_OTHER_HOOKS = [
    *(n for hooks in (ModelHooks, DataHooks, CheckpointHooks) for n in vars(hooks) if n[0] != "_"),
    *("validation_step", "test_step", "predict_step", "configure_callbacks", "lr_scheduler_step"),
]
_ADAM_BETAS = (0.9, 0.999)


@dataclass
class Visit:
    """Who trains, in which round, and what that client has kept from its earlier visits."""

    client_id: int = SERVER
    round: int = 0
    state: dict[str, Tensor] = field(default_factory=dict)


class Client(LightningModule):
    """Local training. Subclass it as any LightningModule; an epoch is one visit.

    Each visit starts from the global model, with a new optimiser and a fresh copy of this object.
    Only the tensors in `self.state` last until the same client's next visit.

    Args:
        lr: Learning rate.
        batch_size: Samples a step; a shard's last batch may be smaller.
        epochs: Passes over the shard each visit.
        steps: The most steps a visit, if the passes are to be cut short.
        optimizer: Which of torch's.
        momentum: Within a visit; by default 0 for SGD, and 0.9 as Adam's β₁.
        weight_decay: As the optimiser defines it.
        lr_decay: What the rate is multiplied by each round.
        scheduler: One of torch's, stepped once a round.
        gradient_clip_val: The limit on each step's gradient, if any.
        gradient_clip_algorithm: Whether that limits the gradient's `norm` or each `value`.
    """

    network: nn.Module
    visit: Visit
    task: Task = Classification()
    participation: float = 1.0
    """The share of all clients that a round draws."""

    def __init__(
        self,
        lr: float = 0.05,
        batch_size: int = 64,
        epochs: int = 1,
        steps: int | None = None,
        optimizer: Literal["SGD", "Adam", "AdamW"] = "SGD",
        momentum: float | None = None,
        weight_decay: float = 0.0,
        lr_decay: float = 1.0,
        scheduler: Callable[[Optimizer], LRScheduler] | None = None,
        gradient_clip_val: float | None = None,
        gradient_clip_algorithm: Literal["norm", "value"] = "norm",
    ) -> None:
        super().__init__()
        check_positive("client.lr", lr)
        check_range("client.batch_size", batch_size, 1)
        check_range("client.epochs", epochs, 1)
        check_range("client.steps", 1 if steps is None else steps, 1)
        check_fraction("client.momentum", momentum or 0)
        check_range("client.weight_decay", weight_decay, 0)
        check_range("client.lr_decay", lr_decay, 0, 1)
        if never_run := [
            name for name in _OTHER_HOOKS if name not in HOOKS and self.overrides(name)
        ]:
            raise UserError(
                f"{type(self).__name__}.{never_run[0]} would never run in a client; remove it"
            )
        self.lr = lr
        self.batch_size = batch_size
        self.epochs = epochs
        self.steps = steps
        self._optimizer = optimizer
        self._momentum = momentum
        self._weight_decay = weight_decay
        self.lr_decay = lr_decay
        self.round_scheduler = scheduler
        self.clip_gradients_at(gradient_clip_val, gradient_clip_algorithm)
        self.visit = Visit()

    @property
    def client_id(self) -> int:
        """The client's number, or `SERVER`."""
        return self.visit.client_id

    @property
    def current_epoch(self) -> int:
        """The round, counted from 0."""
        return self.visit.round

    @property
    def state(self) -> dict[str, Tensor]:
        """This client's own tensors. They last between its visits, and go into checkpoints."""
        return self.visit.state

    @state.setter
    def state(self, tensors: dict[str, Tensor]) -> None:
        self.visit.state = tensors

    def overrides(self, method: str) -> bool:
        return getattr(type(self), method) is not getattr(Client, method)

    def clip_gradients_at(self, limit: float | None, algorithm: str) -> None:
        """As for a Trainer, a limit of 0 is none."""
        check_range("gradient_clip_val", limit or 0, 0)
        if algorithm not in ("norm", "value"):
            raise UserError(f"gradient_clip_algorithm is {algorithm}, but must be norm or value")
        self.gradient_clip_val = limit
        self.gradient_clip_algorithm = algorithm

    def clip_gradients(
        self,
        optimizer: Optimizer,
        gradient_clip_val: float | None = None,
        gradient_clip_algorithm: str | None = None,
    ) -> None:
        if gradient_clip_val:
            gradients = [p.grad[None] for p in self.parameters() if p.grad is not None]
            clip_each(gradients, gradient_clip_val, gradient_clip_algorithm)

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

    def forward(self, inputs: Tensor) -> Any:
        return self.network(inputs)

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        inputs, labels = batch
        return self.task.loss(self.task.outputs(self(inputs), len(labels)), labels)

    def configure_optimizers(self) -> Any:
        if self._optimizer == "SGD":
            return torch.optim.SGD(
                self.parameters(), self.lr, self._momentum or 0, weight_decay=self._weight_decay
            )
        betas = _ADAM_BETAS if self._momentum is None else (self._momentum, _ADAM_BETAS[1])
        adam = getattr(torch.optim, self._optimizer)
        return adam(self.parameters(), self.lr, betas, weight_decay=self._weight_decay, fused=True)

    def log(self, *args: Any, **kwargs: Any) -> None:
        """Does nothing: a client's metrics stay with the client."""


def clip_each(gradients: list[Tensor], limit: float, algorithm: str | None) -> None:
    """Limit gradients `[clients, ...]` in place, each client's by themselves."""
    if algorithm == "value":
        for gradient in gradients:
            gradient.clamp_(-limit, limit)
        return
    norms = torch.stack([g.reshape(len(g), -1).norm(dim=1) for g in gradients]).norm(dim=0)
    factors = (limit / norms).clamp_max(1)
    for gradient in gradients:
        gradient.mul_(factors.view(-1, *[1] * (gradient.dim() - 1)))
