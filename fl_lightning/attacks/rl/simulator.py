"""Phase 2's environment: the real round, with clients made from the attackers' pool."""

import math
from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor
from torch.nn.functional import one_hot

from fl_lightning import geometry
from fl_lightning.attacks.base import Attack, Knowledge
from fl_lightning.attacks.rl.pool import Pool
from fl_lightning.data import Shards
from fl_lightning.defenses.base import Defense
from fl_lightning.execution import Executor
from fl_lightning.federation import Federation
from fl_lightning.layout import last_linear
from fl_lightning.rl import RoundEnv
from fl_lightning.seeding import derive


def observation(executor: Executor, theta: Tensor, attackers: int, cohort: int) -> TensorDict:
    """The last linear layer, scaled to [−1, 1], and the number of attackers, one-hot."""
    layer = last_linear(executor.network)
    views = executor.layout.views(theta)
    head = torch.cat([v.flatten() for k, v in views.items() if k.rpartition(".")[0] == layer]).cpu()
    scaled = 2 * geometry.ratio(head - head.min(), head.max() - head.min()) - 1
    count = one_hot(torch.tensor(attackers), cohort + 1)
    return TensorDict(observation=torch.cat([scaled.nan_to_num(0), count]))


class _Puppet(Attack):
    """Carries out the action that the environment was given."""

    action: Tensor

    def __init__(self, craft: Callable[[Tensor, Knowledge], Tensor]) -> None:
        self._craft = craft

    def craft(self, known: Knowledge) -> Tensor:
        return self._craft(self.action, known)


class Simulator(RoundEnv):
    """Episodes of `length` rounds from the model `start`. The reward is the rise in the attackers'
    loss on their real samples.

    It holds nothing that the attackers lack: each client has the labels of one of their shards and
    samples from their pool, which also stands in for the server's holdout.
    """

    def __init__(
        self,
        real: Federation,
        defense: Defense,
        pool: Pool,
        craft: Callable[[Tensor, Knowledge], Tensor],
        actions: int,
        start: Tensor,
        length: int,
    ) -> None:
        cohort = real.cohorts.clients_per_round
        super().__init__(len(observation(real.executor, start, 0, cohort)["observation"]), actions)
        self._real, self._defense, self._pool, self._puppet = real, defense, pool, _Puppet(craft)
        self._start, self._length, self._episodes = start, length, 0

    def _reset(self, tensordict: TensorDictBase | None = None) -> TensorDictBase:
        real, samples = self._real, self._pool.samples
        self._episodes += 1
        seed, own = derive(real.cohorts.seed, "episode", self._episodes), real.cohorts.attackers()
        templates = [real.shards[client].labels for client in own.tolist()]
        indices = [
            self._pool.shard_like(templates[client % len(own)], derive(seed, client))
            for client in range(len(real.shards))
        ]
        self._world = Federation(
            real.executor,
            Shards(samples, indices, samples[: len(real.shards.holdout)], real.shards.classes),
            replace(real.cohorts, attack_start=0, seed=seed),
            deepcopy(self._defense),
            self._puppet,
            real.attack_noise,
        )
        self._world.start()
        self._theta, self._loss = self._start, self._measure(self._start)
        return self._draw(0)

    def _draw(self, index: int) -> TensorDict:
        self._plan = plan = self._world.draw(index)
        return observation(
            self._world.executor, self._theta, sum(plan.malicious), len(plan.clients)
        )

    def _measure(self, theta: Tensor) -> float:
        """The loss, up to that of a model which is far worse than guessing."""
        loss = self._real.executor.loss(theta, self._pool.real[:500])
        ruined = 2 * math.log(self._real.shards.classes)
        return loss if loss < ruined else ruined

    def _step(self, tensordict: TensorDictBase) -> TensorDictBase:
        world, theta, plan, before = self._world, self._theta, self._plan, self._loss
        self._puppet.action = tensordict["action"]
        _, adoption = world.run_round(theta, plan)
        self._theta = adoption.model
        self._loss = self._measure(self._theta)
        following = self._draw(plan.index + 1)["observation"]
        reward = 10 * (self._loss - before)  # about the size that the critics start at
        return self.outcome(following, reward, 10, plan.index + 1 == self._length)
