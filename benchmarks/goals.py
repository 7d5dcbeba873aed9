"""Times rounds beside a plain PyTorch loop, and says which meet their goal."""

import argparse
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from interleaving import compare

from fl_lightning.execution.precision import has_bfloat16

SITES = (5000, 2500, 1200, 600, 300, 130)
ANY_CASE = 1.2  # the goal of a case that has none of its own
NO_EVALUATION = {"trainer.limit_val_batches": 0}


@dataclass
class Case:
    settings: dict
    plain: str
    rounds: int
    goal: float = ANY_CASE
    phase: str | None = None


class WithDropout(torch.nn.Sequential):
    """The network of PyTorch's own MNIST example."""

    def __init__(self) -> None:
        nn = torch.nn
        convolutions = nn.Conv2d(1, 32, 3), nn.ReLU(), nn.Conv2d(32, 64, 3), nn.ReLU()
        pool = nn.MaxPool2d(2), nn.Dropout(0.25), nn.Flatten()
        head = nn.Linear(9216, 128), nn.ReLU(), nn.Dropout(0.5), nn.Linear(128, 10)
        super().__init__(*convolutions, *pool, *head)


def write_sites(file: Path) -> None:
    """A table of 20 features and two classes."""
    rng = np.random.default_rng(0)
    site = np.repeat(np.arange(len(SITES)), SITES)
    x = rng.normal(size=(len(site) + 2000, 20)).astype("float32")
    y = (rng.logistic(size=len(x)) < x @ rng.normal(size=20)).astype(int)
    train, test = np.split(np.arange(len(x)), [len(site)])
    np.savez(file, x_train=x[train], y_train=y[train], client=site, x_test=x[test], y_test=y[test])


def write_pictures(file: Path) -> None:
    """Noise in CIFAR-10's shape, for ten clients."""
    x = np.random.default_rng(0).integers(256, size=(2000, 32, 32, 3), dtype="uint8")
    y = np.arange(len(x)) % 10
    np.savez(file, x_train=x, y_train=y, x_test=x[:100], y_test=y[:100])


def cases(root: str, table: Path, pictures: Path) -> dict[str, Case]:
    fashion = {"config": "fmnist", "data.root": root, "defense": "FedAvg"}
    paper = fashion | {"defense": "AdaAggRLPaper"}
    sites = {"data.dataset": "NPZ", "data.root": table, "network": "MLP", "threads": 1}
    cifar = {"data.dataset": "NPZ", "data.root": pictures, "data.clients": 10, "defense": "FedAvg"}
    cifar |= NO_EVALUATION
    two = {"model.clients_per_round": 2}
    adam = {"client.optimizer": "Adam", "client.lr": 1e-3}
    both = "train_and_evaluate"
    return {
        "`AdaAggRLPaper` with evaluation, width 64": Case(paper, "train_and_invert", 3, 0.75),
        "The same with `bf16-mixed`": Case(
            paper | {"trainer.precision": "bf16-mixed"}, "train_and_invert", 3, 0.45
        ),
        "`Median`, width 64": Case(
            fashion | NO_EVALUATION | {"defense": "Median"}, "train", 5, 0.65
        ),
        "Evaluation, width 64": Case(
            fashion | {"client.steps": 1}, "evaluate_channels_last", 7, 0.9, "evaluate"
        ),
        "MLP on six sites, one thread": Case(sites | {"defense": "FedAvg"}, both, 40),
        "The same under `AdaAggRL`": Case(sites, both, 40, 2.5),
        "The same with Adam": Case(sites | adam | {"defense": "FedAvg"}, both, 40),
        "CNN, width 64": Case(fashion, both, 3),
        "The same CNN under `AdaAggRL`": Case(fashion | {"defense": "AdaAggRL"}, both, 3),
        "CNN, width 8": Case(fashion | {"network.width": 8}, both, 7),
        "CNN, width 16, Adam": Case(fashion | adam | {"network.width": 16}, both, 5),
        "CNN with dropout, two clients": Case(
            fashion | two | NO_EVALUATION | {"network": WithDropout}, "train", 3
        ),
        "MLP on Fashion-MNIST": Case(fashion | {"network": "MLP"}, both, 30),
        "CNN on 32 × 32 pictures, width 16": Case(
            cifar | {"network": "CNN", "network.width": 16}, "train", 9
        ),
        "ResNet8 on the same": Case(cifar | {"network": "ResNet8"}, "train", 3),
        "ResNet18, two clients": Case(
            cifar | two | {"network": "ResNet18", "data.clients": 28}, "train", 3
        ),
        "TextCNN on IMDB": Case(fashion | two | NO_EVALUATION | {"config": "imdb"}, "train", 3),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--root", default="data")
    parser.add_argument("only", nargs="*", help="Parts of the cases' names; by default all.")
    args = parser.parse_args()
    print("| | Seconds | Plain loop | Its seconds | Ratio | Goal |\n" + "| --- " * 6 + "|")
    missed = False
    with tempfile.TemporaryDirectory() as folder:
        write_sites(table := Path(folder, "sites.npz"))
        write_pictures(pictures := Path(folder, "pictures.npz"))
        for name, case in cases(args.root, table, pictures).items():
            if args.only and not any(part in name for part in args.only):
                continue
            if "trainer.precision" in case.settings and not has_bfloat16(torch.device("cpu")):
                print(f"| {name} | This CPU has no bfloat16. | | | | {case.goal} |")
                continue
            ours, theirs, ratio = compare(case.settings, case.plain, case.rounds, case.phase)
            missed |= ratio > case.goal
            goal = f"{case.goal}{', missed' * (ratio > case.goal)}"
            work = case.plain.replace("_", " ")
            print(
                f"| {name} | {ours:.3f} | {work} | {theirs:.3f} | {ratio:.2f} | {goal} |",
                flush=True,
            )
    sys.exit(missed)


if __name__ == "__main__":
    main()
