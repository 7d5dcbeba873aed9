"""FedAvg: McMahan et al., AISTATS 2017."""

import torch
from torch import Tensor

from fl_lightning import geometry
from fl_lightning.defenses.base import Aggregate, Defense
from fl_lightning.server import Round


class FedAvg(Defense):
    """The mean, weighted by shard size. It defends against nothing but NaN and infinity."""

    def aggregate(self, updates: Tensor, round: Round) -> Aggregate:
        return Aggregate.mean(updates, torch.tensor(round.sizes))

    def aggregate_buffers(self, changes: Tensor, weights: Tensor) -> Tensor:
        return geometry.combine(geometry.shares(weights), changes)
