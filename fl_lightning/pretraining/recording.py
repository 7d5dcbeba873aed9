"""Rounds under attack, recorded so that any action can be scored without a network."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from fl_lightning.attacks import Attack
from fl_lightning.core import geometry
from fl_lightning.defenses import AdaAggRL, Aggregate, Defense, FedAvg, Round
from fl_lightning.defenses.adaaggrl.cues import History
from fl_lightning.defenses.adaaggrl.default import all_cues
from fl_lightning.defenses.adaaggrl.effects import try_out
from fl_lightning.federation.rounds import Federation

Recording = list[dict[str, Any]]


@dataclass(frozen=True)
class Scenario:
    """An attack, its noise, and the fields of `Cohorts` that differ from the federation's."""

    attack: Attack | None
    noise: float = 0.0
    cohorts: dict[str, Any] = field(default_factory=dict)


class _Recorder(Defense):
    """Follows the honest mean, as a perfect defence would, and notes on the way what `defense`
    would have seen in each scenario."""

    def __init__(self, defense: AdaAggRL, scenarios: list[Federation]) -> None:
        self.defense = defense
        self.scenarios = scenarios
        self.histories = [History() for _ in scenarios]
        self.recordings: list[Recording] = [[] for _ in scenarios]

    def aggregate(self, updates: Tensor, round: Round) -> Aggregate:
        defense = self.defense
        defense.take_bearings(updates, round)
        plans = [scenario.draw(round.index) for scenario in self.scenarios]
        sent = [
            scenario.poison(
                round.model, plan, updates[list(map(round.clients.index, plan.clients))]
            )
            for scenario, plan in zip(self.scenarios, plans, strict=True)
        ]
        distinct, places = torch.cat(sent).unique(dim=0, return_inverse=True)
        inverted = defense.invert(distinct, round, [round.seed] * len(distinct))
        effects = try_out(defense.server, distinct, round)
        for i, rows in enumerate(places.split([len(plan.clients) for plan in plans])):
            products = geometry.gram(sent[i])
            added, plausibility = defense.bearings.cues(sent[i], products, effects[rows])
            own = inverted[rows.tolist()]
            self.recordings[i].append(
                {
                    "clients": plans[i].clients,
                    "malicious": torch.tensor(plans[i].malicious),
                    "cues": all_cues(added, plausibility, own, self.histories[i], plans[i].clients),
                    "plausibility": plausibility,
                    "products": products.cpu() / defense.bearings.unit**2,
                }
            )
        return Aggregate(updates.mean(0))


def record(federation: Federation, scenarios: Sequence[Scenario], rounds: int) -> list[Recording]:
    """For each scenario and round: the cues, who was malicious, and the updates' inner products.

    All scenarios share one model, and the honest clients' training and inversion. Their cohorts,
    none larger than the federation's, are parts of its cohort.
    """
    assert isinstance(federation.defense, AdaAggRL)
    attacked = [
        replace(
            federation,
            cohorts=replace(federation.cohorts, **scenario.cohorts),
            defense=FedAvg(),  # never asked, since the cues are shared
            attack=scenario.attack,
            attack_noise=scenario.noise,
        )
        for scenario in scenarios
    ]
    recorder = _Recorder(federation.defense, attacked)
    honest = replace(federation, defense=FedAvg())
    for each in (honest, *attacked):
        each.start()
    honest.defense = recorder
    theta = federation.executor.layout.flatten(federation.executor.network)
    for index in range(rounds):
        theta = honest.next_model(theta, index)
    return recorder.recordings
