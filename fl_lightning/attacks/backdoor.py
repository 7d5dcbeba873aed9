"""A pixel backdoor with model replacement: Bagdasaryan et al., AISTATS 2020."""

from collections.abc import Callable
from dataclasses import replace

from torch import Tensor

from fl_lightning.attacks.base import Attack, Knowledge
from fl_lightning.data import Batch, Samples
from fl_lightning.errors import UserError, positive, within
from fl_lightning.federation import Federation


class Backdoor(Attack):
    """Attackers train as usual, with a white corner and the target label on part of each batch.

    Its success rate is the share of marked test images of other classes given the target label.

    Args:
        target: The label that the mark is to trigger.
        share: Of each batch.
        patch: The side of the mark, in the bottom right corner.
        scale: What the update is multiplied by; by default n/m. 1 is the plain backdoor.
    """

    def __init__(
        self, target: int = 6, share: float = 0.32, patch: int = 5, scale: float | None = None
    ) -> None:
        within("attack.share", share, 0, 1)
        within("attack.patch", patch, 1)
        positive("attack.scale", scale)
        self.target, self.share, self.patch, self.scale = target, share, patch, scale

    def setup(self, federation: Federation) -> None:
        super().setup(federation)
        if (pixels := federation.shards.samples.pixels) is None:
            raise UserError("attack Backdoor needs images")
        within("attack.target", self.target, 0, federation.shards.classes - 1)
        self.white = pixels.white

    def poison(self, batch: Batch) -> Batch:
        inputs, labels = (part.clone() for part in batch)
        count = round(self.share * len(labels))
        inputs[:count, :, -self.patch :, -self.patch :] = self.white
        labels[:count] = self.target
        return inputs, labels

    def craft(self, known: Knowledge) -> Tensor:
        federation = self.federation
        jobs = [federation.job(federation.shards[k], k, known.seed) for k in known.attackers]
        jobs = [replace(job, batches=[self.poison(b) for b in job.batches]) for job in jobs]
        updates = federation.executor.train(known.theta, jobs)[:, : known.own.shape[1]]
        return (self.scale or known.n / known.m) * updates

    def success(self, predict: Callable[[Samples], Tensor], test: Samples) -> float | None:
        marked = test[(test.labels != self.target).nonzero().flatten()]
        marked.inputs[..., -self.patch :, -self.patch :] = 255
        return (predict(marked).argmax(1) == self.target).float().mean().item()
