"""Training that attackers do for their own ends."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from fl_lightning.attacks.base import Knowledge
from fl_lightning.attacks.context import Context
from fl_lightning.client import Client
from fl_lightning.core import geometry
from fl_lightning.data import Samples
from fl_lightning.execution import Executor, Job


class Ascent(Client):
    """Climbs the loss."""

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), lr=self.lr, maximize=True)


def finite_training(executor: Executor, theta: Tensor, jobs: Sequence[Job]) -> Tensor:
    """Train the jobs. One that blows up is repeated with a step fewer, down to a zero update."""
    updates = executor.train(theta, jobs)[:, : executor.layout.trainable]
    failed = (~geometry.finite(updates)).nonzero().flatten().tolist()
    updates[failed] = 0
    if retry := [i for i in failed if len(jobs[i].batches) > 1]:
        shorter = [replace(jobs[i], batches=jobs[i].batches[:-1]) for i in retry]
        updates[retry] = finite_training(executor, theta, shorter)
    return updates


def training_on(context: Context, known: Knowledge, shards: Sequence[Samples]) -> Tensor:
    """The attackers' updates from their usual training, on these shards in the place of theirs."""
    pairs = zip(shards, known.attackers, strict=True)
    jobs = [context.job(shard, client, known.index, known.seed) for shard, client in pairs]
    return context.executor.train(known.theta, jobs)[:, : known.own.shape[1]]
