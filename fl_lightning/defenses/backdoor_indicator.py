"""BackdoorIndicator: Li and Dai, USENIX Security 2024."""

from dataclasses import replace

import torch
from torch import Tensor

from fl_lightning.core.errors import check_positive, check_range
from fl_lightning.core.layout import apply_update
from fl_lightning.core.seeding import generator
from fl_lightning.defenses.base import Aggregate, Defense
from fl_lightning.defenses.server import Round, Server
from fl_lightning.execution.local_model import LocalModel

_BATCH = 64
_MOMENTUM = 0.9
_PLANTED = 0.99  # the accuracy at which planting stops


class BackdoorIndicator(Defense):
    """Plants a task of random labels on noise in each model that it sends, and excludes the clients
    who bring one of its labels back. Honest training forgets it; a backdoor's keeps it alive.

    Args:
        start: Rounds before the first planting.
        samples: Of the planted task.
        steps: The most steps of planting in a round.
        lr: Their learning rate.
        penalty: On the distance that planting moves the model.
        threshold: The accuracy on one label from which a client is excluded.
    """

    stateful = ("buffers",)

    def __init__(
        self,
        start: int = 20,
        samples: int = 800,
        steps: int = 2400,
        lr: float = 0.005,
        penalty: float = 0.2,
        threshold: float = 0.95,
    ) -> None:
        check_range("defense.start", start, 0)
        check_range("defense.samples", samples, 2)
        check_range("defense.steps", steps, 1)
        check_positive("defense.lr", lr)
        check_range("defense.penalty", penalty, 0)
        check_range("defense.threshold", threshold, 0, 1)
        self.start = start
        self.samples = samples
        self.steps = steps
        self.lr = lr
        self.penalty = penalty
        self.threshold = threshold
        self.buffers: Tensor | None = None  # as the last planting left them

    def setup(self, server: Server) -> None:
        super().setup(server)
        server.executor.task.require_classes(self)
        self.task = server.noise(self.samples, server.seed, "indicator")

    def accuracies(self, model: Tensor) -> Tensor:
        """On the planted samples of each label."""
        labels = self.task.labels
        right = self.server.executor.predict(model, self.task).argmax(1) == labels
        return torch.stack([right[labels == label].float().mean() for label in labels.unique()])

    def aggregate(self, updates: Tensor, round: Round) -> Aggregate:
        size = updates.shape[1]
        remembered = updates.new_zeros(len(updates))
        if self.buffers is not None:
            theta = torch.cat([round.model[:size], self.buffers.to(updates)])
            remembered = torch.stack(
                [self.accuracies(apply_update(theta, u)).max() for u in updates]
            )
        result = Aggregate.mean(updates, remembered < self.threshold)
        if round.index >= self.start:
            result.update.add_(self._plant(apply_update(round.model, result.update), round.seed))
        return replace(result, cues={"indicator": remembered})

    def _plant(self, theta: Tensor, seed: int) -> Tensor:
        model = LocalModel(self.server.executor, theta)
        model.network.train()
        optimizer = torch.optim.SGD(model.parameters, self.lr, _MOMENTUM)
        draw = generator(seed, "planting")
        epoch = max(1, self.samples // _BATCH)
        for start in range(0, self.steps, epoch):
            model.train(
                self.task.draw(min(epoch, self.steps - start), _BATCH, draw),
                optimizer,
                lambda batch: model.loss(batch) + self.penalty * model.update().norm(),
            )
            if self.accuracies(model.flat()).mean() >= _PLANTED:
                break
        self.buffers = model.flat()[model.layout.trainable :].clone()
        return model.update().detach().nan_to_num(0, 0, 0)
