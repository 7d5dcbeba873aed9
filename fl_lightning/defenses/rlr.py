"""Robust learning rate: Ozdayi, Kantarcioglu and Gel, AAAI 2021."""

import torch
from torch import Tensor

from fl_lightning.core.errors import check_range
from fl_lightning.defenses.base import Aggregate, Defense
from fl_lightning.defenses.server import Round

_USUAL_THRESHOLD = 0.4  # of the cohort: the source's 4 of 10


class RLR(Defense):
    """The mean, reversed in each coordinate on whose sign the cohort does not agree.

    Args:
        threshold: The margin of votes that is agreement; by default 0.4 of the cohort.
    """

    def __init__(self, threshold: int | None = None) -> None:
        check_range("defense.threshold", threshold or 0, 0)
        self.threshold = threshold

    def check(self, cohort: int) -> None:
        check_range("defense.threshold", self.threshold or 0, 0, cohort)

    def aggregate(self, updates: Tensor, round: Round) -> Aggregate:
        threshold = _USUAL_THRESHOLD * len(updates) if self.threshold is None else self.threshold
        mean = Aggregate.mean(updates, torch.tensor(round.sizes)).update
        return Aggregate(mean.where(updates.sign().sum(0).abs() >= threshold, -mean))
