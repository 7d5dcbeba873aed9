"""A line search against the real rule: ByzFL's optimal attacks; Shejwalkar and Houmansadr 2021."""

from collections.abc import Callable
from functools import partial
from typing import Literal

import torch
from torch import Tensor

from fl_lightning.attacks.base import Attack, Knowledge, deviation
from fl_lightning.core import geometry
from fl_lightning.core.errors import check_range

_FIRST_STEP = 10.0
_SHRINKING = 0.8


def search(harm: Callable[[float], float], trials: int) -> tuple[float, float]:
    """The greatest harm found and its τ. The step doubles until the first failure, then shrinks."""
    best = harm(0), 0.0
    step = _FIRST_STEP
    growing = True
    for _ in range(trials - 1):
        tried = best[1] + step
        rises = (found := harm(tried)) > best[0]
        if rises:
            best = found, tried
        growing &= rises
        step *= 2 if growing else _SHRINKING
    return best


class LineSearch(Attack):
    """All attackers send the point on a line that moves the real rule's result farthest from μ.

    Args:
        direction: `IPM` is −τμ, and `ALIE` is μ ± τσ with both signs tried. `unit` and `sign` are
            μ − τμ/‖μ‖ and μ − τ sign(μ), where τ counts honest lengths.
        trials: Runs of the defence for each line.
    """

    def __init__(
        self, direction: Literal["IPM", "ALIE", "unit", "sign"] = "ALIE", trials: int = 20
    ) -> None:
        check_range("attack.trials", trials, 2)
        self.direction = direction
        self.trials = trials

    def _lines(self, honest: Tensor, mean: Tensor) -> list[tuple[Tensor, Tensor]]:
        """Each one's start and its step for τ = 1."""
        if self.direction == "IPM":
            return [(torch.zeros_like(mean), -mean)]
        if self.direction == "ALIE":
            return [(mean, sign * deviation(honest)) for sign in (1, -1)]
        way = geometry.unit(mean.sign() if self.direction == "sign" else mean)
        return [(mean, -way * geometry.norms(honest).median().item())]

    def craft(self, known: Knowledge) -> Tensor:
        mean = known.benign.mean(0)

        def harm(start: Tensor, step: Tensor, tau: float) -> float:
            crafted = (start + tau * step).expand_as(known.own)
            return geometry.norms(known.outcome(crafted) - mean).item()

        lines = self._lines(known.benign, mean)
        found = [search(partial(harm, *line), self.trials) for line in lines]
        (_, tau), (start, step) = max(zip(found, lines, strict=True), key=lambda pair: pair[0][0])
        return start + tau * step
