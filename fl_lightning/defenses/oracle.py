"""The ceiling for any defence."""

import torch
from torch import Tensor

from fl_lightning.core.errors import UserError
from fl_lightning.defenses.base import Aggregate
from fl_lightning.defenses.fedavg import FedAvg
from fl_lightning.defenses.server import Round


class Oracle(FedAvg):
    """FedAvg over the round's honest clients, being told who they are."""

    clairvoyant = follows_clients = True

    def aggregate(self, updates: Tensor, round: Round) -> Aggregate:
        if not round.malicious:
            raise UserError("Oracle must be told who attacks: pass Round(malicious=...)")
        return Aggregate.mean(updates, torch.tensor(round.sizes) * ~torch.tensor(round.malicious))
