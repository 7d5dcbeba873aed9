"""Times rounds on Fashion-MNIST beside ByzFL, then start-up and scaling.

Ours are the `seconds_per_round` of the real command. The references run in this process, which has
PyTorch's default settings, next to the row that they are compared with.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import torch
from references import byzfl_round, torchvision_shards

from fl_lightning import FederatedData
from fl_lightning.data import FashionMNIST

COMMAND = [sys.executable, "-m", "fl_lightning"]
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
NO_EVALUATION = "--trainer.limit_val_batches=0"


def timed(run, times: int) -> float:
    seconds = []
    for _ in range(times):
        start = time.perf_counter()
        run()
        if DEVICE == "cuda":
            torch.cuda.synchronize()
        seconds.append(time.perf_counter() - start)
    return median(seconds)


def ours(root: str, rounds: int, *options: str) -> float:
    """Nobody attacks, so every client trains."""
    with tempfile.TemporaryDirectory() as out:
        rounds *= 10 if DEVICE == "cuda" else 1
        words = ["fit", "--config=fmnist", "--attack=null", f"--data.root={root}", f"--out={out}"]
        subprocess.run(
            [*COMMAND, *words, f"--trainer.max_epochs={rounds}", *options],
            check=True,
            capture_output=True,
        )
        return json.loads(Path(out, "summary.json").read_text())["seconds_per_round"]


def row(name: str, seconds: float, reference: str = "", theirs: float = 0) -> None:
    compared = f"{reference}: {theirs:.2f} | {seconds / theirs:.2f}" if theirs else " | "
    print(f"| {name} | {seconds:.3f} | {compared} |", flush=True)


def peers(root: str) -> None:
    data = FederatedData(FashionMNIST(), root)
    data.prepare_data()
    data.setup("fit")
    divided = data.divide(0, torch.device("cpu"))
    shards = [divided[client].batch() for client in range(10)]
    feeds = {
        "ByzFL": torchvision_shards(root, divided.indices[:10]),
        "ByzFL on ready tensors": [torch.utils.data.TensorDataset(*shard) for shard in shards],
    }
    for width, rounds in ((64, 3), (16, 11)):
        own = ours(root, rounds, "--defense=Median", f"--network.width={width}", NO_EVALUATION)
        for name, datasets in feeds.items():
            theirs = timed(byzfl_round(width, datasets, DEVICE), rounds)
            row(f"`Median`, width {width}, no evaluation", own, name, theirs)


def scaling(root: str) -> None:
    small = "--network.width=16", NO_EVALUATION
    row("`AdaAggRL`, width 64", ours(root, 3))
    row("`FedVal`, width 16", ours(root, 5, "--network.width=16", "--defense=FedVal"))
    row("`AdaAggRL`, width 16", ours(root, 11, "--network.width=16"))
    # One step a client keeps the work equal, although the shards shrink.
    step = *small, "--client.steps=1", "--client.batch_size=32"
    few, many = (ours(root, 41, *step, f"--data.clients={n}") for n in (100, 1000))
    row("1,000 clients, one step each", many, "100 clients", few)
    few, many = (
        ours(root, r, *small, f"--model.clients_per_round={n}") for n, r in ((10, 7), (100, 3))
    )
    row("100 clients a round", many, "10 a round", few)


def start_up(root: str) -> None:
    def command(*words: str) -> float:
        return timed(lambda: subprocess.run(words, check=True, capture_output=True), 1)

    imports = command(sys.executable, "-c", "import lightning.pytorch.cli, torchrl.objectives")
    row("`--help`", command(*COMMAND, "--help"), "importing Lightning and TorchRL", imports)
    row("until round 1 of `emnist` starts", median(first_round(root) for _ in range(3)))


def first_round(root: str) -> float:
    with tempfile.TemporaryDirectory() as out:
        words = "fit", "--config=emnist", f"--data.root={root}", f"--out={out}"
        start, seen = time.perf_counter(), b""
        with subprocess.Popen([*COMMAND, *words], stderr=subprocess.PIPE) as process:
            while b"round 0/" not in seen and process.poll() is None:
                seen += process.stderr.read1()
            process.kill()
            return time.perf_counter() - start


def main() -> None:
    parts = {part.__name__: part for part in (peers, scaling, start_up)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--root", default="data")
    parser.add_argument("--only", choices=parts)
    args = parser.parse_args()
    print("| | Seconds | Beside | Ratio |\n| --- | --- | --- | --- |")
    for name, part in parts.items():
        if args.only in (None, name):
            part(args.root)


if __name__ == "__main__":
    main()
