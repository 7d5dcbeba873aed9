"""What the parts of a backdoor share."""

from abc import ABC, abstractmethod
from copy import copy
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from fl_lightning.attacks.base import Knowledge
from fl_lightning.attacks.context import Context
from fl_lightning.core.errors import UserError
from fl_lightning.core.state import Stateful
from fl_lightning.data import Batch, Samples
from fl_lightning.execution import Executor, Job

_POOL = 2000  # of the attackers' samples, that a trigger is learned and tried on
_REACH = 3.0  # in standard deviations, the values that a trigger may give a table's column


@dataclass(frozen=True)
class Goal:
    """The settings of a `Backdoor` that its parts read, and its context."""

    context: Context
    target: int
    share: float
    patch: int
    lr: float | None = None

    @cached_property
    def pool(self) -> Samples:
        return self.context.pooled_data(_POOL)

    @cached_property
    def executor(self) -> Executor:
        """Trains as the clients do, but at the attackers' learning rate."""
        if self.lr is None:
            return self.context.executor
        client = copy(self.context.executor.client)
        client.lr = self.lr
        return self.context.executor.with_client(client)

    @property
    def blank(self) -> Tensor:
        """One input of zeros."""
        return torch.zeros_like(self.context.executor.example[0][0])

    def bounds(self, who: object) -> tuple[Tensor, Tensor]:
        """The lowest and the highest input. Text has none."""
        if not self.blank.is_floating_point():
            raise UserError(f"{type(who).__name__} cannot mark text; use --attack.trigger Words")
        pixels = self.context.like.pixels
        low, high = (pixels.black, pixels.white) if pixels else (-_REACH, _REACH)
        return self.blank + low, self.blank + high

    def loss(self, outputs: Tensor) -> Tensor:
        """The cross-entropy towards the target."""
        return -outputs.log_softmax(1)[:, self.target].mean()

    def success(self, outputs: Tensor) -> float:
        return (outputs.argmax(1) == self.target).float().mean().item()


class Trigger(Stateful, ABC):
    """What makes the model give the target label. Implement `mark`."""

    learned: bool = False
    """Whether it is fitted to the global model."""

    goal: Goal

    def setup(self, goal: Goal) -> None:
        self.goal = goal

    def fit(self, known: Knowledge) -> None:
        """Called in each round in which the attackers strike, before they train."""

    @abstractmethod
    def mark(self, inputs: Tensor) -> Tensor:
        """The inputs with the trigger, as they are tested."""

    def mark_for_training(self, inputs: Tensor, attacker: int) -> Tensor:
        return self.mark(inputs)

    @torch.no_grad()
    def poison(self, batch: Batch, attacker: int) -> Batch:
        inputs, labels = (part.clone() for part in batch)
        if count := round(self.goal.share * len(labels)):
            inputs[:count] = self.mark_for_training(inputs[:count], attacker)
            labels[:count] = self.goal.target
        return inputs, labels

    @torch.no_grad()
    def victims(self, samples: Samples) -> Samples:
        """Those of other classes than the target, marked."""
        inputs, labels = samples[(samples.labels != self.goal.target).nonzero().flatten()].batch()
        return Samples(self.mark(inputs) if len(labels) else inputs, labels)

    def own_victims(self) -> Samples:
        """Those that the attackers can try a model on."""
        return self.victims(self.goal.pool)

    def withheld(self, samples: Samples) -> Tensor | None:
        """See `Attack.withheld`."""
        return None


class Training(Stateful, ABC):
    """How attackers get from poisoned batches to updates. Implement `__call__`."""

    stealthy: bool = True
    """Whether it imitates the attackers' honest updates, which it then needs."""

    goal: Goal
    trigger: Trigger

    def setup(self, goal: Goal, trigger: Trigger) -> None:
        self.goal = goal
        self.trigger = trigger

    def observe(self, theta: Tensor, index: int) -> None:
        """See `Attack.observe`."""

    @abstractmethod
    def __call__(self, known: Knowledge, jobs: list[Job], scale: float) -> Tensor:
        """The updates `[m, d]` from each attacker's poisoned job. They will be scaled after."""
