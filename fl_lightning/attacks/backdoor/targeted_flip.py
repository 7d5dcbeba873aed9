"""A targeted label flip: Tolpegin et al., ESORICS 2020."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from fl_lightning.attacks.base import Attack, Knowledge
from fl_lightning.attacks.context import Context
from fl_lightning.attacks.training import training_on
from fl_lightning.core.errors import UserError, check_positive, check_range
from fl_lightning.core.seeding import generator
from fl_lightning.data import Samples


class TargetedFlip(Attack):
    """Attackers train as usual, with one class labelled as another.

    Its success rate is the share of that class's test samples that are given the other label.

    Args:
        source: The class.
        target: The label that it gets.
        scale: What the update is multiplied by.
        share: Of an attacker's shard, that gives way to the class's samples from all attackers.
    """

    needs_classes = True

    def __init__(
        self, source: int = 3, target: int = 7, scale: float = 1.0, share: float = 0.0
    ) -> None:
        check_range("attack.share", share, 0, 1)
        check_positive("attack.scale", scale)
        if source == target:
            raise UserError("attack.source must differ from attack.target")
        self.source = source
        self.target = target
        self.scale = scale
        self.share = share

    def setup(self, context: Context) -> None:
        super().setup(context)
        check_range("attack.source", self.source, 0, context.classes - 1)
        check_range("attack.target", self.target, 0, context.classes - 1)
        self._victims = self._of_source(context.pooled_data(None)) if self.share else context.like

    def _of_source(self, samples: Samples) -> Samples:
        return samples[(samples.labels == self.source).nonzero().flatten()]

    def _shard(self, client: int, seed: int) -> Samples:
        shard = self.context.shard(client)
        inputs, labels = shard.inputs, shard.labels
        if self._victims:
            count = round(self.share * len(shard))
            draw = generator(seed, "victims", client)
            places = torch.randperm(len(shard), generator=draw)[:count].to(labels.device)
            chosen = self._victims[torch.randint(len(self._victims), (count,), generator=draw)]
            inputs = inputs.index_copy(0, places, chosen.inputs)
            labels = labels.index_copy(0, places, chosen.labels)
        flipped = labels.where(labels != self.source, self.target)
        return replace(shard, inputs=inputs, labels=flipped)

    def craft(self, known: Knowledge) -> Tensor:
        shards = [self._shard(client, known.seed) for client in known.attackers]
        return self.scale * training_on(self.context, known, shards)

    def success(self, predict: Callable[[Samples], Tensor], test: Samples) -> float | None:
        victims = self._of_source(test)
        return (
            (predict(victims).argmax(1) == self.target).float().mean().item() if victims else None
        )
