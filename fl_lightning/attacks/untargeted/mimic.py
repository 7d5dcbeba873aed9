"""Mimic: Karimireddy, He and Jaggi, ICLR 2022."""

from torch import Tensor

from fl_lightning.attacks.base import Attack, Knowledge


class Mimic(Attack):
    """All attackers copy the honest client with the lowest number, to give it undue weight."""

    def craft(self, known: Knowledge) -> Tensor:
        return known.benign[0].clone()
