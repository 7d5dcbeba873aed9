"""Small federations for the tests."""

import csv
import json
import os
import re
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from copy import deepcopy
from dataclasses import replace
from functools import cache
from pathlib import Path

import psutil
import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy

from fl_lightning import FederatedData, FederatedLoop, cli
from fl_lightning import attacks as A
from fl_lightning import defenses as D
from fl_lightning.data import Dataset, Dirichlet, FashionSample
from fl_lightning.defenses import Defense
from fl_lightning.networks import CNN
from fl_lightning.rl import TD3Settings

HERE = Path(__file__).parent
DOCS = HERE.parent / "docs"
RULES = {
    name: rule
    for name in D.__all__
    if isinstance(rule := getattr(D, name), type) and issubclass(rule, D.Defense)
    if rule is not D.Defense
}
# But for two that need BatchNorm and LoRA.
ATTACKS = {
    name: getattr(A, name)
    for name in A.__all__
    if name not in ("Attack", "Context", "Knowledge", "FalseBuffers", "Rescale")
}
QUICK = {"watch": 1, "samples": 40, "inversion_steps": 2, "steps": 3, "episode": 2}


EAGER = TD3Settings(hidden=(8,), random_steps=1, buffer=3, batch_size=4)
SETTINGS = {
    "RLAttack": QUICK | {"agent": EAGER, "steps": 1},
    "AdaAggRLPaper": {"steps": 1, "images": 2, "agent": EAGER, "action": "untrained"},
    "AdaAggRL": {"steps": 1, "images": 2},
    "FLDetector": {"start": 0, "window": 2},
    "TargetedEB": {"steps": 2},
    "Camouflage": {"steps": 1, "samples": 16},
    "Probe": {"probes": 1},
    "LineSearch": {"trials": 2, "direction": "IPM"},
    "PoisonedFL": {"period": 2},
    "BackdoorIndicator": {"start": 0, "samples": 200, "steps": 1},
    "DeepSight": {"samples": 8},
    "MASA": {"epochs": 1},
    "FineTuning": {"every": 2, "epochs": 4},
}


def make(name):
    return (RULES | ATTACKS)[name](**SETTINGS.get(name, {}))


@cache
def sample():
    return FashionSample().read(HERE)


class Small(Dataset):
    """The head of the shipped sample."""

    def __init__(self, train: int = 340, test: int = 100):
        self.train, self.test = train, test

    def read(self, root):
        whole = sample()
        return replace(whole, train=whole.train[: self.train], test=whole.test[: self.test])


class Stateful(nn.Sequential):
    """A network with BatchNorm and, if asked, dropout."""

    def __init__(self, dropout: float = 0.0, num_classes: int = 10):
        super().__init__(
            nn.Conv2d(1, 3, 4, stride=4),
            nn.BatchNorm2d(3),
            nn.ReLU(),
            nn.Flatten(),
            nn.Dropout(dropout),
            nn.Linear(147, num_classes),
        )


class Masked(nn.Module):
    """Attention over an image's rows, under a causal mask."""

    def __init__(self, fill: float = -torch.inf):
        super().__init__()
        self.head = nn.Linear(784, 10)
        self.register_buffer("mask", torch.full((28, 28), fill).triu(1))

    def forward(self, x):
        return self.head((self.mask.softmax(-1) @ x).flatten(1))


class Raises(Defense):
    def aggregate(self, updates, round):
        raise ZeroDivisionError


class Greedy(Defense):
    def aggregate(self, updates, round):
        return torch.empty(2**60, dtype=torch.uint8)


class Squashed(nn.Sequential):
    def __init__(self, last_layer: str):
        arguments = {} if last_layer == "Sigmoid" else {"dim": 1}
        super().__init__(nn.Flatten(), nn.Linear(784, 10), getattr(nn, last_layer)(**arguments))


class Dies(Defense):
    def aggregate(self, updates, round):
        os._exit(9)


def tiny_cnn():
    """With zero biases, ReLUs start exactly on their kink, where rounding picks the gradient."""
    network = CNN(2)
    for name, parameter in network.named_parameters():
        if name.endswith("bias"):
            nn.init.uniform_(parameter, 0.01, 0.1)
    return network


def assembled(defense, attack=None, network=None, data=None, device="cpu", **settings):
    data = data or FederatedData(Small(), clients=15, holdout=40)
    data.setup("fit")
    settings = {"clients_per_round": 7} | settings
    loop = FederatedLoop(network or tiny_cnn, defense, attack, **settings)
    loop.assemble(data, torch.device(device))
    return loop


def uneven():
    return FederatedData(Small(), clients=8, holdout=20, partition=Dirichlet(0.3))


def theta_of(loop):
    return loop.theta()


def play(loop, rounds):
    """Run rounds without a Trainer. Returns each one's plan and result."""
    return [loop.run_round() for _ in range(rounds)]


def plain_steps(loop, batch, steps, lr):
    network = deepcopy(loop.network)
    for _ in range(steps):
        slopes = torch.autograd.grad(
            cross_entropy(network(batch[0]), batch[1]), network.parameters()
        )
        for parameter, slope in zip(network.parameters(), slopes, strict=True):
            parameter.data -= lr * slope
    return torch.nn.utils.parameters_to_vector(network.parameters()).detach() - theta_of(loop)


def column(*values):
    return torch.tensor(values, dtype=torch.float32)[:, None]


def assert_same(first, second):
    """Trees of tensors and plain values are equal, bit for bit."""
    if isinstance(first, dict):
        assert first.keys() == second.keys()
        for key in first:
            assert_same(first[key], second[key])
    elif isinstance(first, list | tuple):
        for a, b in zip(first, second, strict=True):
            assert_same(a, b)
    elif isinstance(first, torch.Tensor):
        torch.testing.assert_close(first, second, rtol=0, atol=0, equal_nan=True)
    else:
        assert first == second


SMALL = [
    "--data.dataset=helpers.Small",
    "--data.clients=15",
    "--data.holdout=40",
    "--model.clients_per_round=7",
    "--network.width=2",
    "--trainer.accelerator=cpu",
    "--trainer.enable_progress_bar=false",
]


def fit(out, rounds, *options):
    cli.main(["fit", *SMALL, f"--out={out}", f"--trainer.max_epochs={rounds}", *options])
    return summary(out)


def last(out):
    return Path(out, "checkpoints", "last.ckpt")


def resume(out, *options):
    cli.main(["fit", "--ckpt_path", str(last(out)), *options])
    return summary(out)


def summary(out):
    return json.loads(Path(out, "summary.json").read_text())


def rows(out, name="metrics.csv"):
    with Path(out, name).open(newline="") as file:
        return list(csv.DictReader(file))


def refusal(capsys, *words):
    capsys.readouterr()
    with pytest.raises(SystemExit, match="2"):
        cli.main(list(words))
    message = capsys.readouterr().err
    assert message.startswith("error: ")
    assert message.count("\n") <= 2, message
    return message


def blocks(page):
    """The language, the file name in the first comment if any, and the code of each example."""
    pattern = r"^```(\w*)\n((?:# (\S+\.\w+)\n)?.*?)^```"
    found = re.findall(pattern, (DOCS / page).read_text(), re.DOTALL | re.MULTILINE)
    return [(language, file, code) for language, code, file in found]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextmanager
def program(*words, **options):
    """A process that leads a group of its own. It is killed at the end, with its descendants."""
    paths = {"PYTHONPATH": os.pathsep.join([str(HERE), str(HERE.parent)])}
    paths["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True} | options
    with subprocess.Popen(
        words, env=os.environ | paths, start_new_session=True, **options
    ) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                family = psutil.Process(process.pid).children(recursive=True)
                for member in (process, *family):
                    with suppress(psutil.NoSuchProcess):
                        member.kill()


def command(*words):
    return program(sys.executable, "-m", "fl_lightning", *words)


def start(out, rounds, *options):
    return command("fit", *SMALL, f"--out={out}", f"--trainer.max_epochs={rounds}", *options)


def wait_for_round(process, out, round):
    deadline = time.monotonic() + 120
    while not (Path(out, "metrics.csv").exists() and len(rows(out)) >= round):
        assert process.poll() is None, process.stdout.read()
        assert time.monotonic() < deadline
        time.sleep(0.005)
