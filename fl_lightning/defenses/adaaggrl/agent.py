"""The TD3 agent's part in a round."""

from typing import Any

from tensordict import TensorDict
from torch import Tensor

from fl_lightning.core.state import Stateful
from fl_lightning.defenses.adaaggrl.environment import AggregationEnv
from fl_lightning.rl import TD3, TD3Settings


class Agent(Stateful):
    stateful = ("learner", "pending")

    def __init__(self, observations: int, actions: int, settings: TD3Settings, seed: int) -> None:
        self.learner = TD3(observations, actions, settings, seed)
        self.env = AggregationEnv(observations, actions)
        self.pending: dict[str, Any] = {}

    def reward_of(self, action: Tensor) -> float:
        """In the round that was posed."""
        return self.env.step(self.env.reset().set("action", action))["next", "reward"].item()

    def explore(self) -> tuple[Tensor, dict[str, float]]:
        """Learn from the last round, then try an action. Returns it, its reward and the losses."""
        state = self.env.reset()
        if self.pending:
            transition = TensorDict(self.pending)
            transition["next", "observation"] = state["observation"]
            self.learner.remember(transition)
        losses = self.learner.learn()
        step = self.env.step(self.learner.act(state, explore=True))
        self.pending = step.to_dict()
        return step["action"], {"reward": step["next", "reward"].item(), **losses}
