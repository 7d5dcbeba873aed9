"""Local model poisoning against Krum: Fang et al., USENIX Security 2020."""

from typing import Literal

import torch
from torch import Tensor

from fl_lightning.attacks.base import Attack, Knowledge
from fl_lightning.core import geometry
from fl_lightning.defenses.krum import krum_scores

_SMALLEST = 1e-5


class LMPKrum(Attack):
    """u = −λ · sign, halving λ from 1 until Krum would pick u.

    Args:
        knowledge: `full` sees the honest updates and takes the sign of Krum's choice. `partial`
            sees only the attackers' own, takes the sign of their mean, and tries ever more copies.
    """

    needs_own_updates = True

    def __init__(self, knowledge: Literal["full", "partial"] = "full") -> None:
        self.knowledge = knowledge

    def craft(self, known: Knowledge) -> Tensor:
        if self.knowledge == "full":
            updates = torch.cat([known.honest, known.own])
            sign = updates[krum_scores(geometry.gram(updates), known.m).argmin()].sign()
            rivals = known.benign
            copies = [known.m]
        else:
            sign = known.own.mean(0).sign()
            rivals = known.own
            copies = list(range(1, max(2, known.m)))
        products = geometry.gram(torch.cat([rivals, -sign[None]])).cpu()
        found = (_largest_chosen(products, count) for count in copies)
        return -next((scale for scale in found if scale > _SMALLEST), _SMALLEST) * sign


def _largest_chosen(products: Tensor, copies: int) -> float:
    """The first λ at which Krum picks λ times the last row, from it in `copies` and the others."""
    rivals = len(products) - 1
    scale = 1.0
    rows = torch.arange(rivals + copies).clamp_max(rivals)
    while scale > _SMALLEST:
        factors = torch.where(rows < rivals, 1.0, scale).double()
        if krum_scores(products[rows][:, rows] * factors.outer(factors), copies).argmin() >= rivals:
            break
        scale /= 2
    return scale
