"""DeepSight: Rieger et al., NDSS 2022."""

import torch
from torch import Tensor

from fl_lightning.core import geometry
from fl_lightning.core.errors import UserError, check_range
from fl_lightning.core.layout import apply_update, last_linear
from fl_lightning.defenses.base import Aggregate, Defense
from fl_lightning.defenses.server import Round, Server

_NOISE_SETS = 3
_LEAST_THRESHOLD = 0.01
_MOST_SUSPECT = 1 / 3  # of a cluster that is kept
_LARGEST_LOG_RATIO = 50


def class_shares(energies: Tensor) -> tuple[Tensor, Tensor]:
    """Each class's share of the squared energy, and how many classes have a notable one."""
    shares = geometry.shares(energies.double().square())
    threshold = max(_LEAST_THRESHOLD, 1 / shares.shape[1]) * shares.amax(1, keepdim=True)
    return shares, (shares > threshold).sum(1)


def _together(distances: Tensor) -> Tensor:
    """Which pairs HDBSCAN puts into one cluster."""
    from sklearn.cluster import HDBSCAN  # slow to import

    alone = torch.eye(len(distances), dtype=torch.bool)
    if len(distances) < 3:
        return alone
    finder = HDBSCAN(2, 1, metric="precomputed", allow_single_cluster=True, copy=True)
    distances = ((distances + distances.T) / 2).clamp_min(0).fill_diagonal_(0)
    labels = torch.from_numpy(finder.fit_predict(distances.cpu().double().numpy()))
    return alone | (labels == labels[:, None]) & (labels >= 0)


def _apart(rows: Tensor) -> Tensor:
    return 1 - _together(torch.cdist(rows, rows)).double()


class DeepSight(Defense):
    """Clusters the models by their last layer and their answers on noise, drops clusters in which
    a third train on few classes, and averages the rest, clipped.

    Args:
        samples: In each of three sets of noise; the source has 20,000.
    """

    def __init__(self, samples: int = 256) -> None:
        check_range("defense.samples", samples, 1)
        self.samples = samples

    def setup(self, server: Server) -> None:
        super().setup(server)
        server.executor.task.require_classes(self)
        self.layer = f"{last_linear(server.executor.network)}.".lstrip(".")
        if f"{self.layer}weight" not in server.executor.layout.spans:
            raise UserError("DeepSight needs a network whose last linear layer is trained")

    def _ratios(self, updates: Tensor, round: Round, draw: int) -> Tensor:
        """Each model's probabilities on noise, as mean multiples of the global model's."""
        noise = self.server.noise(self.samples, round.seed, "deepsight", draw)
        models = [round.model, *(apply_update(round.model, update) for update in updates)]
        logs = torch.stack([self.server.executor.predict(m, noise) for m in models]).log_softmax(2)
        differences = (logs[1:] - logs[0]).nan_to_num(0).clamp_max(_LARGEST_LOG_RATIO)
        return differences.double().exp().mean(1)

    def aggregate(self, updates: Tensor, round: Round) -> Aggregate:
        tensors = self.server.executor.layout.views(updates)
        weight = tensors[f"{self.layer}weight"].double()
        bias = tensors.get(f"{self.layer}bias", weight.sum(2)).double()
        shares, counts = class_shares(weight.abs().sum(2) + bias.abs())
        suspect = (counts <= geometry.median(counts.double()) / 2).cpu()
        by_ratios = sum(_apart(self._ratios(updates, round, i)) for i in range(_NOISE_SETS))
        by_bias = 1 - _together(1 - geometry.all_cosines(bias @ bias.T)).double()
        clusters = _together(_apart(shares) + by_ratios / _NOISE_SETS + by_bias)
        kept = (clusters & suspect).sum(1) / clusters.sum(1) < _MOST_SUSPECT
        return Aggregate.mean(updates, kept, geometry.clip_factors(geometry.norms(updates), None))
