"""The environment in which the default's agent turns scores into weights."""

import math

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor
from torchrl.data import Unbounded

from fl_lightning.core import geometry
from fl_lightning.core.state import Stateful
from fl_lightning.defenses.adaaggrl.measuring import FACTS
from fl_lightning.defenses.adaaggrl.records import Records
from fl_lightning.defenses.adaaggrl.settings import Settings
from fl_lightning.rl import RoundEnv

ACTIONS = ("strictness", "clipping", "penalty")
OBSERVATIONS = len(FACTS) + 8


def weighted_median(values: Tensor, weights: Tensor) -> Tensor:
    order = values.argsort()
    return values[order][(weights[order].cumsum(0) < weights.sum() / 2).sum()]


class Standing(Stateful):
    """What lasts from round to round: the clients' scores and strikes, and the usual length."""

    stateful = ("scores", "strikes", "alarm", "usual_length")

    def __init__(self, memory: int) -> None:
        self.scores = Records(memory)
        self.strikes = Records(memory)
        self.alarm = 0.0  # the share of poisoned updates that recent rounds seemed to have
        self.usual_length = math.inf  # of an update, over the root of its shard's size


class WeightingEnv(RoundEnv):
    """A step takes the action for the cohort that was posed, and returns its weights.

    The next cohort has not reported by then, so a step repeats the observation, and whoever learns
    completes the transition a round later. There is no reward but in `pretraining`.

    Args:
        settings: The default's.
        remembers: Whether a client's earlier scores and strikes count.
    """

    def __init__(self, settings: Settings, remembers: bool = True) -> None:
        super().__init__(OBSERVATIONS, len(ACTIONS))
        self.settings = settings
        self.remembers = remembers
        self.standing = Standing(settings.memory)
        for name in ("weights", "factors"):
            self.observation_spec[name] = Unbounded((-1,), dtype=torch.float64)

    def pose(self, clients: list[int], cohort: TensorDict) -> None:
        """`cohort` has the facts, and each update's `score`, `norm` and number of `samples`."""
        standing = self.standing
        self.clients = clients
        self.cohort = cohort
        self.visits, record = standing.scores.add(clients, cohort["score"][:, None])
        self.evidence = cohort["score"].maximum(record[:, 0]) if self.remembers else cohort["score"]
        self.strikes = standing.strikes.read(clients, 1)[1][:, 0] * self.remembers
        chances = self.evidence.sigmoid()
        sure = (self.evidence - self.settings.margin).sigmoid().mean()
        standing.alarm += (sure.item() - standing.alarm) / self.settings.memory
        pooled = [
            *(cohort[name].max() / 4 for name in FACTS),
            chances.mean(),
            chances.max(),
            chances.min(),
            (chances * (1 - chances)).mean() * 4,
            sure * 4,
            torch.tensor(standing.alarm**0.5 * 2),
            self.strikes.mean(),
            self.visits.mean() / self.settings.memory,
        ]
        self._observation = torch.stack(pooled)

    def _reset(self, tensordict: TensorDictBase | None = None) -> TensorDictBase:
        blank = torch.zeros(len(self.clients), dtype=torch.float64)
        return TensorDict(observation=self._observation, weights=blank, factors=blank)

    def _step(self, tensordict: TensorDictBase) -> TensorDictBase:
        strictness, clipping, penalty = tensordict["action"].tolist()
        threshold = self.settings.threshold * (1 - 2 * strictness)
        admitted = ((threshold - self.evidence) / self.settings.margin).clamp(0, 1).double() ** 2
        self.standing.strikes.add(self.clients, 1 - admitted[:, None].float())
        admitted *= 1 - penalty * self.strikes * (1 - 1 / self.settings.memory)
        factors = self._factors(admitted, self.settings.longest ** (1 - clipping))
        weights = geometry.shares(admitted * self._earned_sizes())
        outcome = self.outcome(self._observation, self.reward_of(admitted, weights, factors), 10)
        return outcome.update({"weights": weights, "factors": factors})

    def _earned_sizes(self) -> Tensor:
        """A newcomer is on probation, so that a new name is no advantage. So is a giant, or it
        would decide what is usual before anything is known of it. Its visits count only as far as
        it looks clearly honest: a model that has followed it no longer shows its harm."""
        sizes = self.cohort["samples"]
        if not self.remembers:
            return sizes
        clear = (-self.evidence - self.settings.margin).sigmoid()
        at_first = sizes.quantile(0.5) * max(1, self.settings.probation * len(sizes))
        most = at_first * self.settings.promotion ** (clear * (self.visits - 1))
        return sizes.minimum(most) * self.visits / (self.visits + 1)

    def _factors(self, admitted: Tensor, most: float) -> Tensor:
        """What shortens each update to `most` times the usual length for its shard's size.

        If less than one client is admitted in all, the step is shortened to match.
        """
        lengths = self.cohort["norm"] / self.cohort["samples"].sqrt()
        if admitted.any() and (usual := weighted_median(lengths, admitted).item()):
            self.standing.usual_length = min(
                usual, self.settings.growth * self.standing.usual_length
            )
        limit = most * self.standing.usual_length
        return geometry.clip_factors(lengths, limit) * admitted.sum().clamp_max(1)

    def reward_of(self, admitted: Tensor, weights: Tensor, factors: Tensor) -> float:
        return 0.0
