"""MASA: Xu, Zhang and Hu, WACV 2025."""

from dataclasses import replace

import torch
from torch import Tensor

from fl_lightning.core import geometry
from fl_lightning.core.errors import check_positive, check_range
from fl_lightning.core.layout import apply_update
from fl_lightning.core.seeding import generator
from fl_lightning.defenses.base import Aggregate, Defense
from fl_lightning.defenses.server import Round, Server
from fl_lightning.execution.local_model import LocalModel

_BATCH = 64
_MOMENTUM = 0.9
_GRADIENT_LIMIT = 20
_OVERFLOW = 1e30  # stands in for a loss that is not finite


class MASA(Defense):
    """Trains the task out of each client's model, and excludes those whose loss runs away fastest.

    Args:
        radius: Standard deviations above the median from which a client is excluded.
        fusion: The share of its own update in the model that is tested; the rest is the clipped
            mean's.
        epochs: Of gradient ascent on the holdout.
        lr: Its learning rate.
    """

    def __init__(
        self, radius: float = 1.0, fusion: float = 0.7, epochs: int = 5, lr: float = 0.001
    ) -> None:
        check_positive("defense.radius", radius)
        check_range("defense.fusion", fusion, 0, 1)
        check_range("defense.epochs", epochs, 1)
        check_positive("defense.lr", lr)
        self.radius = radius
        self.fusion = fusion
        self.epochs = epochs
        self.lr = lr

    def setup(self, server: Server) -> None:
        super().setup(server)
        server.require_holdout(self)

    def unlearning_loss(self, theta: Tensor, seed: int) -> Tensor:
        holdout = self.server.holdout
        steps = self.epochs * max(1, len(holdout) // _BATCH)
        model = LocalModel(self.server.executor, theta)
        ascent = torch.optim.SGD(model.parameters, self.lr, _MOMENTUM, maximize=True)
        batches = holdout.draw(steps, _BATCH, generator(seed, "masa"))
        losses = model.train(batches, ascent, clip=_GRADIENT_LIMIT) or [theta.new_zeros(())]
        return self.epochs * torch.stack(losses).mean()

    def aggregate(self, updates: Tensor, round: Round) -> Aggregate:
        mean = (1 - self.fusion) * geometry.clip(updates, None).mean(0)
        models = (apply_update(round.model, self.fusion * update + mean) for update in updates)
        losses = torch.stack([self.unlearning_loss(model, round.seed) for model in models]).cpu()
        losses = losses.nan_to_num(_OVERFLOW).clamp_max(_OVERFLOW)
        kept = geometry.median_scores(losses) < self.radius
        result = Aggregate.mean(updates, kept * torch.tensor(round.sizes))
        return replace(result, cues={"unlearning_loss": losses})
