"""MARS: Wan et al., NeurIPS 2025."""

from itertools import pairwise

import torch
from torch import Tensor
from torch.nn.modules.conv import _ConvNd

from fl_lightning.core.errors import UserError, check_range
from fl_lightning.core.layout import apply_update
from fl_lightning.defenses.base import Aggregate, Defense
from fl_lightning.defenses.server import Round, Server


def wasserstein(energies: Tensor) -> Tensor:
    """Between every two rows, taken as sets of numbers."""
    ordered = energies.sort(1).values
    return torch.cdist(ordered, ordered, 1) / energies.shape[1]


def calmer_group(energies: Tensor, threshold: float) -> Tensor:
    """The one of two clusters that has less energy, or everybody if they are close."""
    from sklearn.cluster import KMeans  # slow to import

    everybody = torch.ones(len(energies), dtype=torch.bool)
    distances = wasserstein(energies)
    if distances.max() <= threshold:
        return everybody
    farthest = list(divmod(int(distances.argmax()), len(distances)))
    second = KMeans(2, init=distances[farthest].numpy()).fit_predict(distances.numpy()) == 1
    groups = torch.from_numpy(~second), torch.from_numpy(second)
    centres = torch.stack([energies[group].mean(0) for group in groups])
    if wasserstein(centres)[0, 1] <= threshold:
        return everybody
    return groups[int(centres.sum(1).argmin())]


class MARS(Defense):
    """Splits the models in two by their most sensitive channels, and keeps the calmer group.

    A network without convolutions is judged by its linear layers.

    Args:
        threshold: The distance between the groups up to which all are kept. It has the unit of the
            weights, so it needs tuning for each network.
        share: Of each layer's channels, those that count as its most sensitive.
    """

    def __init__(self, threshold: float = 0.03, share: float = 0.05) -> None:
        check_range("defense.threshold", threshold, 0)
        check_range("defense.share", share, 0, 1)
        self.threshold = threshold
        self.share = share

    def setup(self, server: Server) -> None:
        super().setup(server)
        spans = server.executor.layout.spans
        modules = server.executor.network.named_modules()
        layers = [
            (f"{n}.".lstrip("."), m) for n, m in modules if f"{n}.weight".lstrip(".") in spans
        ]
        kind = _ConvNd if any(isinstance(m, _ConvNd) for _, m in layers) else torch.nn.Linear
        # Each layer's name, and that of the batch norm after it if there is one.
        self.layers = {
            name: following if f"{following}running_var" in spans else None
            for (name, module), (following, _) in pairwise([*layers, ("none.", None)])
            if isinstance(module, kind)
        }
        if not self.layers:
            raise UserError("MARS needs a network with a convolution or a linear layer")

    def energies(self, model: Tensor) -> Tensor:
        """The Lipschitz constants of each layer's most sensitive channels."""
        tensors = self.server.executor.layout.views(model.double())
        found = []
        for name, norm in self.layers.items():
            weight = tensors[f"{name}weight"]
            constants = torch.linalg.matrix_norm(weight.reshape(*weight.shape[:2], -1), 2)
            if norm and len(gain := tensors[f"{norm}weight"]) == len(constants):
                constants *= gain.abs() / (tensors[f"{norm}running_var"] + 1e-5).sqrt()
            found.append(constants.topk(max(1, int(self.share * len(constants)))).values)
        return torch.cat(found).cpu()

    def aggregate(self, updates: Tensor, round: Round) -> Aggregate:
        energies = torch.stack([self.energies(apply_update(round.model, u)) for u in updates])
        return Aggregate.mean(updates, calmer_group(energies, self.threshold))
