"""A targeted label flip: Tolpegin et al., ESORICS 2020."""

from collections.abc import Callable

from torch import Tensor

from fl_lightning.attacks.base import Attack, Knowledge
from fl_lightning.attacks.context import Context
from fl_lightning.attacks.training import relabelled_training
from fl_lightning.core.errors import UserError, check_positive, check_range
from fl_lightning.data import Samples


class TargetedFlip(Attack):
    """Attackers train as usual, with one class labelled as another.

    Its success rate is the share of that class's test samples that are given the other label.

    Args:
        source: The class.
        target: The label that it gets.
        scale: What the update is multiplied by.
    """

    needs_classes = True

    def __init__(self, source: int = 3, target: int = 7, scale: float = 1.0) -> None:
        check_positive("attack.scale", scale)
        if source == target:
            raise UserError("attack.source must differ from attack.target")
        self.source = source
        self.target = target
        self.scale = scale

    def setup(self, context: Context) -> None:
        super().setup(context)
        check_range("attack.source", self.source, 0, context.classes - 1)
        check_range("attack.target", self.target, 0, context.classes - 1)

    def craft(self, known: Knowledge) -> Tensor:
        def flip(labels: Tensor) -> Tensor:
            return labels.where(labels != self.source, self.target)

        return self.scale * relabelled_training(self.context, known, flip)

    def success(self, predict: Callable[[Samples], Tensor], test: Samples) -> float | None:
        victims = test[(test.labels == self.source).nonzero().flatten()]
        return (
            (predict(victims).argmax(1) == self.target).float().mean().item() if victims else None
        )
