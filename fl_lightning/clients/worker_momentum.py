"""Worker momentum: Karimireddy, He and Jaggi, ICML 2021."""

from typing import Any

import torch
from torch.optim import Optimizer

from fl_lightning.client import SERVER, Client
from fl_lightning.core.errors import check_fraction


class WorkerMomentum(Client):
    """Steps along v ← βv + (1 − β)g, where v starts at 0 and lasts between a client's visits.

    The source has every client take one step in every round, as `--client.steps 1` does.

    Args:
        momentum: β.
    """

    def __init__(self, momentum: float = 0.9, **training: Any) -> None:
        super().__init__(**training)
        check_fraction("client.momentum", momentum)
        self.beta = momentum

    def on_before_optimizer_step(self, optimizer: Optimizer) -> None:
        if self.client_id == SERVER:  # it has no earlier visit, and would step a tenth as far
            return
        for name, parameter in self.named_parameters():
            if (gradient := parameter.grad) is not None:
                velocity = self.state.setdefault(name, torch.zeros_like(gradient))
                gradient.copy_(velocity.lerp_(gradient, 1 - self.beta))
