"""`train-policy`: record, train, and compare with fixed and random actions."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch
from tensordict import TensorDict

from fl_lightning.core import storage
from fl_lightning.core.errors import UserError, check_range
from fl_lightning.core.seeding import generator
from fl_lightning.data import FashionMNIST, FederatedData
from fl_lightning.defenses import AdaAggRL
from fl_lightning.loop import FederatedLoop
from fl_lightning.networks import CNN
from fl_lightning.pretraining.curriculum import COHORT, CURRICULA, UNSEEN
from fl_lightning.pretraining.recording import Recording, record
from fl_lightning.pretraining.replay import outcome, replay
from fl_lightning.pretraining.training import train
from fl_lightning.rl import TD3


def recordings(name: str, root: str, folder: Path, rounds: int) -> dict[str, Recording]:
    """A curriculum's recordings by scenario, made if the folder does not hold them yet."""
    file = folder / f"{name}-{rounds}.pt"
    curriculum = CURRICULA[name]
    if not file.exists():
        print(f"recording {name}", flush=True)
        data = FederatedData(FashionMNIST(), root, partition=curriculum.partition)
        data.prepare_data()
        data.setup("fit")
        loop = FederatedLoop(
            partial(CNN, 8),
            AdaAggRL(action="fixed"),
            clients_per_round=COHORT,
            seed=curriculum.seed,
        )
        loop.assemble(data, torch.device("cuda" if torch.cuda.is_available() else "cpu"))
        scenarios = curriculum.scenarios()
        made = record(loop.federation, list(scenarios.values()), rounds)
        storage.save({"scenarios": dict(zip(scenarios, made, strict=True))}, file)
    return storage.load(file, "recording", "scenarios")["scenarios"]


def compare(learner: TD3, rounds: TensorDict) -> Iterator[str]:
    """Markdown rows for the policy and for the actions that it has to beat."""
    learned = learner.act(rounds)["action"]
    actions = {
        "learned": learned,
        "the learned actions' mean": learned.mean(0).expand_as(learned),
        "fixed": torch.full_like(learned, 0.5),
        "random": torch.rand(learned.shape, generator=generator("random")),
    }
    for name, action in actions.items():
        result = outcome(rounds, action)
        excluded = result["honest_excluded"].sum() / rounds["honest"].sum()
        distance = result["distance"].mean()
        share = result["attacker_share"].mean()
        yield f"| {name} | {distance:.4f} | {share:.2%} | {excluded:.2%} |"


def train_policy(
    out: str, root: str = "data", rounds: int = 100, steps: int = 12_000, seed: int = 0
) -> None:
    """Train the default defence's policy on Fashion-MNIST's training set.

    Args:
        out: The folder for the recordings, which are reused, and for `policy.pt`.
        root: The folder that holds the data sets.
        rounds: Rounds recorded of each federation.
        steps: TD3's gradient steps.
        seed: TD3's seed.
    """
    check_range("rounds", rounds, 1)
    check_range("steps", steps, 1)
    folder = Path(out)
    if (folder / "policy.pt").exists():
        raise UserError(f"{folder / 'policy.pt'} exists; move it away or choose another --out")
    seen: list[Recording] = []
    unseen: list[Recording] = []
    for name, curriculum in CURRICULA.items():
        made = recordings(name, root, folder, rounds).values()
        (unseen if curriculum.attacks is UNSEEN else seen).extend(made)
    learner = train(replay(seen, COHORT), steps, seed)
    storage.save({"policy": learner.policy()}, folder / "policy.pt")
    print(f"Wrote {folder / 'policy.pt'}. On attacks that it was not trained on:\n")
    print("| Action | Distance from the honest mean | Attackers' weight | Honest excluded |")
    print("| --- | --- | --- | --- |", *compare(learner, replay(unseen, COHORT)), sep="\n")
