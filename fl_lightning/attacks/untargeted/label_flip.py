"""Label flipping, as in Blades (Li et al. 2024)."""

from dataclasses import replace

from torch import Tensor

from fl_lightning.attacks.base import Attack, Knowledge
from fl_lightning.attacks.training import training_on


class LabelFlip(Attack):
    """Each attacker trains as usual, with label y replaced by classes − 1 − y."""

    needs_classes = True

    def craft(self, known: Knowledge) -> Tensor:
        last = self.context.classes - 1
        shards = map(self.context.shard, known.attackers)
        flipped = [replace(shard, labels=last - shard.labels) for shard in shards]
        return training_on(self.context, known, flipped)
