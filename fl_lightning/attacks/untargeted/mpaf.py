"""Model poisoning by fake clients: Cao and Gong, CVPR Workshops 2022."""

from copy import deepcopy

from torch import Tensor

from fl_lightning.attacks.base import Attack, Knowledge
from fl_lightning.attacks.context import Context
from fl_lightning.core.errors import check_positive
from fl_lightning.core.seeding import seeded


class MPAF(Attack):
    """u = λ(θ_b − θ), towards one fixed, randomly initialised model θ_b. It needs no data.

    Args:
        scale: λ.
    """

    def __init__(self, scale: float = 1e6) -> None:
        check_positive("attack.scale", scale)
        self.scale = scale

    def setup(self, context: Context) -> None:
        super().setup(context)
        network = deepcopy(context.executor.network).cpu()
        with seeded(context.seed, "mpaf"):
            for module in network.modules():
                getattr(module, "reset_parameters", lambda: None)()
        self.base = context.executor.layout.flatten(network).to(context.executor.device)

    def craft(self, known: Knowledge) -> Tensor:
        return self.scale * (self.base - known.theta)[: known.own.shape[1]]
