"""Multi-Metrics: Huang et al., ICCV 2023, as its authors' code has it."""

import torch
from torch import Tensor

from fl_lightning.core import geometry
from fl_lightning.core.errors import check_range
from fl_lightning.defenses.base import Aggregate, Defense
from fl_lightning.defenses.server import Round


def divergences(updates: Tensor, theta: Tensor) -> Tensor:
    """`[n, 3]`: each model's summed distances from the others, by angle, L1 and length."""
    products = geometry.gram_of_models(updates, theta)
    lengths = products.diagonal().sqrt()
    manhattan = torch.zeros_like(products)
    for block in geometry.blocks(updates):
        manhattan += torch.cdist(block.double(), block.double(), 1)
    angles = (1 - geometry.all_cosines(products)).square()
    return torch.stack([angles, manhattan, (lengths - lengths[:, None]).abs()], 2).sum(1)


def whitened_scores(rows: Tensor) -> Tensor:
    """xᵀC⁻¹x for each row x, where C is the rows' covariance."""
    rows = geometry.ratio(rows, rows.std(0, correction=0))
    covariance = rows.T.cov(correction=int(len(rows) > 1))
    return (rows @ torch.linalg.pinv(covariance, hermitian=True) * rows).sum(1)


class MultiMetrics(Defense):
    """The mean of the updates whose models are closest to the others, by three whitened distances.

    Args:
        share: Of the cohort, those who are kept.
    """

    def __init__(self, share: float = 0.3) -> None:
        check_range("defense.share", share, 0, 1)
        self.share = share

    def aggregate(self, updates: Tensor, round: Round) -> Aggregate:
        scores = whitened_scores(divergences(updates, round.model))
        kept = geometry.lowest(scores, max(1, int(self.share * len(updates))))
        return Aggregate.mean(updates, kept.cpu() * torch.tensor(round.sizes))
