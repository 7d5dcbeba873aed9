"""Checks a GPU's results against the CPU's, runs 25 cells in one process, and times a round.

It needs no download. `--device cpu` tries the script itself.
"""

import argparse
import sys
import tempfile
import time
from itertools import product
from pathlib import Path

import numpy as np
import torch
from interleaving import compare, quiet
from torch.nn.utils import parameters_to_vector

import fl_lightning

DEFENSES = ("AdaAggRL", "AdaAggRLPaper", "Median", "Krum", "FLTrust")
ATTACKS = ("IPM", "LMP", "EB", "LabelFlip", "Backdoor")
TOLERANCE = 0.02  # of the distance that training has moved the model
GOAL = 0.06  # seconds a round on an H100


def fit(device: str, rounds: int, **settings) -> fl_lightning.Run:
    own = {"trainer.accelerator": device, "trainer.max_epochs": rounds, "network.width": 8}
    with tempfile.TemporaryDirectory() as out, quiet():
        return fl_lightning.fit("quickstart", own | settings, out=out)


def weights(run: fl_lightning.Run) -> torch.Tensor:
    return parameters_to_vector(run.network.parameters()).detach().cpu()


def agrees(device: str) -> bool:
    """Without TF32, with graphs and without."""
    start = weights(fit("cpu", 1, defense="FedAvg", attack=None, **{"client.lr": 1e-30}))
    errors = []
    for defense in ("Median", "AdaAggRL"):
        wanted = weights(fit("cpu", 3, defense=defense, attack="IPM"))
        for graphs in (True, False):
            options = {"tf32": False, "model.cuda_graphs": graphs}
            found = weights(fit(device, 3, defense=defense, attack="IPM", **options))
            errors.append(((found - wanted).norm() / (wanted - start).norm()).item())
            print(f"{defense}, graphs {'on' if graphs else 'off'}: {errors[-1]:.1e} from the CPU")
    return all(error < TOLERANCE for error in errors)


def cells_run(device: str) -> bool:
    """Each frees its graphs before the next captures its own."""
    runs = [fit(device, 3, defense=d, attack=a) for d, a in product(DEFENSES, ATTACKS)]
    ways = {run.summary["execution"] for run in runs}
    print(f"{len(runs)} cells ran on {runs[0].summary['device']}:", *ways, sep="\n  ")
    return not any("without CUDA graphs" in way for way in ways)


def time_round(device: str) -> None:
    """The paper's setting, on noise of Fashion-MNIST's size."""
    x = np.random.default_rng(0).integers(256, size=(70_000, 28, 28), dtype="uint8")
    y = np.arange(len(x)) % 10
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "noise.npz")
        np.savez(file, x_train=x[:60_000], y_train=y[:60_000], x_test=x[60_000:], y_test=y[60_000:])
        settings = {"config": "fmnist", "data.dataset": "NPZ", "data.root": file}
        settings |= {"defense": "AdaAggRLPaper", "trainer.accelerator": device}
        ours, plain, _ = compare(settings, "train_and_invert", 1 if device == "cpu" else 15)
    print(f"A round: {ours:.3f} s (goal on an H100: {GOAL}). A plain loop: {plain:.3f} s.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    device = parser.parse_args().device
    if device == "cuda" and not torch.cuda.is_available():
        sys.exit("there is no GPU")
    start = time.perf_counter()
    passed = agrees(device) & cells_run(device)
    time_round(device)
    print(f"{'Passed' if passed else 'FAILED'} in {time.perf_counter() - start:.0f} s.")
    sys.exit(not passed)


if __name__ == "__main__":
    main()
