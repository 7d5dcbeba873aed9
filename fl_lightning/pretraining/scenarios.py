"""The family of federations that the default is fitted on. Each follows from its number.

Left out, so that they can test it: every real data set but Fashion-MNIST's training set, every real
pretrained model, and ResNets.
"""

from dataclasses import dataclass, replace
from enum import Enum, auto

import numpy as np
from numpy.random import Generator
from torch import Tensor, nn

from fl_lightning import attacks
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
from fl_lightning.pretraining.datasets import log_uniform, pick
from fl_lightning.pretraining.opponents import any_attack, any_backdoor
from fl_lightning.pretraining.transformer import Transformer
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


class Theme(Enum):
    """What is hardest gets more of the family."""

    ANY = auto()
    BACKDOORS = auto()
    UNLIKE_SITES = auto()  # tables whose sites differ in size and features
    OWN_STYLES = auto()  # small sites with pictures in their own styles
    FAULTY_FILES = auto()  # tables with reversed labels at some sites, and so in the holdout
    FEW_SMALL_SITES = auto()  # unlike ones; in two of three federations a file is faulty
    FINE_TUNING = auto()  # of a transformer, mostly with LoRA
    WORDS = auto()
    MAJORITIES = auto()  # of attackers


THEMES = (
    *[Theme.ANY] * 300,
    *[Theme.BACKDOORS] * 180,
    *[Theme.UNLIKE_SITES] * 220,
    *[Theme.OWN_STYLES] * 140,
    *[Theme.FAULTY_FILES] * 80,
    *[Theme.FEW_SMALL_SITES] * 240,
    *[Theme.OWN_STYLES] * 100,
    *[Theme.FINE_TUNING] * 160,
    *[Theme.WORDS] * 60,
    *[Theme.MAJORITIES] * 60,
)
_KIND_OF = {
    Theme.UNLIKE_SITES: "table",
    Theme.OWN_STYLES: "flat",
    Theme.FAULTY_FILES: "table",
    Theme.FEW_SMALL_SITES: "table",
    Theme.WORDS: "text",
}


_MORE_BACKDOORS = {
    Theme.BACKDOORS: 2 / 3,
    Theme.FINE_TUNING: 0.4,
    Theme.WORDS: 0.4,
}


@dataclass(frozen=True)
class Scenario:
    """A federation that has started, its first model, and its kind of data."""

    federation: Federation
    theta: Tensor
    kind: str


def _pretrained(rng: Generator, shards: Shards, network: Transformer) -> Transformer:
    network.pretrain(shards.samples)
    if rng.random() < 0.8:
        network.adapt(pick(rng, 4, 8), trains_a=rng.random() < 0.25)
    return network


def _data(rng: Generator, kind: str, source: DataSplits, theme: Theme) -> tuple[Shards, nn.Module]:
    unlike = theme is Theme.UNLIKE_SITES
    own_styles = theme is Theme.OWN_STYLES
    words = pick(rng, 300, 1000, 4000) if kind == "text" else 0
    if theme is Theme.FEW_SMALL_SITES:
        classes = 2
        sizes = datasets.site_sizes(rng, pick(rng, 4, 4, 5, 6), log_uniform(rng, 60, 250), True)
        samples, owners = datasets.table(rng, sizes, classes, rng.random() < 0.5)
    elif kind == "table":
        clients = pick(rng, 4, 4, 5, 6, 8, 8, 10, 10, 20, 50)
        classes = pick(rng, 0, 2, 2, 2, 2, 2, 2, 2, 3, 5, 10)
        sizes = datasets.site_sizes(rng, clients, log_uniform(rng, 80, 900), unlike)
        samples, owners = datasets.table(rng, sizes, classes, unlike)
    else:
        clients = pick(rng, 8, 20, 40, 100, 100)
        classes = pick(rng, 2, 4) if kind == "text" else pick(rng, 2, 2, 5, 10, 10, 10, 10, 20, 47)
        typical = log_uniform(rng, 60, 250) if own_styles else log_uniform(rng, 100, 600)
        sizes = datasets.site_sizes(rng, clients, typical)
        count = min(len(source.train), int(clients * typical) + 500)
        if kind == "text":
            samples = datasets.text(rng, min(count, 12_000), classes, words)
        else:
            samples = datasets.pictures(rng, source, count, classes, 14 if kind == "flat" else 28)
        owners = datasets.deal(rng, samples.labels.numpy(), sizes)
        if kind != "text" and rng.random() < (0.85 if own_styles else 0.3):
            samples = datasets.styled(rng, samples, owners)
        tabular = kind == "flat" and theme is not Theme.FINE_TUNING
        if tabular and rng.random() < (0.8 if own_styles else 0.3):
            samples = datasets.as_columns(samples)
    shards = datasets.divide(rng, samples, owners, classes)
    shape = tuple(samples.inputs.shape[1:])
    shards = replace(shards, vocabulary=[str(word) for word in range(words)])
    if theme is Theme.FINE_TUNING:
        return shards, _pretrained(rng, shards, Transformer(shape, words, classes))
    if kind == "text":
        return shards, TextCNN(12, 8, 0.2, classes, words)
    if kind == "convolved":
        return shards, CNN(pick(rng, 4, 6, 8), classes, shape)
    return shards, MLP(pick(rng, 32, 64, 64), pick(rng, 0, 1, 2, 2, 2), classes or 1, shape)


def _client(rng: Generator, kind: str, theme: Theme) -> Client:
    if theme is Theme.FINE_TUNING:
        return Client(
            log_uniform(rng, 1e-3, 8e-3), pick(rng, 8, 16, 32), 1, pick(rng, 2, 4, 4, 10), "Adam"
        )
    batch_size = pick(rng, 16, 32, 64, 64, 64) if kind in ("table", "flat") else 64
    epochs = pick(rng, 1, 1, 1, 2, 3) if kind == "table" and batch_size > 16 else 1
    if rng.random() < (0.25 if kind == "table" else 0.15):
        return Client(log_uniform(rng, 5e-4, 3e-3), batch_size, epochs, 150, "Adam")
    if rng.random() < 0.12:
        return Client(log_uniform(rng, 0.005, 0.02), batch_size, epochs, 150, momentum=0.9)
    return Client(log_uniform(rng, 0.025, 0.09), batch_size, epochs, pick(rng, 1, *[150] * 15))


def _cohorts(rng: Generator, clients: int, seed: int, theme: Theme) -> Cohorts:
    share = pick(rng, 0.1, 0.2, 0.2, 0.25, 0.25, 0.25, 0.3, 0.4, rng.uniform(0.5, 0.9))
    if theme is Theme.MAJORITIES:
        share = rng.uniform(0.55, 0.95)
    share = min(max(share, 1 / clients), 1 - 1 / clients)
    return Cohorts(
        clients,
        min(clients, pick(rng, 6, 10, 10, 10, 10, 16)),
        share,
        attack_start=pick(rng, 0, 0, 0, int(rng.integers(2, 15))),
        attack_probability=pick(rng, 0.5, *[1.0] * 9),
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
    if theme is Theme.FINE_TUNING:
        kind = pick(rng, "text", "text", "flat")
    with seeded(number, "scenario"):
        shards, network = _data(rng, kind, source, theme)
        client = _client(rng, kind, theme)
        client.task = Classification() if shards.classes else Regression()
        executor = Executor(network, client, shards.samples[: client.batch_size].batch())
        attack = any_attack(rng, kind, shards.classes)
        if shards.classes and rng.random() < _MORE_BACKDOORS.get(theme, 0):
            attack = any_backdoor(rng, kind, shards.classes)
        noise = pick(rng, 0, 0, 0, rng.uniform(0.3, 1.5)) * (
            not isinstance(attack, attacks.Backdoor)
        )
        cohorts = _cohorts(rng, len(shards), number, theme)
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
    warm = 0 if theme is Theme.FINE_TUNING else 0.35 if kind == "table" else 0.6
    if rng.random() < warm:  # as if it had run for a while
        batches = shards.samples.draw(int(log_uniform(rng, 100, 1000)), 64, generator(number))
        theta = theta + executor.train(theta, [Job(batches)])[0].nan_to_num(0, 0, 0)
    return Scenario(federation, theta, kind)
