"""Ways to deal the training samples out to the clients."""

from abc import ABC, abstractmethod

import numpy as np
from numpy.typing import NDArray

from fl_lightning.errors import positive, within

Indices = NDArray[np.int64]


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
        return np.split(owners.argsort(kind="stable"), sizes.cumsum()[:-1])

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
        within("data.partition.q", q, 0, 1)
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
        positive("data.partition.alpha", alpha)
        self.alpha = alpha

    def owners(self, labels: Indices, clients: int, rng: np.random.Generator) -> Indices:
        return _deal(labels, rng.dirichlet([self.alpha] * clients, int(labels.max()) + 1), rng)


def _deal(labels: Indices, weights: NDArray[np.float64], rng: np.random.Generator) -> Indices:
    """Share out each class in proportion to its row of `weights`, to the nearest sample."""
    owners = np.empty_like(labels)
    for label, row in enumerate(weights):
        members = rng.permutation(np.flatnonzero(labels == label))
        marks = (np.arange(len(members)) + rng.random()) / max(1, len(members))
        owners[members] = np.searchsorted(row.cumsum()[:-1] / row.sum(), marks, side="right")
    return owners
