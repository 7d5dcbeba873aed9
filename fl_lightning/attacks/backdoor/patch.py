"""A pixel backdoor with model replacement: Bagdasaryan et al., AISTATS 2020."""

from collections.abc import Callable
from dataclasses import replace

from torch import Tensor

from fl_lightning.attacks.base import Attack, Knowledge
from fl_lightning.attacks.context import Context
from fl_lightning.core.errors import UserError, check_positive, check_range
from fl_lightning.data import Batch, Samples


class Backdoor(Attack):
    """Attackers train as usual, with a white corner and the target label on part of each batch.

    Its success rate is the share of marked test images of other classes given the target label.

    Args:
        target: The label that the mark is to trigger.
        share: Of each batch.
        patch: The side of the mark, in the bottom right corner.
        scale: What the update is multiplied by; by default n/m. 1 is the plain backdoor.
    """

    needs_classes = True

    def __init__(
        self, target: int = 6, share: float = 0.32, patch: int = 5, scale: float | None = None
    ) -> None:
        check_range("attack.share", share, 0, 1)
        check_range("attack.patch", patch, 1)
        check_positive("attack.scale", scale)
        self.target = target
        self.share = share
        self.patch = patch
        self.scale = scale

    def setup(self, context: Context) -> None:
        super().setup(context)
        if (pixels := context.like.pixels) is None:
            raise UserError("attack Backdoor needs images")
        check_range("attack.target", self.target, 0, context.classes - 1)
        self.white = pixels.white

    def poison(self, batch: Batch) -> Batch:
        inputs, labels = (part.clone() for part in batch)
        count = round(self.share * len(labels))
        inputs[:count, :, -self.patch :, -self.patch :] = self.white
        labels[:count] = self.target
        return inputs, labels

    def craft(self, known: Knowledge) -> Tensor:
        context = self.context
        jobs = [context.job(context.shard(k), k, known.index, known.seed) for k in known.attackers]
        jobs = [replace(job, batches=[self.poison(b) for b in job.batches]) for job in jobs]
        updates = context.executor.train(known.theta, jobs)[:, : known.own.shape[1]]
        return (self.scale or known.n / known.m) * updates

    def success(self, predict: Callable[[Samples], Tensor], test: Samples) -> float | None:
        marked = test[(test.labels != self.target).nonzero().flatten()]
        marked.inputs[..., -self.patch :, -self.patch :] = 255
        return (predict(marked).argmax(1) == self.target).float().mean().item()
