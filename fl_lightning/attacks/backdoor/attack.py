"""Backdoors, built from a trigger and a way to train."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from torch import Tensor

from fl_lightning.attacks.backdoor.parts import Goal, Training, Trigger
from fl_lightning.attacks.backdoor.training.plain import Plain
from fl_lightning.attacks.backdoor.triggers.fixed import Patch, Words
from fl_lightning.attacks.base import Attack, Knowledge
from fl_lightning.attacks.context import Context
from fl_lightning.core.errors import check_positive, check_range
from fl_lightning.core.seeding import derive
from fl_lightning.data import Samples
from fl_lightning.execution import Job


class Backdoor(Attack):
    """Attackers train with a trigger and the target label on part of each batch.

    Its success rate is the share of marked test samples of other classes given the target label.

    Args:
        target: The label that the trigger is to bring about.
        share: Of each batch.
        patch: The side of a patch, or its number of columns in a table.
        scale: What the update is multiplied by. By default n/m for a fixed trigger with `Plain`
            training, which is model replacement (Bagdasaryan et al. 2020), and otherwise 1.
        trigger: By default `Patch`, or `Words` for text.
        training: By default `Plain`.
        epochs: How many times as long as an honest client an attacker trains.
        lr: The attackers' learning rate; by default the clients'.
    """

    needs_classes = True

    def __init__(
        self,
        target: int = 6,
        share: float = 0.32,
        patch: int = 5,
        scale: float | None = None,
        trigger: Trigger | None = None,
        training: Training | None = None,
        epochs: int = 1,
        lr: float | None = None,
    ) -> None:
        check_range("attack.share", share, 0, 1)
        check_range("attack.patch", patch, 1)
        check_positive("attack.scale", scale)
        check_range("attack.epochs", epochs, 1)
        check_positive("attack.lr", lr)
        self._goal = partial(Goal, target=target, share=share, patch=patch, lr=lr)
        self._chosen_trigger = trigger
        self.scale = scale
        self.trigger = trigger or Patch()
        self.training = training or Plain()
        self.epochs = epochs
        self.needs_own_updates = self.training.stealthy

    def setup(self, context: Context) -> None:
        super().setup(context)
        self.goal = self._goal(context)
        check_range("attack.target", self.goal.target, 0, context.classes - 1)
        if context.vocabulary and self._chosen_trigger is None:
            self.trigger = Words()
        self.trigger.setup(self.goal)
        self.training.setup(self.goal, self.trigger)

    def state_dict(self) -> dict[str, Any]:
        return {"trigger": self.trigger.state_dict(), "training": self.training.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.trigger.load_state_dict(state.get("trigger", {}))
        self.training.load_state_dict(state.get("training", {}))

    def withheld(self, samples: Samples) -> Tensor | None:
        return self.trigger.withheld(samples)

    def observe(self, theta: Tensor, index: int) -> None:
        self.training.observe(theta, index)

    def _poisoned_job(self, client: int, known: Knowledge) -> Job:
        context = self.context
        seeds = [known.seed, *(derive(known.seed, epoch) for epoch in range(1, self.epochs))]
        jobs = [context.job(context.shard(client), client, known.index, seed) for seed in seeds]
        batches = [self.trigger.poison(batch, client) for job in jobs for batch in job.batches]
        return replace(jobs[0], batches=batches)

    def craft(self, known: Knowledge) -> Tensor:
        replaces_model = not (self.trigger.learned or self.training.stealthy)
        scale = self.scale or (known.n / known.m if replaces_model else 1)
        self.trigger.fit(known)
        jobs = [self._poisoned_job(client, known) for client in known.attackers]
        return scale * self.training(known, jobs, scale)

    def success(self, predict: Callable[[Samples], Tensor], test: Samples) -> float | None:
        victims = self.trigger.victims(test)
        return self.goal.success(predict(victims)) if len(victims) else None
