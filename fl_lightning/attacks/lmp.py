"""Local model poisoning: Fang et al., USENIX Security 2020."""

import torch
from torch import Tensor

from fl_lightning import geometry
from fl_lightning.attacks.base import Attack, Knowledge
from fl_lightning.errors import within


class LMP(Attack):
    """Each weight is pushed past all honest models' values, against its median change.

    This is the full-knowledge attack on the median, in the form that the AdaAggRL paper uses: it
    acts on models, and a weight whose median change is 0 becomes 0.

    Args:
        b: The value is drawn between the extreme and b times it, or a b-th of it.
    """

    needs_own_updates = True

    def __init__(self, b: float = 5.0) -> None:
        within("attack.b", b, 1)
        self.b = b

    def craft(self, known: Knowledge) -> Tensor:
        updates = torch.cat([known.honest, known.own])
        theta = known.theta[: updates.shape[1]]
        direction = geometry.median(updates).sign()
        near = theta + torch.where(direction > 0, updates.amin(0), updates.amax(0))
        far = torch.where(near * direction > 0, near / self.b, near * self.b)
        draw = torch.rand(near.shape, generator=known.generator("lmp"), device=near.device)
        return near.lerp(far, draw.to(near)) * direction.abs() - theta
