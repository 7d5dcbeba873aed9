"""AlignIns: Xu, Zhang and Hu, CVPR 2025."""

import torch
from torch import Tensor

from fl_lightning.core import geometry
from fl_lightning.core.errors import check_positive, check_range
from fl_lightning.defenses.base import Aggregate, Defense
from fl_lightning.defenses.server import Round


class AlignIns(Defense):
    """The clipped mean of the updates that are usual in two ways: their cosine with the model, and
    how well the signs of their largest coordinates agree with the cohort's.

    Args:
        radius: How many standard deviations from the median are usual.
        share: Of the coordinates, those that count as an update's largest.
    """

    def __init__(self, radius: float = 1.0, share: float = 0.3) -> None:
        check_positive("defense.radius", radius)
        check_range("defense.share", share, 0, 1)
        self.radius = radius
        self.share = share

    def aggregate(self, updates: Tensor, round: Round) -> Aggregate:
        majority = updates.sign().sum(0).sign()
        count = max(1, int(self.share * updates.shape[1]))
        largest = updates.abs().topk(count, sorted=False).indices
        agreement = (updates.gather(1, largest).sign() == majority[largest]).double().mean(1)
        direction = geometry.cosines(updates, round.model[: updates.shape[1]])
        scores = geometry.median_scores(torch.stack([direction, agreement], 1)).abs()
        kept = (scores < self.radius).all(1)
        lengths = geometry.norms(updates)
        factors = geometry.clip_factors(lengths, lengths[kept].median() if kept.any() else 0)
        return Aggregate.mean(updates, kept.cpu() * torch.tensor(round.sizes), factors)
