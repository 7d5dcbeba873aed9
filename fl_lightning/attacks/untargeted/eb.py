"""Explicit boosting: Bhagoji et al., ICML 2019, untargeted as in the AdaAggRL paper."""

from functools import cached_property

from torch import Tensor

from fl_lightning.attacks.base import Attack, Knowledge
from fl_lightning.attacks.training import Ascent, finite_training
from fl_lightning.core.errors import check_positive, check_range
from fl_lightning.core.seeding import derive, generator
from fl_lightning.execution import Executor, Job


class EB(Attack):
    """Each attacker climbs the loss on its shard, and sends n/m times that change.

    Args:
        steps: Steps of ascent, each on a fresh batch.
        lr: Their learning rate.
    """

    def __init__(self, steps: int = 5, lr: float = 0.05) -> None:
        check_range("attack.steps", steps, 1)
        check_positive("attack.lr", lr)
        self.steps = steps
        self.lr = lr

    @cached_property
    def _ascent(self) -> Executor:
        return self.context.executor.with_client(Ascent(self.lr))

    def craft(self, known: Knowledge) -> Tensor:
        size = self.context.executor.client.batch_size
        seeds = {client: derive(known.seed, "eb", client) for client in known.attackers}
        jobs = [
            Job(self.context.shard(c).draw(self.steps, size, generator(s)), s)
            for c, s in seeds.items()
        ]
        return known.n / known.m * finite_training(self._ascent, known.theta, jobs)
