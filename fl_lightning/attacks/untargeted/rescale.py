"""An attack on LoRA's separate means."""

from torch import Tensor

from fl_lightning.attacks.base import Attack, Knowledge
from fl_lightning.attacks.context import Context
from fl_lightning.core.errors import UserError, check_positive


class Rescale(Attack):
    """Sends (cB, A/c) in place of its honest (B, A). That is the same model, but the product of
    the cohort's means is another.

    Args:
        factor: c.
    """

    needs_own_updates = True

    def __init__(self, factor: float = 100.0) -> None:
        check_positive("attack.factor", factor)
        self.factor = factor

    def setup(self, context: Context) -> None:
        super().setup(context)
        if not any(".lora_A." in name for name in context.executor.layout.parameters):
            raise UserError("Rescale needs --network HuggingFace --network.lora_form separate")

    def craft(self, known: Knowledge) -> Tensor:
        start = known.theta[: known.own.shape[1]]
        models = start + known.own
        for name, tensor in self.context.executor.layout.views(models).items():
            tensor.mul_(self.factor ** ((".lora_B." in name) - (".lora_A." in name)))
        return models - start
