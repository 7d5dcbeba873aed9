"""Ways to deal the training samples out to the clients."""

from abc import ABC, abstractmethod

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fl_lightning.core.errors import check_positive, check_range

Indices = NDArray[np.int64]


def by_owner(owners: Indices) -> list[Indices]:
    """The samples of client 0, client 1 and so on."""
    return np.split(owners.argsort(kind="stable"), np.bincount(owners).cumsum()[:-1])


def rank_in_group(groups: Tensor, generator: torch.Generator) -> Tensor:
    """Each sample's place in a random order of its group."""
    shuffled = torch.randperm(len(groups), generator=generator)
    ordered, position = groups[shuffled].sort(stable=True)
    places = torch.arange(len(groups)) - torch.searchsorted(ordered, ordered)
    return torch.empty_like(places).index_copy(0, shuffled[position], places)


class Partition(ABC):
    def __call__(self, labels: Indices, clients: int, seed: int) -> list[Indices]:
        """Each client's samples: disjoint, covering all of them, and none empty."""
        rng = np.random.default_rng(seed)
        owners = self.owners(labels, clients, rng)
        sizes = np.bincount(owners, minlength=clients)
        for empty in np.flatnonzero(sizes == 0):
            donor = sizes.argmax()
            owners[(owners == donor).argmax()] = empty
            sizes[[donor, empty]] += (-1, 1)
        return by_owner(owners)

    @abstractmethod
    def owners(self, labels: Indices, clients: int, rng: np.random.Generator) -> Indices:
        """The client that each sample goes to."""


class IID(Partition):
    """Equal shards, drawn at random."""

    def owners(self, labels: Indices, clients: int, rng: np.random.Generator) -> Indices:
        return rng.permutation(len(labels)) % clients


class Skew(Partition):
    """Each class has a home group of clients (Fang et al. 2020).

    Args:
        q: The share of a class that goes to its home group; 1/classes is i.i.d.
    """

    def __init__(self, q: float = 0.5) -> None:
        check_range("data.partition.q", q, 0, 1)
        self.q = q

    def owners(self, labels: Indices, clients: int, rng: np.random.Generator) -> Indices:
        classes = int(labels.max()) + 1
        groups = min(classes, clients)
        home = np.arange(classes)[:, None] % groups == rng.permutation(clients) % groups
        # Weighing clients, not groups, keeps shards even where the groups differ in size.
        weights = np.where(home, self.q, (1 - self.q) / max(1, classes - 1))
        return _deal(labels, weights + 1e-12, rng)


class Dirichlet(Partition):
    """Each class is shared out in proportions drawn from a Dirichlet distribution.

    Args:
        alpha: The concentration; smaller is more uneven.
    """

    def __init__(self, alpha: float = 0.5) -> None:
        check_positive("data.partition.alpha", alpha)
        self.alpha = alpha

    def owners(self, labels: Indices, clients: int, rng: np.random.Generator) -> Indices:
        return _deal(labels, rng.dirichlet([self.alpha] * clients, int(labels.max()) + 1), rng)


class Similarity(Partition):
    """Part of the data is dealt out at random, and the rest sorted by label (Karimireddy et al.
    2020).

    Args:
        gamma: The share that is dealt out at random.
        holders: The first clients, who share the data; by default all. The others get one sample.
    """

    def __init__(self, gamma: float = 0.33, holders: int | None = None) -> None:
        check_range("data.partition.gamma", gamma, 0, 1)
        check_range("data.partition.holders", 1 if holders is None else holders, 1)
        self.gamma = gamma
        self.holders = holders

    def owners(self, labels: Indices, clients: int, rng: np.random.Generator) -> Indices:
        holders = min(clients, self.holders or clients)
        shared, rest = np.split(rng.permutation(len(labels)), [round(self.gamma * len(labels))])
        owners = np.empty_like(labels)
        for part in (shared, rest[labels[rest].argsort(kind="stable")]):
            owners[part] = np.arange(len(part)) * holders // max(1, len(part))
        return owners


def _deal(labels: Indices, weights: NDArray[np.float64], rng: np.random.Generator) -> Indices:
    """Share out each class in proportion to its row of `weights`, to the nearest sample."""
    owners = np.empty_like(labels)
    for label, row in enumerate(weights):
        members = rng.permutation(np.flatnonzero(labels == label))
        marks = (np.arange(len(members)) + rng.random()) / max(1, len(members))
        owners[members] = np.searchsorted(row.cumsum()[:-1] / row.sum(), marks, side="right")
    return owners
