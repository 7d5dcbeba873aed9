"""Steps that prepare the updates for a rule."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor

from fl_lightning.core import geometry
from fl_lightning.core.errors import check_positive, check_range
from fl_lightning.core.seeding import generator
from fl_lightning.defenses.tolerance import Tolerant


class PreAggregator(ABC):
    def check(self, cohort: int) -> None:  # noqa: B027
        """Refuse settings that cannot work with this many updates."""

    def outputs(self, n: int) -> int:
        return n

    @abstractmethod
    def __call__(self, updates: Tensor, seed: int = 0) -> tuple[Tensor, Tensor | None]:
        """The new rows and, if they are mixtures, each one's shares `[outputs, n]` of the old."""


def _mix(members: Tensor, updates: Tensor) -> tuple[Tensor, Tensor]:
    mixing = geometry.shares(members.to(updates))
    return mixing @ updates, mixing


class NNM(Tolerant, PreAggregator):
    """Nearest-neighbour mixing (Allouah et al., AISTATS 2023): each update becomes the mean of
    its n − f nearest, itself included."""

    bound = "n > f"

    def max_f(self, n: int) -> int:
        return n - 1

    def __call__(self, updates: Tensor, seed: int = 0) -> tuple[Tensor, Tensor | None]:
        distances = geometry.squared_distances(geometry.gram(updates))
        return _mix(
            geometry.lowest(distances, len(updates) - self.effective_f(len(updates))), updates
        )


class Bucketing(PreAggregator):
    """The means of random groups (Karimireddy, He and Jaggi, ICLR 2022).

    Args:
        size: Updates in a group; the last may have fewer.
    """

    def __init__(self, size: int = 2) -> None:
        check_range("Bucketing's size", size, 1)
        self.size = size

    def outputs(self, n: int) -> int:
        return -(-n // self.size)

    def __call__(self, updates: Tensor, seed: int = 0) -> tuple[Tensor, Tensor | None]:
        bucket = torch.randperm(len(updates), generator=generator(seed, "buckets")) // self.size
        return _mix(bucket == torch.arange(self.outputs(len(updates)))[:, None], updates)


class ARC(Tolerant, PreAggregator):
    """Adaptive robust clipping (Allouah et al. 2024): clips the ⌊2f(n − f)/n⌋ longest updates to
    the length of the next."""

    bound = "n > 2f"

    def max_f(self, n: int) -> int:
        return (n - 1) // 2

    def __call__(self, updates: Tensor, seed: int = 0) -> tuple[Tensor, Tensor | None]:
        n = len(updates)
        f = self.effective_f(len(updates))
        lengths = geometry.norms(updates)
        limit = lengths.sort(descending=True).values[2 * f * (n - f) // n]
        return geometry.scaled(updates, geometry.clip_factors(lengths, limit)), None


class Clip(PreAggregator):
    """Shortens each update that is too long.

    Args:
        limit: The greatest length; by default the round's median.
    """

    def __init__(self, limit: float | None = None) -> None:
        check_positive("Clip's limit", limit)
        self.limit = limit

    def __call__(self, updates: Tensor, seed: int = 0) -> tuple[Tensor, Tensor | None]:
        return geometry.clip(updates, self.limit), None
