"""Times the Flower strategy beside Flower's own, and a sweep beside a plain script."""

import argparse
import logging
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
import torch
import yaml
from plain import PlainLoop

NODES = 10
CELLS = 60
ROUNDS = 50


def row(name: str, ours: float, reference: str, theirs: float) -> None:
    print(f"| {name} | {ours:.3f} | {reference} | {theirs:.3f} | {ours / theirs:.2f} |", flush=True)


def flower() -> None:
    """The server's part of a round alone: the replies are ready."""
    from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
    from flwr.serverapp import strategy
    from flwr.supercore.task_identity import TaskIdentity

    from fl_lightning import defenses, networks
    from fl_lightning.flower import Defended

    logging.getLogger("flwr").setLevel(logging.ERROR)
    TaskIdentity.run_id = TaskIdentity.node_id = TaskIdentity.task_id = 1

    class Grid:
        def get_node_ids(self):
            return list(range(1, NODES + 1))

        def send_and_receive(self, messages, timeout):
            return [Message(contents[i], reply_to=m) for i, m in enumerate(messages)]

    def seconds(server) -> float:
        start = time.perf_counter()
        server.start(Grid(), ArrayRecord(network.state_dict()), 5)
        return (time.perf_counter() - start) / 5

    for kind, shape in ((networks.CNN, (1, 28, 28)), (networks.ResNet18, (3, 32, 32))):
        network = kind(input_shape=shape)
        count = MetricRecord({"num-examples": 600})
        contents = [
            RecordDict({"arrays": ArrayRecord(kind(input_shape=shape).state_dict()), "n": count})
            for _ in range(NODES)
        ]
        for rule, own in ((defenses.FedAvg, "FedAvg"), (defenses.Median, "FedMedian")):
            common = {"fraction_evaluate": 0}
            ours = Defended(
                rule(), network, cohort=NODES, examples=600, input_shape=shape, **common
            )
            pairs = [(seconds(ours), seconds(getattr(strategy, own)(**common))) for _ in range(3)]
            first, second = map(median, zip(*pairs, strict=True))
            row(f"`Defended({rule.__name__})`, {kind.__name__}", first, f"Flower's {own}", second)


def plain_sweep(file: str) -> None:
    torch.set_num_threads(1)
    data = {name: torch.from_numpy(array) for name, array in np.load(file).items()}
    sites = [data["client"] == site for site in data["client"].unique()]
    shards = [(data["x_train"][site], data["y_train"][site]) for site in sites]
    nn = torch.nn
    for _ in range(CELLS):
        layers = nn.Linear(20, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 2)
        loop = PlainLoop(nn.Sequential(*layers), shards, (data["x_test"], data["y_test"]))
        for _ in range(ROUNDS):
            loop.train_and_evaluate()


def sweep() -> None:
    """Whole commands on one core, with start-up, checks, files and the report."""
    from goals import write_sites

    def seconds(*words) -> float:
        start = time.perf_counter()
        subprocess.run([sys.executable, *map(str, words)], check=True, capture_output=True)
        return time.perf_counter() - start

    with tempfile.TemporaryDirectory() as folder:
        write_sites(file := Path(folder, "sites.npz"))
        settings = {"data.dataset": "NPZ", "data.root": str(file), "network": "MLP"}
        settings |= {"defense": "FedAvg", "attack": None, "trainer.max_epochs": ROUNDS}
        study = Path(folder, "study.yaml")
        study.write_text(yaml.dump({"settings": settings, "seeds": list(range(CELLS))}))
        options = f"--config={study}", f"--out={folder}/out", "--workers=1"
        ours = seconds("-m", "fl_lightning", "sweep", *options)
        theirs = seconds(__file__, "--plain-sweep", file)
    row(f"`sweep`, {CELLS} cells of {ROUNDS} rounds on six sites", ours, "A plain script", theirs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=("flower", "sweep"))
    parser.add_argument("--plain-sweep", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.plain_sweep:
        return plain_sweep(args.plain_sweep)
    print("| | Seconds | Beside | Its seconds | Ratio |\n" + "| --- " * 5 + "|")
    for part in (flower, sweep):
        if args.only in (None, part.__name__):
            part()


if __name__ == "__main__":
    main()
