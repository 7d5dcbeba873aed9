"""Trains the agent on whole recorded episodes, through the environment that a run uses.

An action's strikes last through the episode. The recorded models do not follow the actions.
"""

from collections.abc import Callable, Iterator

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor

from fl_lightning.core.seeding import generator
from fl_lightning.defenses.adaaggrl.policy import HIDDEN
from fl_lightning.defenses.adaaggrl.settings import Settings
from fl_lightning.defenses.adaaggrl.weighting import ACTIONS, OBSERVATIONS, Standing, WeightingEnv
from fl_lightning.rl import TD3, TD3Settings

LEARNER = TD3Settings(HIDDEN, 1e-3, batch_size=256, gamma=0.5, noise=0.15, buffer=50_000)
POISON = 4.0  # the cost of the attackers' share of the step, in honest lengths
EXCLUSION = 1.0  # of excluding all honest clients
DISTORTION = 1.0  # of taking all their weight or length

Actor = Callable[[TensorDictBase], TensorDictBase]


class RewardedEnv(WeightingEnv):
    """It knows who attacks."""

    def reward_of(self, admitted: Tensor, weights: Tensor, factors: Tensor) -> float:
        bad = self.cohort["malicious"]
        lengths = self.cohort["length"].exp() * factors
        poison = (weights * lengths.clamp_min(factors))[bad].sum()
        if bad.all():
            return -POISON * poison.item()
        excluded = (admitted[~bad] == 0).double().mean()
        kept = (admitted * factors)[~bad].mean()
        return -(POISON * poison + EXCLUSION * excluded + DISTORTION * (1 - kept)).item()


def play(env: RewardedEnv, episode: list[TensorDict], actor: Actor) -> Iterator[TensorDictBase]:
    env.standing = Standing(env.settings.memory)
    for cohort in episode:
        cohort["samples"] = cohort["size"].double().exp()
        cohort["norm"] = (cohort["length"] + cohort["size"] / 2).double().exp()
        env.pose(cohort["client"].tolist(), cohort)
        yield env.step(actor(env.reset()))


def cost(episodes: list[list[TensorDict]], actor: Actor) -> float:
    """Its mean over the rounds."""
    env = RewardedEnv(Settings())
    steps = [step for episode in episodes for step in play(env, episode, actor)]
    return -torch.cat([step["next", "reward"] for step in steps]).mean().item()


def train_agent(episodes: list[list[TensorDict]], steps: int, seed: int) -> TD3:
    """One gradient step for every two rounds played."""
    learner = TD3(OBSERVATIONS, len(ACTIONS), LEARNER, seed)
    env = RewardedEnv(Settings())
    draw = generator(seed, "episodes")
    played = 0

    def explore(state: TensorDictBase) -> TensorDictBase:
        noisy = torch.normal(learner.act(state)["action"], LEARNER.noise, generator=draw)
        wild = torch.rand(len(ACTIONS), generator=draw)
        return state.set("action", wild if played < steps / 2 else noisy.clamp(0, 1))

    while played < 2 * steps:
        episode = episodes[int(torch.randint(len(episodes), (), generator=draw))]
        varying = "weights", "factors", ("next", "weights"), ("next", "factors")
        taken = TensorDict.stack([step.exclude(*varying) for step in play(env, episode, explore)])
        taken["next", "observation"] = taken["observation"].roll(-1, 0)
        learner.remember(taken[:-1] if len(taken) > 1 else taken)
        played += len(taken)
        for _ in range(len(taken) // 2):
            learner.learn()
    return learner
