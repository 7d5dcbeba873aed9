"""Episodes of the paper's federation, in which each round tries many actions."""

from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from fl_lightning import attacks
from fl_lightning.core import storage
from fl_lightning.core.seeding import generator
from fl_lightning.data import IID, FederatedData, Skew
from fl_lightning.data.samples import DataSplits
from fl_lightning.defenses import AdaAggRLPaper, Round
from fl_lightning.execution import Job
from fl_lightning.loop import FederatedLoop
from fl_lightning.networks import CNN
from fl_lightning.pretraining.datasets import log_uniform

TRIES = 32  # actions a round
WIDTH = 8
HOLDOUT = 200
FIRST_SEED = 1000  # so that no study's seed is trained on
_ATTACKS: tuple[Callable[[], attacks.Attack], ...] = (
    attacks.IPM,
    attacks.LMP,
    attacks.EB,
    lambda: attacks.RLAttack(watch=0, inversion_steps=0, action="constant"),
)
# Whether an episode's model is new, its partition and its attack.
_KINDS = tuple(product((False, True), (IID, Skew), _ATTACKS))


class Recorder(AdaAggRLPaper):
    """The model follows the best of the actions, so an episode is not cut short by its ruin."""

    clairvoyant = True

    def __init__(self) -> None:
        super().__init__(action="fixed")
        self.rounds: list[dict[str, Tensor]] = []

    def act(self, round: Round) -> tuple[Tensor, dict[str, float]]:
        draw = generator(round.seed, "tries")
        actions = torch.rand(TRIES, len(self.cue_names) + 1, generator=draw)
        # Uniform actions seldom rest on one or two cues.
        actions[:, :-1] *= torch.rand(TRIES, len(self.cue_names), generator=draw) < 0.5
        rewards = torch.tensor([self.agent.reward_of(action) for action in actions])
        state = self.agent.env.reset()["observation"].view(-1, len(self.cue_names))
        malicious = torch.tensor(round.malicious)
        self.rounds.append(
            {"state": state, "actions": actions, "rewards": rewards, "malicious": malicious}
        )
        return actions[rewards.argmax()], {}


def _play(number: int, sources: list[DataSplits], rounds: int) -> list[dict[str, Tensor]]:
    new_model, partition, attack = _KINDS[number // len(sources) % len(_KINDS)]
    seed = FIRST_SEED + number
    data = FederatedData(holdout=HOLDOUT, partition=partition())
    data.splits = sources[number % len(sources)]
    data.setup("fit")
    recorder = Recorder()
    loop = FederatedLoop(partial(CNN, WIDTH), recorder, attack(), seed=seed)
    loop.assemble(data, torch.device("cpu"))
    federation = loop.federation
    theta = loop.theta()
    if not new_model:
        steps = int(log_uniform(np.random.default_rng(seed), 200, 4000))
        batches = federation.shards.samples.draw(steps, 64, generator(seed))
        theta = theta + federation.executor.train(theta, [Job(batches)])[0]
    for index in range(rounds):
        theta = federation.next_model(theta, index)
    return [
        played for played in recorder.rounds if len(played["malicious"]) == len(played["state"])
    ]


def episode(number: int, sources: list[DataSplits], folder: Path, rounds: int) -> dict[str, Tensor]:
    """Each round's `state`, the `actions` tried, their `rewards`, and who was `malicious`.

    The folder keeps them.
    """
    file = folder / f"{number}-{rounds}.pt"
    if not file.exists():
        played = _play(number, sources, rounds)
        stacked = {name: torch.stack([each[name] for each in played]) for name in played[0]}
        storage.save({"rounds": stacked}, file)
    return storage.load(file, "recording", "rounds")["rounds"]
