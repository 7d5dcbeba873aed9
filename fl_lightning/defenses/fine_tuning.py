"""Fine-tuning after a rule: Fenaux et al. 2025, with the schedule of Sha et al. 2022."""

from dataclasses import replace

import torch
from torch import Tensor

from fl_lightning.core.errors import check_positive, check_range
from fl_lightning.core.layout import apply_update
from fl_lightning.core.seeding import generator
from fl_lightning.defenses.base import Aggregate, Defense
from fl_lightning.defenses.krum import MultiKrum
from fl_lightning.defenses.server import Round, Server
from fl_lightning.execution.local_model import LocalModel

_BATCH = 64
_MOMENTUM = 0.9
_GRADIENT_LIMIT = 1.0
_BASE_LR = 3e-4
_SECOND_PEAK = 1e-3
_TRIANGLES = 4


class FineTuning(Defense):
    """Any rule, after which the server now and then trains the model on its own data.

    The learning rate runs up and down in triangles, high in the first half and low in the second.

    Args:
        rule: By default `MultiKrum`.
        every: Rounds from one fine-tuning to the next. The source does it once, after the last.
        epochs: Over the holdout.
        lr: The peak of the first half.
    """

    stateful = ("rule",)

    def __init__(
        self, rule: Defense | None = None, every: int = 10, epochs: int = 6, lr: float = 0.1
    ) -> None:
        check_range("defense.every", every, 1)
        check_range("defense.epochs", epochs, 0)
        check_positive("defense.lr", lr)
        self.rule = rule or MultiKrum()
        self.every = every
        self.epochs = epochs
        self.lr = lr
        self.clairvoyant = self.rule.clairvoyant
        self.follows_clients = self.rule.follows_clients

    def setup(self, server: Server) -> None:
        super().setup(server)
        server.require_holdout(self)
        self.rule.setup(server)

    def check(self, cohort: int) -> None:
        self.rule.check(cohort)

    def rate(self, progress: float) -> float:
        peak = self.lr if progress < 0.5 else min(self.lr, _SECOND_PEAK)
        height = 1 - abs(2 * (_TRIANGLES * progress % 1) - 1)
        return _BASE_LR + (peak - _BASE_LR) * height

    def aggregate(self, updates: Tensor, round: Round) -> Aggregate:
        result = self.rule.aggregate(updates, round)
        holdout = self.server.holdout
        steps = self.epochs * max(1, len(holdout) // _BATCH)
        if (round.index + 1) % self.every or not steps:
            return result
        model = LocalModel(self.server.executor, apply_update(round.model, result.update))
        optimizer = torch.optim.SGD(model.parameters, 1, _MOMENTUM)
        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda i: self.rate(i / steps))
        batches = holdout.draw(steps, _BATCH, generator(round.seed, "fine-tuning"))
        model.train(batches, optimizer, after_step=lambda _: schedule.step(), clip=_GRADIENT_LIMIT)
        return replace(result, update=result.update + model.update().detach())

    def aggregate_buffers(self, changes: Tensor, weights: Tensor) -> Tensor:
        return self.rule.aggregate_buffers(changes, weights)
