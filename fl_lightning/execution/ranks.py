"""Sharing a round's work between processes."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, distributed

Assignment = Callable[[Sequence[int], int], list[int]]


def in_turn(costs: Sequence[int], ranks: int) -> list[int]:
    return [item % ranks for item in range(len(costs))]


class Ranks:
    """Every rank runs the same round; the costly parts are divided and their results shared.

    `assign` maps the items' costs and the number of ranks to each item's rank.
    """

    def __init__(self, rank: int = 0, count: int = 1) -> None:
        self.rank = rank
        self.count = count
        self.assign: Assignment = in_turn

    def local_indices(self, costs: Sequence[int]) -> list[int]:
        """The items that this rank computes."""
        return [i for i, rank in enumerate(self.assign(costs, self.count)) if rank == self.rank]

    def all_reduce(self, rows: Tensor) -> Tensor:
        """Fill in the rows that other ranks computed, which are zero here. The sum is exact."""
        if self.count > 1:
            distributed.all_reduce(rows)
        return rows

    def broadcast(self, tensor: Tensor) -> Tensor:
        """Rank 0's copy, since GPUs need not round alike."""
        if self.count > 1:
            distributed.broadcast(tensor, src=0)
        return tensor

    def from_others(self, items: dict[int, Any]) -> dict[int, Any]:
        """The items that the other ranks pass."""
        every: list[Any] = [{}] * self.count
        if self.count > 1:
            distributed.all_gather_object(every, items)
        return {k: v for rank, own in enumerate(every) if rank != self.rank for k, v in own.items()}

    def any(self, flag: bool, device: torch.device) -> bool:
        return bool(self.all_reduce(torch.tensor([int(flag)], device=device)))
