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

LEARNER = TD3Settings(HIDDEN, 1e-3, batch_size=256, gamma=0.3, noise=0.25, buffer=100_000)
POISON = 4.0  # the cost of the attackers' share of the step, in honest lengths
EXCLUSION = 3.0  # of excluding all honest clients
DISTORTION = 1.0  # of taking all their weight or length
PEACE = 4  # times that an episode without an attack counts, since most federations have none
ROUNDS_A_STEP = 12  # played for each gradient step
GAIN = 4.0  # brings rewards to the size that the critics start at
USUAL_ACTION = (0.25, 0.2, 0.2)  # whose reward is the baseline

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


def constant(action: tuple[float, ...]) -> Actor:
    return lambda state: state.set("action", torch.tensor(action))


def as_they_come(episodes: list[list[TensorDict]]) -> list[list[TensorDict]]:
    peaceful = [own for own in episodes if not any(cohort["malicious"].any() for cohort in own)]
    return episodes + peaceful * (PEACE - 1)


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
    """Most of a reward is the round's own, so the agent learns from its gain over a baseline."""
    learner = TD3(OBSERVATIONS, len(ACTIONS), LEARNER, seed)
    env = RewardedEnv(Settings())
    draw = generator(seed, "episodes")
    baselines: dict[int, Tensor] = {}

    def explore(state: TensorDictBase) -> TensorDictBase:
        if learner.updates < steps / 3:
            return state.set("action", torch.rand(len(ACTIONS), generator=draw))
        noisy = torch.normal(learner.act(state)["action"], LEARNER.noise, generator=draw)
        return state.set("action", noisy.clamp(0, 1))

    def played(episode: list[TensorDict], actor: Actor) -> TensorDict:
        varying = "weights", "factors", ("next", "weights"), ("next", "factors")
        return TensorDict.stack([step.exclude(*varying) for step in play(env, episode, actor)])

    while learner.updates < steps:
        episode = episodes[int(torch.randint(len(episodes), (), generator=draw))]
        if id(episode) not in baselines:
            baselines[id(episode)] = played(episode, constant(USUAL_ACTION))["next", "reward"]
        taken = played(episode, explore)
        taken["next", "reward"] = GAIN * (taken["next", "reward"] - baselines[id(episode)])
        taken["next", "observation"] = taken["observation"].roll(-1, 0)
        learner.remember(taken[:-1] if len(taken) > 1 else taken)
        for _ in range(1 + len(taken) // ROUNDS_A_STEP):
            learner.learn()
        learner.slow_to(1 - learner.updates / steps)
    return learner
