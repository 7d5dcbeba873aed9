"""Sign flipping: Damaskinos et al., ICML 2018."""

from torch import Tensor

from fl_lightning.attacks.base import Attack, Knowledge


class SignFlip(Attack):
    """Each attacker sends the opposite of its honest update."""

    needs_own_updates = True

    def craft(self, known: Knowledge) -> Tensor:
        return -known.own
