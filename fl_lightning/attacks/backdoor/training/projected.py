"""Training that stays within an honest length."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize

from fl_lightning.attacks.backdoor.parts import Training
from fl_lightning.attacks.base import Knowledge
from fl_lightning.core import geometry
from fl_lightning.core.errors import check_fraction, check_positive, check_range
from fl_lightning.core.layout import last_linear
from fl_lightning.data import Batch
from fl_lightning.execution import Job
from fl_lightning.execution.local_model import LocalModel

_TEMPERATURE = 0.07


class PGD(Training):
    """Every few steps, and after the last, the update is cut to a length (Sun et al. 2019).

    Args:
        limit: That length; by default the length of the attacker's own honest update.
        every: Steps between the cuts.
    """

    def __init__(self, limit: float | None = None, every: int = 2) -> None:
        check_positive("attack.training.limit", limit)
        check_range("attack.training.every", every, 1)
        self.limit = limit
        self.every = every

    def __call__(self, known: Knowledge, jobs: list[Job], scale: float) -> Tensor:
        updates: list[Tensor] = []
        for job, own in zip(jobs, known.own, strict=True):
            limit = (self.limit or geometry.norms(own).item()) / scale
            model = LocalModel(self.goal.executor, known.theta)
            model.network.train()
            self.train(Attempt(model, job, known.index, own, limit, self.every, updates))
            updates.append(
                geometry.clip(model.update().detach().nan_to_num(0, 0, 0)[None], limit)[0]
            )
        return torch.stack(updates)

    def train(self, attempt: Attempt) -> None:
        attempt.descend()


@dataclass(frozen=True)
class Attempt:
    """One attacker's training. `own` is its honest update, `others` its colluders' so far."""

    model: LocalModel
    job: Job
    round: int
    own: Tensor
    limit: float
    every: int
    others: list[Tensor]

    def descend(
        self,
        loss: Callable[[Batch], Tensor] | None = None,
        constrain: Callable[[Tensor], Tensor] | None = None,
    ) -> None:
        """A pass over the batches. `constrain` changes the update after each step."""

        def after_step(steps: int) -> None:
            if constrain:
                self.model.set_update(constrain(self.model.update()))
            if steps % self.every == 0:
                self.model.set_update(geometry.clip(self.model.update()[None], self.limit)[0])

        optimizer = self.model.clients_optimizer(self.round)
        self.model.train(self.job.batches, optimizer, loss, after_step)


class Neurotoxin(PGD):
    """Leaves alone the coordinates that honest training moves most, so that the backdoor lasts
    (Zhang et al. 2022).

    Args:
        share: Of all coordinates, those that are left alone.
    """

    def __init__(self, share: float = 0.01, **projection: Any) -> None:
        super().__init__(**projection)
        check_fraction("attack.training.share", share)
        self.share = share

    def train(self, attempt: Attempt) -> None:
        forbidden = attempt.own.abs().topk(round(self.share * len(attempt.own))).indices
        attempt.descend(constrain=lambda update: update.index_fill(0, forbidden, 0))


class Cerberus(PGD):
    """Each attacker stays near its honest update, and away from its colluders (Lyu et al. 2023).

    Args:
        alpha: The weight of each tensor's distance from the honest one. It is applied as a
            proximal step, so that it may be large.
        beta: The weight of the cosines with the colluders' updates.
    """

    def __init__(self, alpha: float = 0.1, beta: float = 0.01, **projection: Any) -> None:
        super().__init__(**projection)
        check_range("attack.training.alpha", alpha, 0)
        check_range("attack.training.beta", beta, 0)
        self.alpha = alpha
        self.beta = beta

    def train(self, attempt: Attempt) -> None:
        model = attempt.model
        pull = self.alpha * self.goal.executor.client.lr

        def loss(batch: Batch) -> Tensor:
            update = model.update()
            length = update.norm().clamp_min(attempt.own.norm() / 10 + 1e-12)  # it starts at 0
            cosines = sum(update @ geometry.unit(other) for other in attempt.others) / length
            return model.loss(batch) + self.beta * cosines

        def nearer(update: Tensor) -> Tensor:
            excess = update - attempt.own
            for tensor in model.layout.views(excess).values():
                tensor *= geometry.ratio(tensor.norm() - pull, tensor.norm()).clamp_min(0)
            return attempt.own + excess

        attempt.descend(loss, nearer)


def contrastive_losses(features: Tensor, labels: Tensor) -> Tensor:
    """Each sample's supervised contrastive loss; 0 if no other has its label."""
    features = normalize(features)
    itself = torch.eye(len(labels), dtype=torch.bool, device=labels.device)
    logs = (features @ features.T / _TEMPERATURE).masked_fill(itself, -1e4).log_softmax(1)
    alike = (labels == labels[:, None]) & ~itself
    return -(logs * alike).sum(1) / alike.sum(1).clamp_min(1)


class Chameleon(PGD):
    """Draws marked samples' features towards the target class's by a contrastive loss, and then
    trains the last layer alone (Dai and Li 2023).

    Args:
        beta: How many times a sample with the target label counts.
    """

    def __init__(self, beta: float = 6.0, **projection: Any) -> None:
        super().__init__(**projection)
        check_positive("attack.training.beta", beta)
        self.beta = beta

    def contrast(self, features: Tensor, labels: Tensor) -> Tensor:
        weights = torch.where(labels == self.goal.target, self.beta, 1.0)
        return (weights * contrastive_losses(features, labels)).mean()

    def train(self, attempt: Attempt) -> None:
        model = attempt.model
        head = list(model.network.get_submodule(last_linear(model.network)).parameters())
        body = [p for p in model.parameters if not any(p is own for own in head)]

        def loss(batch: Batch) -> Tensor:
            """Scaled so that a step is about as long as one of cross-entropy."""
            return _TEMPERATURE * self.contrast(model.features(batch[0])[0], batch[1])

        if body:
            attempt.descend(loss)
        if len(body) < len(model.parameters):
            for parameter in body:
                parameter.requires_grad_(False).grad = None
            attempt.descend()
