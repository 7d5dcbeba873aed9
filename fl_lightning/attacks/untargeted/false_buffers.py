"""False statistics for batch normalisation."""

from torch import Tensor

from fl_lightning.attacks.base import Attack, Knowledge
from fl_lightning.attacks.context import Context
from fl_lightning.core.errors import UserError, check_range


class FalseBuffers(Attack):
    """Honest parameters, with false running means and variances. Rules that look at the parameters
    alone cannot see it.

    Args:
        shift: Added to each mean, in standard deviations.
        variance: What each variance is multiplied by.
    """

    needs_own_updates = True

    def __init__(self, shift: float = 10.0, variance: float = 1.0) -> None:
        check_range("attack.shift", shift, -1e6, 1e6)
        check_range("attack.variance", variance, 0)
        self.shift = shift
        self.variance = variance

    def setup(self, context: Context) -> None:
        super().setup(context)
        if not context.executor.layout.variances:
            raise UserError("attack FalseBuffers needs a network with BatchNorm, such as ResNet8")

    def craft(self, known: Knowledge) -> Tensor:
        return known.own

    def craft_buffers(self, known: Knowledge, changes: Tensor) -> Tensor:
        layout = self.context.executor.layout
        false = known.theta.clone()
        tensors = layout.views(false)
        for name, variance in tensors.items():
            if name.endswith("running_var"):
                tensors[name.removesuffix("var") + "mean"] += self.shift * variance.sqrt()
                variance *= self.variance
        return (false - known.theta)[layout.trainable :].expand_as(changes)
