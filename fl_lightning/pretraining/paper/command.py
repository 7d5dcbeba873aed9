"""`train-paper-policy`: record episodes, and train the published agent on them."""

from pathlib import Path

import torch
from tensordict import TensorDict
from torch import Tensor
from tqdm import trange

from fl_lightning.core import storage
from fl_lightning.core.errors import check_range
from fl_lightning.core.seeding import generator
from fl_lightning.data import MNIST, FashionMNIST
from fl_lightning.experiment.process import arithmetic
from fl_lightning.pretraining.files import new_policy_file, read_splits
from fl_lightning.pretraining.paper.recording import episode
from fl_lightning.rl import TD3, TD3Settings

LEARNER = TD3Settings(lr=3e-4, batch_size=256, gamma=0.5, buffer=400_000, random_steps=0)
SMALL_REWARD = 0.02  # beyond which rewards are compressed, or ruins would drown all others
ORDERS = 8  # in which each cohort is shown


def transitions(rounds: dict[str, Tensor], draw: torch.Generator) -> TensorDict:
    """One for each action tried, with the cohorts' rows in a new order."""
    count, tries = rounds["rewards"].shape
    states = rounds["state"][:, None].expand(-1, tries, -1, -1)
    order = torch.rand(states.shape[:-1], generator=draw).argsort()
    observations = states.take_along_dim(order[..., None], 2).flatten(2)
    rewards = rounds["rewards"][..., None]
    # Most of a reward is the round's own, whatever the action.
    regrets = rewards - rewards.amax(1, keepdim=True)
    outcome = {
        "observation": observations.roll(-1, 0),
        "reward": (regrets / SMALL_REWARD).asinh(),
        "done": torch.zeros_like(rewards, dtype=torch.bool),
        "terminated": torch.zeros_like(rewards, dtype=torch.bool),
    }
    played = {"observation": observations, "action": rounds["actions"], "next": outcome}
    return TensorDict(played, [count, tries])[: max(1, count - 1)]


def train_agent(episodes: list[dict[str, Tensor]], steps: int, seed: int) -> TD3:
    draw = generator(seed, "orders")
    played = TensorDict.cat([transitions(each, draw) for each in episodes * ORDERS])
    learner = TD3(played["observation"].shape[-1], played["action"].shape[-1], LEARNER, seed)
    learner.remember(played)
    for _ in trange(steps, desc="training", disable=None):
        learner.learn()
    return learner


def train_paper_policy(
    out: str,
    root: str = "data",
    episodes: int = 32,
    rounds: int = 20,
    steps: int = 4000,
    seed: int = 0,
) -> None:
    """Train AdaAggRLPaper's agent on the training sets of MNIST and Fashion-MNIST.

    Args:
        out: The folder for the recordings, which are reused, and for `policy.pt`.
        root: The folder that holds the data sets.
        episodes: How many to record; 32 have each kind once.
        rounds: Of each.
        steps: TD3's gradient steps.
        seed: Of TD3.
    """
    check_range("episodes", episodes, 1)
    check_range("rounds", rounds, 1)
    check_range("steps", steps, 1)
    file = new_policy_file(out)
    sources = [read_splits(dataset(), root) for dataset in (MNIST, FashionMNIST)]
    with arithmetic(1, tf32=False):
        numbers = trange(episodes, desc="recording", disable=None)
        recorded = [episode(k, sources, Path(out, "recordings"), rounds) for k in numbers]
        storage.save({"policy": train_agent(recorded, steps, seed).policy()}, file)
    print(f"Wrote {file}.")
