"""3DFed: Li et al., IEEE S&P 2023."""

from typing import Any

import torch
from torch import Tensor

from fl_lightning.attacks.backdoor.training.projected import PGD, Attempt
from fl_lightning.attacks.base import Knowledge
from fl_lightning.core import geometry
from fl_lightning.core.errors import check_fraction
from fl_lightning.core.layout import last_linear
from fl_lightning.execution import Job

_MOST_STRETCH = 5
_MASKED_ROWS = 8
_MASK_SIZES = (0.1, 1.0)  # in lengths of the last layer's update
_MASK_JITTER = 0.1
_INDICATOR = 0.05  # of the update's length
_REJECTED = 0.2  # of the reading that an equal share would give
_DECOY = 3.0  # its noise, in honest lengths


class ThreeDFed(PGD):
    """Constrained training, masks that cancel in pairs, and indicators of who was accepted.

    Each attacker puts a large value at a coordinate that training hardly moves, and reads its
    weight off the next model. The masks' size follows the sizes that were accepted. If nobody was,
    one of three or more attackers becomes a decoy.

    Args:
        penalty: The weight of the update's length in the loss.
    """

    stateful = ("sent", "readings", "mask_size", "decoy")

    def __init__(self, penalty: float = 0.1, **projection: Any) -> None:
        super().__init__(**projection)
        check_fraction("attack.training.penalty", penalty)
        self.penalty = penalty
        self.sent: dict[str, Tensor] = {}
        self.readings: list[float] = []
        self.mask_size = sum(_MASK_SIZES) / 2
        self.decoy = False

    def train(self, attempt: Attempt) -> None:
        model = attempt.model
        attempt.descend(lambda batch: model.loss(batch).lerp(model.update().norm(), self.penalty))

    def observe(self, theta: Tensor, index: int) -> None:
        if not self.sent:
            return
        sent = self.sent
        self.sent = {}
        readings = geometry.ratio(theta.cpu()[sent["places"]] - sent["before"], sent["values"])
        self.readings = readings.tolist()
        least = _REJECTED / self.goal.context.cohort
        if readings.max() > 1 or readings.min() < -least:  # the server adds noise
            return
        accepted = readings > least
        self.decoy = not accepted.any()
        retry = torch.empty(()).uniform_(*_MASK_SIZES)
        self.mask_size = (sent["sizes"][accepted].mean() if accepted.any() else retry).item()

    def masks(self, updates: Tensor, sizes: Tensor) -> Tensor:
        """Noise in rows of the last layer other than the target's. Each pair's sums to 0."""
        layout = self.goal.executor.layout
        name = f"{last_linear(self.goal.executor.network)}.weight".lstrip(".")
        masks = torch.zeros_like(updates)
        if name not in layout.spans:
            return masks
        layers = layout.views(masks)[name]
        length = layout.views(updates)[name].flatten(1).norm(dim=1).mean()
        for first in range(0, len(updates) - 1, 2):
            rows = [r for r in torch.randperm(layers.shape[1]).tolist() if r != self.goal.target]
            rows = rows[:_MASKED_ROWS]
            noise = torch.randn(len(rows), layers.shape[2]).to(masks)
            layers[first, rows] = sizes[first].item() * length * noise / noise.norm()
            layers[first + 1] = -layers[first]
        return masks

    def __call__(self, known: Knowledge, jobs: list[Job], scale: float) -> Tensor:
        updates = super().__call__(known, jobs, scale)
        stretch = geometry.ratio(geometry.norms(known.own) / scale, geometry.norms(updates))
        updates = geometry.scaled(updates, stretch.clamp(1, _MOST_STRETCH))
        sizes = (self.mask_size + _MASK_JITTER * torch.randn(known.m)).clamp(*_MASK_SIZES)
        sizes = sizes[::2].repeat_interleave(2)[: known.m]
        decoys = int(self.decoy and known.m >= 3)
        updates[: known.m - decoys] += self.masks(updates[: known.m - decoys], sizes)
        if decoys:
            noise = geometry.unit(torch.randn_like(updates[-1]))
            updates[-1] = known.own[-1] + _DECOY * known.own[-1].norm() * noise
        places = (known.own.abs() + updates.abs()).sum(0).topk(known.m, largest=False).indices
        values = _INDICATOR * updates.norm(dim=1)
        updates.scatter_(1, places[:, None], values[:, None])
        sent = {"places": places, "before": known.theta[places], "values": scale * values}
        self.sent = {name: tensor.cpu() for name, tensor in sent.items()} | {"sizes": sizes}
        return updates
