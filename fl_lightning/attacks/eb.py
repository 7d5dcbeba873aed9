"""Explicit boosting: Bhagoji et al., ICML 2019, untargeted as in the AdaAggRL paper."""

from functools import cached_property

from torch import Tensor

from fl_lightning.attacks.base import Attack, Knowledge
from fl_lightning.attacks.training import Ascent, finite_training
from fl_lightning.errors import positive, within
from fl_lightning.execution import Executor, Job
from fl_lightning.seeding import derive, generator


class EB(Attack):
    """Each attacker climbs the loss on its shard, and sends n/m times that change.

    Args:
        steps: Steps of ascent, each on a fresh batch.
        lr: Their learning rate.
    """

    def __init__(self, steps: int = 5, lr: float = 0.05) -> None:
        within("attack.steps", steps, 1)
        positive("attack.lr", lr)
        self.steps, self.lr = steps, lr

    @cached_property
    def _ascent(self) -> Executor:
        return self.federation.executor.with_client(Ascent(self.lr))

    def craft(self, known: Knowledge) -> Tensor:
        size, shards = self.federation.executor.client.batch_size, self.federation.shards
        seeds = {client: derive(known.seed, "eb", client) for client in known.attackers}
        jobs = [Job(shards[c].draw(self.steps, size, generator(s)), s) for c, s in seeds.items()]
        return known.n / known.m * finite_training(self._ascent, known.theta, jobs)
