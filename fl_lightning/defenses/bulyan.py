"""Bulyan: El Mhamdi, Guerraoui and Rouault, ICML 2018."""

import torch
from torch import Tensor

from fl_lightning.core import geometry
from fl_lightning.defenses.base import Aggregate, Defense
from fl_lightning.defenses.krum import krum_scores
from fl_lightning.defenses.server import Round
from fl_lightning.defenses.tolerance import Tolerant


class Bulyan(Tolerant, Defense):
    """Krum picks n − 2f updates in turn; per coordinate, the n − 4f nearest their median count."""

    bound = "n ≥ 4f + 3"

    def max_f(self, n: int) -> int:
        return (n - 3) // 4

    def aggregate(self, updates: Tensor, round: Round) -> Aggregate:
        f = self.effective_f(len(updates))
        products = geometry.gram(updates).cpu()
        pool = list(range(len(updates)))
        chosen = []
        while len(pool) > 2 * f:
            chosen.append(pool.pop(int(krum_scores(products[pool][:, pool], f).argmin())))
        parts = [_near_median(block[chosen], 2 * f) for block in geometry.blocks(updates)]
        weights = updates.new_zeros(len(updates))
        weights[chosen] = 1 / len(chosen)
        return Aggregate(torch.cat(parts), weights)


def _near_median(rows: Tensor, spare: int) -> Tensor:
    """Each column's mean without the `spare` values that are farthest from its median."""
    ordered = geometry.sort(rows)
    kept = len(rows) - spare
    median = ordered[(len(rows) - 1) // 2] / 2 + ordered[len(rows) // 2] / 2
    # The nearest values are neighbours in the order: slide a window up while that brings it closer.
    start = (median - ordered[:spare] > ordered[kept:] - median).sum(0)
    window = ordered.gather(0, start + torch.arange(kept, device=rows.device)[:, None])
    return window.div_(kept).sum(0)
