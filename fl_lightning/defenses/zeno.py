"""Zeno: Xie, Koyejo and Gupta, ICML 2019."""

from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from fl_lightning.core import geometry
from fl_lightning.core.errors import check_range
from fl_lightning.core.layout import apply_update
from fl_lightning.defenses.base import Aggregate, Defense
from fl_lightning.defenses.server import Round, Server
from fl_lightning.defenses.tolerance import Tolerant


class Zeno(Tolerant, Defense):
    """The mean of the n − f updates that lower the holdout's loss most, less a penalty on length.

    Args:
        f: Attackers assumed in a round; by default a fifth of the cohort.
        penalty: ρ, on the squared length.
    """

    bound = "n > f"

    def __init__(self, f: int | None = None, penalty: float = 5e-4) -> None:
        super().__init__(f)
        check_range("defense.penalty", penalty, 0)
        self.penalty = penalty

    def max_f(self, n: int) -> int:
        return n - 1

    def setup(self, server: Server) -> None:
        super().setup(server)
        server.require_holdout(self)

    def aggregate(self, updates: Tensor, round: Round) -> Aggregate:
        loss = partial(self.server.executor.loss, samples=self.server.holdout)
        after = torch.tensor([loss(apply_update(round.model, update)) for update in updates])
        scores = loss(round.model) - after - self.penalty * geometry.norms(updates).cpu() ** 2
        count = len(updates) - self.effective_f(len(updates))
        result = Aggregate.mean(updates, geometry.lowest(-scores.nan_to_num(-torch.inf), count))
        return replace(result, cues={"descent": scores})
