"""The specs that the package's TorchRL environments share."""

import torch
from tensordict import TensorDict
from torch import Tensor
from torchrl.data import Bounded, Composite, Unbounded
from torchrl.envs import EnvBase


class RoundEnv(EnvBase):
    """An environment on the CPU with a flat observation and an action in the unit cube."""

    def __init__(self, observations: int, actions: int) -> None:
        super().__init__(device="cpu")
        self.observation_spec = Composite(observation=Unbounded((observations,)))
        self.action_spec = Bounded(0.0, 1.0, (actions,))
        self.reward_spec = Unbounded((1,))

    def _set_seed(self, seed: int | None) -> None:
        """Nothing to do: a round's randomness is derived from the run's seed."""

    @staticmethod
    def outcome(observation: Tensor, reward: float, limit: float, done: bool = False) -> TensorDict:
        """What `_step` returns. The reward is bounded, or one wrecked model wrecks the critic."""
        bounded = torch.tensor([reward]).nan_to_num(0).clamp(-limit, limit)
        return TensorDict(observation=observation, reward=bounded, done=torch.tensor([done]))
