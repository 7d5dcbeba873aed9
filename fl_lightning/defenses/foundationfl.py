"""FoundationFL: Fang et al., NDSS 2025."""

import torch
from torch import Tensor

from fl_lightning.core import geometry
from fl_lightning.core.errors import check_range
from fl_lightning.defenses.base import Defense
from fl_lightning.defenses.chain import Chain
from fl_lightning.defenses.preaggregators import PreAggregator


class _Copies(PreAggregator):
    def __init__(self, count: int | None) -> None:
        self.count = count

    def outputs(self, n: int) -> int:
        return n + (n // 2 if self.count is None else self.count)

    def __call__(self, updates: Tensor, seed: int = 0) -> tuple[Tensor, Tensor | None]:
        n = len(updates)
        distances = [geometry.norms(updates - extreme) for extreme in updates.aminmax(dim=0)]
        central = int(torch.minimum(*distances).argmax())
        rows = [*range(n), *[central] * (self.outputs(n) - n)]
        return updates[rows], torch.eye(n).to(updates)[rows]


class FoundationFL(Chain):
    """Adds copies of the update that is farthest from the cohort's extremes, before a rule.

    Args:
        copies: By default half the cohort.
        rule: By default `Median`.
    """

    def __init__(self, copies: int | None = None, rule: Defense | None = None) -> None:
        check_range("defense.copies", copies or 0, 0)
        super().__init__([_Copies(copies)], rule)
