"""Generated data of many kinds, divided between clients of many kinds."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from torch.nn.functional import affine_grid, avg_pool2d, grid_sample

from fl_lightning.data import IID, Dirichlet, Samples, Shards, Skew
from fl_lightning.data.samples import DataSplits


def pick(rng: Generator, *choices: object) -> Any:
    return choices[rng.integers(len(choices))]


def log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def site_sizes(rng: Generator, clients: int, typical: float, unlike: bool = False) -> np.ndarray:
    """Equal, unequal, or with one giant."""
    sizes = typical * rng.lognormal(
        0, rng.choice([0.7, 1.4] if unlike else [0, 0, 0.5, 1, 1.4]), clients
    )
    if clients <= 20 and rng.random() < 0.12:
        sizes[0] = 15 * typical
    return sizes.clip(12, 15 * typical).astype(int)


def table(
    rng: Generator, sizes: np.ndarray, classes: int, unlike: bool
) -> tuple[Samples, np.ndarray]:
    """One rule for the labels at sites whose features and classes may differ, and each row's site.

    With no classes it is a regression.
    """
    columns = int(log_uniform(rng, 6, 80))
    site = np.repeat(np.arange(len(sizes)), sizes)
    x = rng.normal(size=(len(site), columns))
    shifts = [0.3, 0.5, 0.8] if unlike else [0, 0, 0.25, 0.5, 0.9]
    x += rng.choice(shifts) * rng.normal(size=(len(sizes), columns))[site]
    if rng.random() < 0.5:
        x += x @ rng.normal(size=(columns, 3)) @ rng.normal(size=(3, columns)) / columns**0.5 / 2
    binary = rng.random(columns) < rng.choice([0, 0.5])
    x[:, binary] = x[:, binary] > rng.uniform(0, 1.5, binary.sum())
    x = (x - x.mean(0)) / (x.std(0) + 1e-6)
    hidden = x if rng.random() < 0.6 else np.tanh(x @ rng.normal(size=(columns, 16)) / columns**0.5)
    logits = hidden @ rng.normal(size=(hidden.shape[1], max(1, classes)))
    logits *= log_uniform(rng, 1, 4) / logits.std()
    inputs = torch.tensor(x, dtype=torch.float32)
    if not classes:
        y = torch.tensor(logits[:, 0] + rng.normal(size=len(x)), dtype=torch.float32)
        return Samples(inputs, (y - y.mean()) / y.std()), site
    logits -= rng.choice([0, 2, 4, 5] if unlike else [0, 0, 2, 4.5]) * np.linspace(0, 1, classes)
    logits += rng.choice([0, 0, 0.5, 1.2]) * rng.normal(size=(len(sizes), classes))[site]
    return Samples(inputs, torch.tensor((logits + rng.gumbel(size=logits.shape)).argmax(1))), site


def text(rng: Generator, count: int, classes: int, words: int) -> Samples:
    """Words by Zipf's law, some of which each class prefers."""
    labels = rng.integers(classes, size=count)
    odds = np.exp(rng.uniform(0.6, 1.2) * rng.normal(size=(classes, words))) / np.arange(
        words
    ).clip(5)
    odds[:, 0] = 0
    marks = (odds / odds.sum(1, keepdims=True)).cumsum(1)
    draws = rng.random((count, 24))
    tokens = [marks[label].searchsorted(row) for label, row in zip(labels, draws, strict=True)]
    return Samples(torch.tensor(np.array(tokens)).clamp_max(words - 1), torch.tensor(labels))


def pictures(rng: Generator, source: DataSplits, count: int, classes: int, side: int) -> Samples:
    """Fashion-MNIST's training images. Fewer classes come from merging, and more from turning."""
    chosen = source.train[torch.tensor(rng.choice(len(source.train), count, replace=False))]
    images = chosen.inputs.clone()
    labels = torch.tensor(rng.permutation(10))[chosen.labels]
    if classes > 10:
        variants = torch.tensor(rng.integers(-(-classes // 10), size=count))
        for variant in range(1, 5):
            own = images[variants == variant]
            images[variants == variant] = 255 - own if variant == 4 else own.rot90(variant, (2, 3))
        labels += 10 * variants
    rare = classes == 2 and rng.random() < 0.6
    labels = (labels == 0).long() if rare else labels % classes
    if rng.random() < 0.3:  # on a busy background, as in photographs
        blotches = torch.tensor(rng.integers(200, size=(count, 1, 4, 4)), dtype=torch.float32)
        background = torch.nn.functional.interpolate(blotches, 28, mode="bilinear")
        images = images.where(images > 20, background.byte())
    images = avg_pool2d(images.float(), 28 // side).byte()
    return DataSplits.of_images((images, labels), (images[:1], labels[:1]), ["class"]).train


def styled(rng: Generator, samples: Samples, owners: np.ndarray) -> Samples:
    """Each client turns, slants, shifts and shades its pictures in its own way, as writers do."""
    own = rng.normal(size=(owners.max() + 1, 7))[owners] + 0.6 * rng.normal(size=(len(owners), 7))
    style = torch.tensor(rng.uniform(0.04, 0.12) * own, dtype=torch.float32)
    maps = rng.uniform(1, 1.8) * torch.eye(2, 3) + style[:, :6].view(-1, 2, 3)
    images = samples.inputs / 255
    moved = grid_sample(images, affine_grid(maps, list(images.shape), False), align_corners=False)
    shaded = moved ** (3 * style[:, 6]).exp().view(-1, 1, 1, 1)
    return replace(samples, inputs=(255 * shaded).byte())


def as_columns(samples: Samples) -> Samples:
    """Each pixel with a scale of its own, so that one which is seldom lit has huge values."""
    columns = samples.inputs.flatten(1).float(), samples.labels
    return DataSplits.of_numbers(columns, columns, ["class"]).train


def deal(rng: Generator, labels: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Each sample's client, or −1 for one that a long tail of classes leaves out."""
    partitions = IID(), Skew(0.5), Skew(rng.uniform(0.3, 0.95)), Dirichlet(log_uniform(rng, 0.1, 2))
    owners = partitions[rng.integers(len(partitions))].owners(labels, len(sizes), rng)
    kept = rng.random(len(labels)) < (sizes / sizes.max())[owners] ** 0.7
    kept &= rng.random(len(labels)) < rng.choice([1, 1, 1, 0.05]) ** (labels / max(1, labels.max()))
    return np.where(kept, owners, -1)


def divide(rng: Generator, samples: Samples, owners: np.ndarray, classes: int) -> Shards:
    """The server's samples may be none, few, balanced, one site's, or badly labelled."""
    rows = rng.permutation(np.flatnonzero(owners >= 0))
    count = min(int(rng.choice([0, 0, 20, 40, 100, 100, 250, 500, 500, 500])), len(rows) // 4)
    kind = rng.choice(
        ["natural", "balanced", "one site", "mislabelled"], p=[0.82, 0.08, 0.06, 0.04]
    )
    labels = samples.labels.numpy()
    odds = np.ones(len(rows))
    if kind == "balanced" and classes:
        odds = 1 / np.bincount(labels[rows])[labels[rows]]
    elif kind == "one site":
        odds += 100 * (owners[rows] == owners[rows[0]])
    server = rng.choice(rows, count, replace=False, p=odds / odds.sum())
    holdout = samples[torch.tensor(server)]
    if kind == "mislabelled":
        holdout = replace(holdout, labels=holdout.labels[torch.tensor(rng.permutation(count))])
    rest = rows[~np.isin(rows, server)]
    own = (rest[owners[rest] == client] for client in range(owners.max() + 1))
    return Shards(samples, [torch.tensor(part) for part in own if len(part) > 1], holdout, classes)
