"""Mimic: Karimireddy, He and Jaggi, ICLR 2022."""

from typing import Any, Literal

import torch
from torch import Tensor

from fl_lightning.attacks.base import Attack, Knowledge
from fl_lightning.core import geometry


class Mimic(Attack):
    """All attackers copy one honest client, to give it undue weight.

    Args:
        choice: `first` is the one with the lowest number. `extreme`, the authors', is the farthest
            along the direction in which honest updates have varied most.
    """

    def __init__(self, choice: Literal["first", "extreme"] = "first") -> None:
        self.choice = choice
        self.direction: Tensor | None = None

    def state_dict(self) -> dict[str, Any]:
        return {} if self.direction is None else {"direction": self.direction}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.direction = state.get("direction")

    def craft(self, known: Knowledge) -> Tensor:
        if self.choice == "first":
            return known.benign[0].clone()
        centred = known.benign - known.benign.mean(0)
        if self.direction is None:
            top = torch.linalg.eigh(geometry.gram(centred)).eigenvectors[:, -1]
            self.direction = geometry.combine(top, centred)
        direction = self.direction.to(centred)
        self.direction = direction + centred @ geometry.unit(direction) @ centred  # Oja's rule
        along = centred @ geometry.unit(self.direction)
        return known.benign[along.abs().argmax()].clone()
