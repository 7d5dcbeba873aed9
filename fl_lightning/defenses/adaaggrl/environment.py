"""The aggregation of a round, as a TorchRL environment."""

from collections.abc import Callable

from tensordict import TensorDict, TensorDictBase
from torch import Tensor

from fl_lightning.rl import RoundEnv


class AggregationEnv(RoundEnv):
    """Shows the cues of the round that was posed, and rewards an action for it.

    A step changes nothing, so an action can be tried without being applied. The state that
    follows is not known until the next cohort reports, so a step repeats the observation, and
    `Agent` completes the transition a round later.
    """

    def pose(self, observation: Tensor, reward: Callable[[Tensor], float]) -> None:
        self._observation = observation
        self._reward = reward

    def _reset(self, tensordict: TensorDictBase | None = None) -> TensorDictBase:
        return TensorDict(observation=self._observation)

    def _step(self, tensordict: TensorDictBase) -> TensorDictBase:
        return self.outcome(self._observation, self._reward(tensordict["action"]), limit=100)
