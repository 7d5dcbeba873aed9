"""Phase 2's environment: the real round, with clients made from the attackers' pool."""

import math
from collections.abc import Callable
from copy import deepcopy

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor
from torch.nn.functional import one_hot

from fl_lightning.attacks.adaptive.rl.pool import Pool
from fl_lightning.attacks.base import Attack, Knowledge
from fl_lightning.attacks.context import Context
from fl_lightning.core import geometry
from fl_lightning.core.layout import last_linear
from fl_lightning.core.seeding import derive
from fl_lightning.data import Shards
from fl_lightning.defenses.base import Defense
from fl_lightning.execution import Executor
from fl_lightning.rl import RoundEnv


def observation(executor: Executor, theta: Tensor, attackers: int, cohort: int) -> TensorDict:
    """The last linear layer, scaled to [−1, 1], and the number of attackers, one-hot."""
    layer = last_linear(executor.network)
    views = executor.layout.views(theta)
    head = torch.cat([v.flatten() for k, v in views.items() if k.rpartition(".")[0] == layer]).cpu()
    scaled = 2 * geometry.ratio(head - head.min(), head.max() - head.min()) - 1
    count = one_hot(torch.tensor(attackers), cohort + 1)
    return TensorDict(observation=torch.cat([scaled.nan_to_num(0), count]))


class _ScriptedAttack(Attack):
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
        real: Context,
        defense: Defense,
        pool: Pool,
        craft: Callable[[Tensor, Knowledge], Tensor],
        actions: int,
        start: Tensor,
        length: int,
    ) -> None:
        cohort = real.cohort
        super().__init__(len(observation(real.executor, start, 0, cohort)["observation"]), actions)
        self._real = real
        self._defense = defense
        self._pool = pool
        self._scripted = _ScriptedAttack(craft)
        self._start = start
        self._length = length
        self._episodes = 0

    def _reset(self, tensordict: TensorDictBase | None = None) -> TensorDictBase:
        real = self._real
        samples = self._pool.samples
        self._episodes += 1
        seed = derive(real.seed, "episode", self._episodes)
        templates = [real.shard(client).labels for client in real.attackers]
        indices = [
            self._pool.shard_like(templates[client % len(templates)], derive(seed, client))
            for client in range(real.clients)
        ]
        shards = Shards(samples, indices, samples[: real.holdout_size], real.classes)
        self._federation = real.simulate(shards, deepcopy(self._defense), self._scripted, seed)
        self._theta = self._start
        self._loss = self._measure(self._start)
        self._index = 0
        return self._observe()

    def _observe(self) -> TensorDict:
        attackers = self._federation.attackers_in(self._index)
        return observation(self._real.executor, self._theta, attackers, self._real.cohort)

    def _measure(self, theta: Tensor) -> float:
        """The loss, up to that of a model which is far worse than guessing."""
        loss = self._real.executor.loss(theta, self._pool.real[:500])
        ruined = 2 * math.log(self._real.classes)
        return loss if loss < ruined else ruined

    def _step(self, tensordict: TensorDictBase) -> TensorDictBase:
        before = self._loss
        self._scripted.action = tensordict["action"]
        self._theta = self._federation.next_model(self._theta, self._index)
        self._loss = self._measure(self._theta)
        self._index += 1
        reward = 10 * (self._loss - before)  # about the size that the critics start at
        return self.outcome(self._observe()["observation"], reward, 10, self._index == self._length)
