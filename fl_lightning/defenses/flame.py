"""FLAME: Nguyen et al., USENIX Security 2022."""

import torch
from torch import Tensor

from fl_lightning.core import geometry
from fl_lightning.core.errors import check_range
from fl_lightning.core.seeding import generator
from fl_lightning.defenses.base import Aggregate, Defense
from fl_lightning.defenses.server import Round


class FLAME(Defense):
    """The mean of the majority cluster of models, clipped to the median length S, plus noise.

    Args:
        noise: The noise's standard deviation, as a multiple of S.
    """

    def __init__(self, noise: float = 0.001) -> None:
        check_range("defense.noise", noise, 0)
        self.noise = noise

    def aggregate(self, updates: Tensor, round: Round) -> Aggregate:
        kept = _majority(1 - geometry.all_cosines(geometry.gram_of_models(updates, round.model)))
        lengths = geometry.norms(updates)
        typical = geometry.median(lengths)
        result = Aggregate.mean(updates, kept, geometry.clip_factors(lengths, typical))
        draw = generator(round.seed, "flame", device=updates.device)
        noise = torch.empty_like(result.update).normal_(generator=draw)
        result.update.add_(noise, alpha=self.noise * typical.item())
        return result


def _majority(distances: Tensor) -> Tensor:
    from sklearn.cluster import HDBSCAN  # slow to import

    if len(distances) < 3:
        return torch.ones(len(distances))
    clusters = HDBSCAN(
        min_cluster_size=len(distances) // 2 + 1,
        min_samples=1,
        metric="precomputed",
        allow_single_cluster=True,
        copy=True,
    )
    distances = ((distances + distances.T) / 2).clamp_min(0).fill_diagonal_(0)
    return torch.from_numpy(clusters.fit_predict(distances.cpu().numpy()) >= 0)
