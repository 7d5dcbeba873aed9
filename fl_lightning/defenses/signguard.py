"""SignGuard: Xu et al., ICDCS 2022."""

import numpy as np
import torch
from torch import Tensor

from fl_lightning.core import geometry
from fl_lightning.core.errors import check_range
from fl_lightning.core.seeding import generator
from fl_lightning.defenses.base import Aggregate, Defense
from fl_lightning.defenses.server import Round


class SignGuard(Defense):
    """Keeps updates of 0.1 to 3 times the median length that are in the largest cluster by signs.

    They are clipped to the median length and averaged.

    Args:
        share: Of the coordinates, in one random block, whose signs are counted.
    """

    def __init__(self, share: float = 0.1) -> None:
        check_range("defense.share", share, 0, 1)
        self.share = share

    def aggregate(self, updates: Tensor, round: Round) -> Aggregate:
        lengths = geometry.norms(updates)
        d = updates.shape[1]
        typical = geometry.median(lengths)
        size = max(1, int(self.share * d))
        start = int(torch.randint(d - size + 1, (), generator=generator(round.seed, "signguard")))
        signs = updates[:, start : start + size].sign()
        net = signs.sum(1)
        nonzero = signs.abs_().sum(1)
        counts = torch.stack([nonzero + net, 2 * (size - nonzero), nonzero - net], 1).double()
        features = counts / (counts.amax(0) + 2e-8 * size)
        alike = _largest_cluster(features.cpu().numpy()).to(updates.device)
        kept = alike & (lengths > 0.1 * typical) & (lengths < 3 * typical)
        return Aggregate.mean(updates, kept, geometry.clip_factors(lengths, typical))


def _largest_cluster(points: np.ndarray) -> Tensor:
    from sklearn.cluster import MeanShift, estimate_bandwidth  # slow to import

    bandwidth = estimate_bandwidth(points, quantile=0.5)
    if bandwidth < 1e-7:
        return torch.ones(len(points), dtype=torch.bool)
    labels = MeanShift(bandwidth=bandwidth, cluster_all=False).fit_predict(points)
    return torch.from_numpy(labels == np.bincount(labels[labels >= 0], minlength=1).argmax())
