"""FedAvg: McMahan et al., AISTATS 2017."""

from dataclasses import replace

import torch
from torch import Tensor

from fl_lightning.core import geometry
from fl_lightning.defenses.base import Aggregate, Defense
from fl_lightning.defenses.server import Round


class FedAvg(Defense):
    """The mean, weighted by shard size. It defends against nothing but NaN and infinity."""

    def _without_non_finite(self, updates: Tensor, round: Round) -> Aggregate:
        """A finite mean shows that every weighted row is finite, which spares a pass over them."""
        everyone = updates.new_ones(len(updates), dtype=torch.bool)
        result = self.aggregate_some(updates, round, everyone)
        if (
            result.weights is not None
            and result.weights.all()
            and geometry.finite(result.update[None])
        ):
            return replace(result, dropped=~everyone)
        return super()._without_non_finite(updates, round)

    def aggregate(self, updates: Tensor, round: Round) -> Aggregate:
        return Aggregate.mean(updates, torch.tensor(round.sizes))

    def aggregate_buffers(self, changes: Tensor, weights: Tensor) -> Tensor:
        return geometry.combine(geometry.shares(weights), changes)
