"""Pre-aggregators, then a rule."""

from dataclasses import replace

import torch
from torch import Tensor

from fl_lightning.core.errors import UserError
from fl_lightning.core.seeding import derive
from fl_lightning.defenses.base import Aggregate, Defense
from fl_lightning.defenses.median import Median
from fl_lightning.defenses.preaggregators import ARC, NNM, PreAggregator
from fl_lightning.defenses.server import Round, Server


class Chain(Defense):
    """The rule's weights are traced back through the steps to the clients.

    Args:
        steps: Applied in order; by default `ARC`, then `NNM`.
        rule: By default `Median`.
    """

    stateful = ("rule",)

    def __init__(
        self, steps: list[PreAggregator] | None = None, rule: Defense | None = None
    ) -> None:
        self.steps: list[PreAggregator] = [ARC(), NNM()] if steps is None else steps
        self.rule = rule or Median()
        self.clairvoyant = self.rule.clairvoyant

    def setup(self, server: Server) -> None:
        super().setup(server)
        self.rule.setup(server)

    def check(self, cohort: int) -> None:
        rows = cohort
        for step in self.steps:
            step.check(rows)
            rows = step.outputs(rows)
        self.rule.check(rows)
        if rows != cohort and self.rule.follows_clients:
            raise UserError(
                f"{type(self.rule).__name__} follows each client, so it cannot come after "
                "Bucketing or FoundationFL"
            )

    def aggregate(self, updates: Tensor, round: Round) -> Aggregate:
        mixing = torch.eye(len(updates)).to(updates)
        for place, step in enumerate(self.steps):
            updates, shares = step(updates, derive(round.seed, place))
            mixing = mixing if shares is None else shares @ mixing
        if len(updates) != len(round.clients):
            sizes = (mixing.cpu() > 0).long() @ torch.tensor(round.sizes)
            round = replace(round, clients=list(range(len(updates))), sizes=sizes.tolist())
        result = self.rule.aggregate(updates, round)
        if result.weights is None:
            return result
        return replace(result, weights=result.weights.to(mixing) @ mixing)
