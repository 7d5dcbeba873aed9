"""Whether the server adopts a round's result, and the way back from a ruined model."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from fl_lightning.core.state import Stateful
from fl_lightning.data.samples import Samples
from fl_lightning.defenses.base import Aggregate
from fl_lightning.defenses.server import Server
from fl_lightning.federation.record import Skip
from fl_lightning.federation.server_optimizers import Moments, ServerOptimizer

PROBE_SAMPLES = 64
# A model's magnitude is its largest weight or output. Training stays far below the first bound.
SOUND_MAGNITUDE = 1e3
# Beyond this a square overflows, and so may the outputs on other samples than those probed.
FINITE_MAGNITUDE = math.sqrt(torch.finfo(torch.float32).max)


@dataclass(frozen=True)
class Adoption:
    """The next global model, why the round was skipped if it was, and whether the model is an
    earlier one."""

    model: Tensor
    skip: Skip | None = None
    rolled_back: bool = False


class ModelGuard(Stateful):
    """Takes the server's step, and adopts any model whose outputs are finite: it is no defence.

    A finite model can be so large that training from it overflows. So while the model is unsound,
    the last sound one is kept, and the run goes back to it when a round fails.
    """

    stateful = ("fallback", "moments")

    def __init__(self, server: Server, optimizer: ServerOptimizer | None = None) -> None:
        self.optimizer = optimizer
        self.moments: Moments = {}
        self.executor = server.executor
        self.probe = server.holdout[:PROBE_SAMPLES] or Samples(*server.executor.example)
        self.fallback: Tensor | None = None

    def __call__(self, theta: Tensor, result: Aggregate) -> Adoption:
        update, moments = self._step(result.update)
        model, magnitude = self._candidate(theta, update)
        skip = _skip(result, magnitude)
        if self.fallback is not None and (skip or result.dropped.float().mean() > 0.5):
            model = self.fallback.to(theta)
            self.fallback = None
            self.moments = {}
            return Adoption(model, skip or Skip.DISCARDED, rolled_back=True)
        if skip:
            return Adoption(theta, skip)
        self.moments = moments
        if magnitude <= SOUND_MAGNITUDE:
            self.fallback = None
        elif self.fallback is None and self._magnitude(theta) <= SOUND_MAGNITUDE:
            self.fallback = theta.clone()
        return Adoption(model)

    def _step(self, update: Tensor) -> tuple[Tensor, Moments]:
        """The optimiser moves the trainable parameters only."""
        if self.optimizer is None:
            return update, {}
        trainable = self.executor.layout.trainable
        moments = {name: moment.to(update) for name, moment in self.moments.items()}
        step, moments = self.optimizer.step(update[:trainable], moments)
        if not all(moment.isfinite().all() for moment in moments.values()):
            step = step * torch.nan  # or that coordinate would never move again
        return torch.cat([step, update[trainable:]]), moments

    def _candidate(self, theta: Tensor, update: Tensor) -> tuple[Tensor, float]:
        model = self.executor.ranks.broadcast(theta + update)
        for span in self.executor.layout.variances:
            model[span].clamp_min_(0)  # a mean of possible variances can round to below 0
        return model, self._magnitude(model)

    def _magnitude(self, model: Tensor) -> float:
        """NaN if the model or an output is."""
        weights = model[: self.executor.layout.trainable]
        outputs = self.executor.predict(model, self.probe)
        return torch.stack([*weights.aminmax(), *outputs.aminmax()]).abs().max().item()


def _skip(result: Aggregate, magnitude: float) -> Skip | None:
    if result.dropped.all():
        return Skip.DROPPED
    if result.weights is not None and not result.weights.any():
        return Skip.EXCLUDED
    return None if magnitude < FINITE_MAGNITUDE else Skip.DISCARDED
