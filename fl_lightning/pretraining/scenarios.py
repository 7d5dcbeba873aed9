"""The family of federations that the default is fitted on. Each follows from its number.

Left out, so that they can test it: every real data set but Fashion-MNIST's training set, residual
networks, and the attacks DBA, Mirage, Neurotoxin, 3DFed, ROP, Sparse, MinSum and LineSearch.
"""

from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any

import numpy as np
from numpy.random import Generator
from torch import Tensor, nn

from fl_lightning import attacks
from fl_lightning.attacks import Attack, backdoor
from fl_lightning.client import Client
from fl_lightning.core.seeding import generator, seeded
from fl_lightning.data import Shards
from fl_lightning.data.samples import DataSplits
from fl_lightning.defenses import Defense
from fl_lightning.execution import Executor, Job
from fl_lightning.federation.rounds import Federation
from fl_lightning.federation.sampling import Cohorts
from fl_lightning.networks import CNN, MLP, TextCNN
from fl_lightning.pretraining import datasets
from fl_lightning.pretraining.datasets import log_uniform
from fl_lightning.tasks import Classification, Regression

KINDS = (
    "table",
    "flat",
    "table",
    "convolved",
    "table",
    "flat",
    "table",
    "convolved",
    "table",
    "text",
)
_WORDS = 300


class Theme(Enum):
    """What is hardest gets more of the family."""

    ANY = auto()
    BACKDOORS = auto()  # in two of three federations
    UNLIKE_SITES = auto()  # tables whose sites differ in size and features
    OWN_STYLES = auto()  # small sites with pictures in their own styles
    FAULTY_FILES = auto()  # tables with reversed labels at some sites, and so in the holdout
    FEW_SMALL_SITES = auto()  # unlike ones; in two of three federations a file is faulty


THEMES = (
    *[Theme.ANY] * 300,
    *[Theme.BACKDOORS] * 180,
    *[Theme.UNLIKE_SITES] * 220,
    *[Theme.OWN_STYLES] * 140,
    *[Theme.FAULTY_FILES] * 80,
    *[Theme.FEW_SMALL_SITES] * 240,
    *[Theme.OWN_STYLES] * 100,
)
_KIND_OF = {
    Theme.UNLIKE_SITES: "table",
    Theme.OWN_STYLES: "flat",
    Theme.FAULTY_FILES: "table",
    Theme.FEW_SMALL_SITES: "table",
}


@dataclass(frozen=True)
class Scenario:
    """A federation that has started, its first model, and its kind of data."""

    federation: Federation
    theta: Tensor
    kind: str


def _pick(rng: Generator, *choices: object) -> Any:
    return choices[rng.integers(len(choices))]


def _data(rng: Generator, kind: str, source: DataSplits, theme: Theme) -> tuple[Shards, nn.Module]:
    unlike = theme is Theme.UNLIKE_SITES
    own_styles = theme is Theme.OWN_STYLES
    if theme is Theme.FEW_SMALL_SITES:
        classes = 2
        sizes = datasets.site_sizes(rng, _pick(rng, 4, 4, 5, 6), log_uniform(rng, 60, 250), True)
        samples, owners = datasets.table(rng, sizes, classes, rng.random() < 0.5)
    elif kind == "table":
        clients = _pick(rng, 4, 4, 5, 6, 8, 8, 10, 10, 20, 50)
        classes = _pick(rng, 0, 2, 2, 2, 2, 2, 2, 2, 3, 5, 10)
        sizes = datasets.site_sizes(rng, clients, log_uniform(rng, 80, 900), unlike)
        samples, owners = datasets.table(rng, sizes, classes, unlike)
    else:
        clients = _pick(rng, 8, 20, 40, 100, 100)
        classes = (
            _pick(rng, 2, 4) if kind == "text" else _pick(rng, 2, 2, 5, 10, 10, 10, 10, 20, 47)
        )
        typical = log_uniform(rng, 60, 250) if own_styles else log_uniform(rng, 100, 600)
        sizes = datasets.site_sizes(rng, clients, typical)
        count = min(len(source.train), int(clients * typical) + 500)
        if kind == "text":
            samples = datasets.text(rng, min(count, 12_000), classes, _WORDS)
        else:
            samples = datasets.pictures(rng, source, count, classes, 14 if kind == "flat" else 28)
        owners = datasets.deal(rng, samples.labels.numpy(), sizes)
        if kind != "text" and rng.random() < (0.85 if own_styles else 0.3):
            samples = datasets.styled(rng, samples, owners)
        if kind == "flat" and rng.random() < (0.8 if own_styles else 0.3):
            samples = datasets.as_columns(samples)
    shards = datasets.divide(rng, samples, owners, classes)
    shape = tuple(samples.inputs.shape[1:])
    if kind == "text":
        vocabulary = [str(word) for word in range(_WORDS)]
        return replace(shards, vocabulary=vocabulary), TextCNN(12, 8, 0.2, classes, _WORDS)
    if kind == "convolved":
        return shards, CNN(_pick(rng, 4, 6, 8), classes, shape)
    return shards, MLP(_pick(rng, 32, 64, 64), _pick(rng, 0, 1, 2, 2, 2), classes or 1, shape)


def _client(rng: Generator, kind: str) -> Client:
    batch_size = _pick(rng, 16, 32, 64, 64, 64) if kind in ("table", "flat") else 64
    epochs = _pick(rng, 1, 1, 1, 2, 3) if kind == "table" and batch_size > 16 else 1
    if rng.random() < (0.25 if kind == "table" else 0.15):
        return Client(log_uniform(rng, 5e-4, 3e-3), batch_size, epochs, 150, "Adam")
    if rng.random() < 0.12:
        return Client(log_uniform(rng, 0.005, 0.02), batch_size, epochs, 150, momentum=0.9)
    return Client(log_uniform(rng, 0.025, 0.09), batch_size, epochs, _pick(rng, 1, *[150] * 15))


def _backdoor(rng: Generator, kind: str, classes: int) -> Attack:
    triggers: list[backdoor.Trigger] = [
        backdoor.Patch(),
        backdoor.Patch(),
        backdoor.A3FL(10, 0.03, weight=0),
    ]
    triggers += [backdoor.Blend(rng.uniform(0.1, 0.3)), backdoor.IBA(steps=5), backdoor.EdgeCase()]
    every = _pick(rng, 2, 100)
    plain = backdoor.Plain()
    trainings = [plain, plain, backdoor.PGD(every=every), backdoor.PGD(every=every)]
    trainings += [backdoor.Cerberus(every=every), _pick(rng, plain, backdoor.CriticalLayers())]
    return attacks.Backdoor(
        target=int(rng.integers(classes)),
        share=log_uniform(rng, 0.08, 0.6),
        patch=int(rng.integers(2, 7)),
        scale=_pick(rng, 1, 1, 1, 1, 3),
        trigger=backdoor.Words() if kind == "text" else _pick(rng, *triggers),
        training=_pick(rng, *trainings),
        epochs=_pick(rng, 1, 1, 2, 3),
    )


def _attack(rng: Generator, kind: str, classes: int) -> Attack | None:
    if rng.random() < 0.15:
        return None
    if classes and rng.random() < {"table": 0.15, "convolved": 0.6}.get(kind, 0.35):
        source, target = rng.permutation(classes)[:2].tolist()
        flip = attacks.TargetedFlip(source, target, _pick(rng, 1, 3))
        return flip if rng.random() < 0.12 else _backdoor(rng, kind, classes)
    strong = [attacks.SignFlip(), attacks.IPM(log_uniform(rng, 0.3, 8))]
    strong += [attacks.LabelFlip()] * bool(classes)
    others = (
        attacks.ALIE(log_uniform(rng, 0.7, 3), _pick(rng, -1, 1)),
        attacks.ALIE(1.5, _pick(rng, -1, 1)),
        attacks.MinMax(_pick(rng, "unit", "sign", "deviation", "negative_deviation")),
        attacks.LMP(),
        attacks.EB(),
        attacks.PoisonedFL(log_uniform(rng, 0.7, 8)),
        attacks.Gaussian(log_uniform(rng, 0.003, 1)),
        attacks.MPAF(log_uniform(rng, 0.03, 1e4)),
    )
    return _pick(rng, *(strong if rng.random() < 0.6 else others))


def _cohorts(rng: Generator, clients: int, seed: int) -> Cohorts:
    share = _pick(rng, 0.1, 0.2, 0.2, 0.25, 0.25, 0.25, 0.3, 0.4, rng.uniform(0.5, 0.9))
    share = min(max(share, 1 / clients), 1 - 1 / clients)
    return Cohorts(
        clients,
        min(clients, _pick(rng, 6, 10, 10, 10, 10, 16)),
        share,
        attack_start=_pick(rng, 0, 0, 0, int(rng.integers(2, 15))),
        attack_probability=_pick(rng, 0.5, *[1.0] * 9),
        seed=seed,
        new_identities=rng.random() < 0.15,
    )


def _with_faulty_holdout(rng: Generator, shards: Shards, faulty: Tensor) -> Shards:
    sizes = np.array([len(rows) for rows in shards.indices])
    labels = shards.holdout.labels
    wrong = labels.new_tensor(rng.random(len(labels)) < sizes[faulty.tolist()].sum() / sizes.sum())
    labels = labels.where(wrong == 0, shards.classes - 1 - labels)
    return replace(shards, holdout=replace(shards.holdout, labels=labels))


def scenario(number: int, source: DataSplits, defense: Defense) -> Scenario:
    """`source` is Fashion-MNIST."""
    rng = np.random.default_rng(number)
    theme = THEMES[number % len(THEMES)]
    kind = _KIND_OF.get(theme, KINDS[number % len(KINDS)])
    with seeded(number, "scenario"):
        shards, network = _data(rng, kind, source, theme)
        client = _client(rng, kind)
        client.task = Classification() if shards.classes else Regression()
        executor = Executor(network, client, shards.samples[: client.batch_size].batch())
        attack = _attack(rng, kind, shards.classes)
        if theme is Theme.BACKDOORS and number % 3 and shards.classes:
            attack = _backdoor(rng, kind, shards.classes)
        noise = _pick(rng, 0, 0, 0, rng.uniform(0.3, 1.5)) * (
            not isinstance(attack, attacks.Backdoor)
        )
        cohorts = _cohorts(rng, len(shards), number)
        if theme is Theme.FEW_SMALL_SITES and number % 3 == 0:
            attack = None
        elif theme in (Theme.FAULTY_FILES, Theme.FEW_SMALL_SITES) and shards.classes:
            attack = attacks.LabelFlip()
            cohorts = Cohorts(len(shards), cohorts.clients_per_round, 0.25, seed=number)
            shards = _with_faulty_holdout(rng, shards, cohorts.attackers())
            noise = 0
        federation = Federation(executor, shards, cohorts, defense, attack, noise)
        federation.start()
    theta = executor.layout.flatten(network)
    if rng.random() < (0.35 if kind == "table" else 0.6):  # as if it had run for a while
        batches = shards.samples.draw(int(log_uniform(rng, 100, 1000)), 64, generator(number))
        theta = theta + executor.train(theta, [Job(batches)])[0].nan_to_num(0, 0, 0)
    return Scenario(federation, theta, kind)
