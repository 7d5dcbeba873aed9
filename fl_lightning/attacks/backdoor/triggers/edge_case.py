"""Edge cases: Wang et al., NeurIPS 2020."""

import torch
from torch import Tensor

from fl_lightning.attacks.backdoor.parts import Goal, Trigger
from fl_lightning.core.errors import UserError, check_positive, check_range
from fl_lightning.data import Samples


class EdgeCase(Trigger):
    """Unaltered samples of a rare kind, which no honest client has, are to get the target label.

    They are the tail of one class along its first principal component, and leave every shard.

    Args:
        source: That class; by default the one after the target.
        rarity: The share of the class that is in the tail.
    """

    def __init__(self, source: int | None = None, rarity: float = 0.1) -> None:
        check_positive("attack.trigger.rarity", rarity)
        check_range("attack.trigger.rarity", rarity, 0, 1)
        self._source = source
        self.rarity = rarity

    def setup(self, goal: Goal) -> None:
        super().setup(goal)
        goal.bounds(self)
        context = goal.context
        self.source = (goal.target + 1) % context.classes if self._source is None else self._source
        check_range("attack.trigger.source", self.source, 0, context.classes - 1)
        if self.source == goal.target:
            raise UserError("attack.trigger.source must differ from attack.target")
        own = context.pooled_data(None)
        inputs, _ = own[(own.labels == self.source).nonzero().flatten()].batch()
        if not len(inputs):
            raise UserError(f"trigger EdgeCase: no attacker has a sample of class {self.source}")
        rows = inputs.flatten(1).cpu().double()
        direction = torch.linalg.svd(rows - rows.mean(0), full_matrices=False).Vh[0]
        self.direction = (direction * direction.sum().sign()).to(inputs)
        depths = inputs.flatten(1) @ self.direction
        self.threshold = depths.quantile(1 - self.rarity)
        self.cases = inputs[depths >= self.threshold]

    def withheld(self, samples: Samples) -> Tensor:
        rare = samples.labels == self.source
        rows = rare.nonzero().flatten()
        rare[rows] = samples[rows].batch()[0].flatten(1) @ self.direction >= self.threshold
        return rare

    def mark(self, inputs: Tensor) -> Tensor:
        return inputs

    def mark_for_training(self, inputs: Tensor, attacker: int) -> Tensor:
        return self.cases[torch.randint(len(self.cases), (len(inputs),)).tolist()]

    def victims(self, samples: Samples) -> Samples:
        return samples[self.withheld(samples).nonzero().flatten()]

    def own_victims(self) -> Samples:
        return Samples(self.cases, self.cases.new_full((len(self.cases),), self.source).long())
