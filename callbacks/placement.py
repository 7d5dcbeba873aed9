"""Which rank trains and inverts which client."""

from collections.abc import Sequence
from typing import Any

from lightning.pytorch import Callback, Trainer


def balanced(costs: Sequence[int], ranks: int) -> list[int]:
    """Hand out the costliest item first, each to the rank that has least so far."""
    loads = [0] * ranks
    owners = [0] * len(costs)
    for item in sorted(range(len(costs)), key=lambda item: -costs[item]):
        owners[item] = loads.index(min(loads))
        loads[owners[item]] += costs[item]
    return owners


class Placement(Callback):
    """Assigns clients to ranks, balanced by shard size."""

    def setup(self, trainer: Trainer, pl_module: Any, stage: str) -> None:
        pl_module.ranks.assign = balanced
