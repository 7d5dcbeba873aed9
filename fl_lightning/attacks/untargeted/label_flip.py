"""Label flipping, as in Blades (Li et al. 2024)."""

from torch import Tensor

from fl_lightning.attacks.base import Attack, Knowledge
from fl_lightning.attacks.training import relabelled_training


class LabelFlip(Attack):
    """Each attacker trains as usual, with label y replaced by classes − 1 − y."""

    needs_classes = True

    def craft(self, known: Knowledge) -> Tensor:
        return relabelled_training(self.context, known, lambda y: self.context.classes - 1 - y)
