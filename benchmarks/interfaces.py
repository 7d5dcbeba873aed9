"""Times the Flower strategy beside Flower's own, and a sweep beside a plain script."""

import argparse
import logging
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
import yaml
from plain import PlainLoop

NODES = 10
CELLS = 20
ROUNDS = 30


def row(name: str, ours: float, reference: str, theirs: float) -> None:
    print(f"| {name} | {ours:.3f} | {reference} | {theirs:.3f} | {ours / theirs:.2f} |", flush=True)


def flower() -> None:
    """Clients in this process train as in the manual's app, on 600 pictures each."""
    from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
    from flwr.serverapp import strategy
    from flwr.supercore.task_identity import TaskIdentity

    from fl_lightning import defenses, networks
    from fl_lightning.flower import Defended

    logging.getLogger("flwr").setLevel(logging.ERROR)
    TaskIdentity.run_id = TaskIdentity.node_id = TaskIdentity.task_id = 1
    shard = torch.randn(600, 1, 28, 28), torch.arange(600) % 10

    class Grid:
        seconds = 0.0

        def get_node_ids(self):
            return list(range(1, NODES + 1))

        def answer(self, message):
            network.load_state_dict(message.content["arrays"].to_torch_state_dict())
            PlainLoop(network, [shard], shard).train()
            arrays = ArrayRecord(network.state_dict())
            content = {"arrays": arrays, "metrics": MetricRecord({"num-examples": 600})}
            return Message(RecordDict(content), reply_to=message)

        def push_messages(self, messages):
            self.messages = messages
            for number, message in enumerate(messages):
                vars(message.metadata)["_message_id"] = f"message {number}"
            return [message.metadata.message_id for message in messages]

        def pull_messages(self, pending):
            start = time.perf_counter()
            replies = [self.answer(message) for message in self.messages]
            self.seconds += time.perf_counter() - start
            return replies

    def seconds(server) -> tuple[float, float]:
        """Of a round, and of the server's part of it."""
        grid = Grid()
        start = time.perf_counter()
        server.start(grid, ArrayRecord(network.state_dict()), 1)
        whole = time.perf_counter() - start
        return whole, whole - grid.seconds

    network = networks.CNN(32)
    for rule, own in ((defenses.FedAvg, "FedAvg"), (defenses.Median, "FedMedian")):
        theirs = getattr(strategy, own)(fraction_evaluate=0)
        sizes = {"cohort": NODES, "examples": 600, "input_shape": (1, 28, 28)}
        ours = Defended(rule(), network, fraction_evaluate=0, **sizes)
        times = np.median([(seconds(ours), seconds(theirs)) for _ in range(5)], axis=0)
        names = f"`Defended({rule.__name__})`, width 32", "Its server's part"
        for name, (first, second) in zip(names, times.T, strict=True):
            row(name, first, f"Flower's {own}", second)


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
    """Whole commands with one worker, with start-up, checks, files and the report."""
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
