"""LASA: Xu, Zhang and Hu, WACV 2025."""

import torch
from torch import Tensor

from fl_lightning.core import geometry
from fl_lightning.core.errors import check_fraction, check_positive
from fl_lightning.defenses.base import Aggregate, Defense
from fl_lightning.defenses.server import Round


def usual_rows(part: Tensor, radius: float) -> Tensor:
    """Who is usual in one tensor, by its length and its share of positive entries; else all."""
    nonzero = (part != 0).sum(1)
    positive = torch.where(nonzero > 0, (part > 0).sum(1) / nonzero, 0.5)
    scores = geometry.median_scores(torch.stack([geometry.norms(part), positive], 1))
    kept = (scores.abs() < radius).all(1)
    return kept | ~kept.any()


class LASA(Defense):
    """Clips and sparsifies the updates, and averages each tensor over those who are usual in it.

    A client's weight is its mean share over all parameters.

    Args:
        radius: How many standard deviations from the median are usual.
        sparsity: The share of each update's weights that are zeroed, the smallest first.
    """

    def __init__(self, radius: float = 1.0, sparsity: float = 0.3) -> None:
        check_positive("defense.radius", radius)
        check_fraction("defense.sparsity", sparsity)
        self.radius = radius
        self.sparsity = sparsity

    def aggregate(self, updates: Tensor, round: Round) -> Aggregate:
        layout = self.server.executor.layout
        tensors = layout.views(geometry.clip(updates, None)).values()
        parts = [tensor.view(len(updates), -1) for tensor in tensors]
        matrices = [part for part, t in zip(parts, tensors, strict=True) if t.dim() > 2]
        if count := int(self.sparsity * sum(part.shape[1] for part in matrices)):
            cut = torch.cat(matrices, 1).abs_().kthvalue(count, keepdim=True).values
            for part in matrices:
                part.mul_(part.abs() > cut)
        means = [Aggregate.mean(part, usual_rows(part, self.radius)) for part in parts]
        weights = torch.stack([len(m.update) * m.weights for m in means if m.weights is not None])
        return Aggregate(torch.cat([m.update for m in means]), geometry.shares(weights.sum(0)))
