"""`train-policy`: record, fit the scorer, train the agent, and compare it with constant actions."""

from itertools import product
from pathlib import Path

import torch
from tensordict import TensorDict
from tqdm import trange

from fl_lightning.core.errors import check_range
from fl_lightning.data import FashionMNIST
from fl_lightning.defenses.adaaggrl.policy import Policy
from fl_lightning.defenses.adaaggrl.scorer import MEMBERS
from fl_lightning.experiment.process import arithmetic
from fl_lightning.pretraining.agent_training import as_they_come, constant, cost, train_agent
from fl_lightning.pretraining.episodes import rounds_of
from fl_lightning.pretraining.files import new_policy_file, read_splits
from fl_lightning.pretraining.recording import recording
from fl_lightning.pretraining.scenarios import THEMES
from fl_lightning.pretraining.scorer_fitting import fit_scorer

_TESTED_EVERY = 7  # of the episodes, those that the agent does not train on
_CONSTANTS = tuple(product((0.15, 0.25, 0.35), (0.0, 0.4), (0.0, 1.0)))


def _print_comparison(episodes: list[list[TensorDict]], policy: Policy) -> None:
    count = len(episodes)
    episodes = as_they_come(episodes)
    costs = {action: cost(episodes, constant(action)) for action in _CONSTANTS}
    best = min(costs, key=costs.__getitem__)
    with torch.no_grad():
        own = cost(episodes, policy.actor)
    print(f"On {count} federations that it has not seen, the agent's cost is {own:.3f}.")
    print(f"That of the best constant action, {best}, is {costs[best]:.3f}.")


def train_policy(
    out: str,
    root: str = "data",
    federations: int = len(THEMES),
    rounds: int = 20,
    steps: int = 5000,
    seed: int = 0,
) -> None:
    """Fit the default defence's scorer and agent on generated federations.

    Args:
        out: The folder for the recordings, which are reused, and for `policy.pt`.
        root: The folder that holds the data sets.
        federations: How many to record.
        rounds: Rounds recorded of each.
        steps: Gradient steps for each member of the scorer, and for the agent.
        seed: Of both.
    """
    check_range("federations", federations, MEMBERS)
    check_range("rounds", rounds, 1)
    check_range("steps", steps, 1)
    file = new_policy_file(out)
    source = read_splits(FashionMNIST(), root)
    with arithmetic(1, tf32=False):
        numbers = trange(federations, desc="recording", disable=None)
        recordings = (recording(k, source, Path(out, "recordings"), rounds) for k in numbers)
        episodes = [episode for episode in map(rounds_of, recordings) if episode]
        policy = Policy()
        policy.scorer = fit_scorer(episodes, steps, seed)
        seen = [episode for place, episode in enumerate(episodes) if place % _TESTED_EVERY]
        policy.actor = train_agent(as_they_come(seen), steps, seed).actor
        policy.save(file)
        print(f"Wrote {file}.")
        _print_comparison(episodes[::_TESTED_EVERY], policy)
