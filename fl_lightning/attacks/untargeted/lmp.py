"""Local model poisoning: Fang et al., USENIX Security 2020."""

from typing import Literal

import torch
from torch import Tensor

from fl_lightning.attacks.base import Attack, Knowledge, deviation
from fl_lightning.core import geometry
from fl_lightning.core.errors import check_range


class LMP(Attack):
    """Each coordinate is pushed past all honest values, against the way it was going.

    This is the full-knowledge attack on the median and the trimmed mean.

    Args:
        b: The value is drawn between the extreme and b times it, or a b-th of it. By default 5 on
            models and 2 on updates.
        form: `models` is the AdaAggRL paper's: one draw for all, against the median change, and
            a weight whose median change is 0 becomes 0. `updates` is far milder: a draw for each
            attacker, against the mean change.
    """

    needs_own_updates = True

    def __init__(
        self, b: float | None = None, form: Literal["models", "updates"] = "models"
    ) -> None:
        self.b = {"models": 5.0, "updates": 2.0}[form] if b is None else b
        check_range("attack.b", self.b, 1)
        self.form = form

    def craft(self, known: Knowledge) -> Tensor:
        updates = torch.cat([known.honest, known.own])
        if self.form == "models":
            origin = known.theta[: updates.shape[1]]
            way = geometry.median(updates)
            draws = 1
        else:
            origin = updates.new_zeros(())
            way = updates.mean(0)
            draws = known.m
        near = origin + torch.where(way > 0, updates.amin(0), updates.amax(0))
        far = torch.where(near * way.sign() > 0, near / self.b, near * self.b)
        draw = near.new_empty(draws, len(near)).uniform_(generator=known.generator("lmp"))
        return near.lerp(far, draw) * (way != 0) - origin


class LMPPartial(Attack):
    """u = μ − ρσ · sign(μ), with ρ drawn from [3, 4], and μ and σ from the attackers' updates."""

    needs_own_updates = True

    def craft(self, known: Knowledge) -> Tensor:
        mean = known.own.mean(0)
        rho = torch.empty_like(known.own).uniform_(3, 4, generator=known.generator("lmp"))
        return mean - rho * deviation(known.own) * mean.sign()
