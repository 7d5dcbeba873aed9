"""FoolsGold: Fung, Yoon and Beschastnikh, RAID 2020."""

import torch
from torch import Tensor

from fl_lightning.core import geometry
from fl_lightning.core.layout import last_linear
from fl_lightning.defenses.base import Aggregate, Defense
from fl_lightning.defenses.server import Round, Server


class FoolsGold(Defense):
    """Down-weights clients whose summed updates to the last layer's weights resemble another's.

    It divides by n, not by the sum of the weights. Without a server it compares whole updates.
    """

    stateful = ("history",)
    follows_clients = True

    def __init__(self) -> None:
        self.history: dict[int, Tensor] = {}
        self.span = slice(None)

    def setup(self, server: Server) -> None:
        super().setup(server)
        name = f"{last_linear(server.executor.network)}.weight".lstrip(".")
        self.span = server.executor.layout.spans.get(name, self.span)  # all, if it is frozen

    def aggregate(self, updates: Tensor, round: Round) -> Aggregate:
        for client, row in zip(round.clients, updates[:, self.span].double().cpu(), strict=True):
            self.history[client] = self.history.get(client, 0) + row
        sums = torch.stack([self.history[client] for client in round.clients])
        alike = geometry.all_cosines(geometry.gram(sums)).fill_diagonal_(0)
        most = alike.amax(1)
        pardoned = alike * torch.where(most[:, None] < most, most[:, None] / most, 1)
        scores = (1 - pardoned.amax(1)).clamp(0, 1)
        scores[scores < 1e-9] = 0  # what rounding leaves of a cosine of 1
        scores = geometry.ratio(scores, scores.max()).clamp_max(0.99)
        scores = (scores.logit() + 0.5).clamp(0, 1)
        return Aggregate.mean(updates, scores, scores.mean().item())
