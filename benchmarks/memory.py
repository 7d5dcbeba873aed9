"""Runs `fit` at the limits on size, and prints its peak memory. Linux only."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

ALLOWED_COPIES = 3  # of a round's updates
ALLOWED_BYTES = 1.5e9  # besides


class Wide(torch.nn.Sequential):
    """A small network for 224 × 224 pictures, whose last layer has 48,400 inputs."""

    def __init__(self) -> None:
        nn = torch.nn
        super().__init__(nn.Conv2d(3, 16, 8, 4), nn.ReLU(), nn.Flatten(), nn.Linear(48_400, 2))


def write(file: Path, rows: int, shape: tuple[int, ...], classes: int) -> list[str]:
    x = np.random.default_rng(0).integers(256, size=(rows, *shape), dtype="uint8")
    x = x if len(shape) > 1 else x.astype("float32")
    y = np.arange(rows) % classes
    np.savez(file, x_train=x, y_train=y, x_test=x[:100], y_test=y[:100])
    return ["--data.dataset=NPZ", f"--data.root={file}", "--network=MLP"]


def cases(folder: Path) -> dict[str, tuple[int, list[str]]]:
    """Each one's clients a round, and its options."""
    table = write(folder / "table.npz", 200_000, (20,), 2)
    classes = write(folder / "classes.npz", 20_000, (20,), 1000)
    pictures = write(folder / "pictures.npz", 240, (224, 224, 3), 2)
    everyone = {n: (n, [*table, f"--data.clients={n}"]) for n in (1000, 4000, 20_000)}
    small = "--config=quickstart", "--network.width=4"
    wide = "--network=memory.Wide", "--data.holdout=40", "--data.clients=20"
    detector = "--defense=FLDetector", "--data.clients=10000", "--network.width=800"
    return {
        "`--defense.images 512`": (10, [*small, "--defense.images=512"]),
        "`--defense.images 4096`": (3, [*small, "--defense.images=4096"]),
        "1,000 classes and clients": (
            1000,
            [*classes, "--data.clients=1000", "--network.width=16"],
        ),
        **{f"{n:,} clients a round": case for n, case in everyone.items()},
        "25M parameters": (10, [*table, "--data.clients=2000", "--network.width=5000"]),
        "224 × 224 pictures": (10, [*pictures, *wide]),
        "`FLDetector`, 10,000 clients": (10, [*table, *detector, "--trainer.max_epochs=30"]),
    }


def measure(name: str, cohort: int, options: list[str], out: Path) -> bool:
    """Print a row, and return whether it keeps within the allowance."""
    common = f"--model.clients_per_round={cohort}", "--trainer.max_epochs=2", "--attack=null"
    command = [sys.executable, "-m", "fl_lightning", "fit", *options[:1], *common, *options[1:]]
    start = time.perf_counter()
    process = subprocess.Popen(
        [*command, f"--out={out}"],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        cwd=Path(__file__).parent,
    )
    errors = process.stderr.read()
    _, status, usage = os.wait4(process.pid, 0)
    peak = 1024 * usage.ru_maxrss
    if status:
        refused = os.waitstatus_to_exitcode(status) == 2
        outcome = f"{'refused' if refused else 'failed'} in {time.perf_counter() - start:.0f} s"
        print(f"| {name} | {peak / 1e9:.2f} | | | {outcome} |", flush=True)
        print(errors, file=sys.stderr)
        return refused
    checkpoint = out / "checkpoints" / "last.ckpt"
    weights = torch.load(checkpoint, weights_only=True)["state_dict"].values()
    allowed = ALLOWED_COPIES * cohort * sum(weight.nbytes for weight in weights) + ALLOWED_BYTES
    seconds = json.loads((out / "summary.json").read_text())["seconds_per_round"]
    figures = f"{peak / 1e9:.2f} | {allowed / 1e9:.2f} | {checkpoint.stat().st_size / 1e6:.1f}"
    print(f"| {name} | {figures} | {seconds:.2f} |", flush=True)
    return peak <= allowed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="Parts of the cases' names; by default all.")
    only = parser.parse_args().only
    print("| | Peak GB | Allowed | Checkpoint, MB | Seconds a round |\n" + "| --- " * 5 + "|")
    with tempfile.TemporaryDirectory() as folder:
        within = [
            measure(name, *case, Path(folder, str(place)))
            for place, (name, case) in enumerate(cases(Path(folder)).items())
            if not only or any(part in name for part in only)
        ]
    sys.exit(not all(within))


if __name__ == "__main__":
    main()
