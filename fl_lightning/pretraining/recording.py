"""Rounds under attack, recorded so that any action can be scored without a network."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from fl_lightning.attacks import Attack
from fl_lightning.core import geometry
from fl_lightning.core.seeding import derive
from fl_lightning.defenses import AdaAggRL, FedAvg, Round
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


def record(federation: Federation, scenarios: Sequence[Scenario], rounds: int) -> list[Recording]:
    """For each scenario and round: the cues, who was malicious, and the updates' inner products.

    The model follows the honest mean, as it would under a perfect defence. So all scenarios share
    its course and the honest clients' training and inversion. Their cohorts, none larger than the
    federation's, are parts of its cohort.
    """
    defense = federation.defense
    layout = federation.executor.layout
    assert isinstance(defense, AdaAggRL)
    federations = [
        replace(
            federation,
            cohorts=replace(federation.cohorts, **scenario.cohorts),
            defense=FedAvg(),  # never asked, since the cues are shared
            attack=scenario.attack,
            attack_noise=scenario.noise,
        )
        for scenario in scenarios
    ]
    for simulated in federations:
        simulated.start()
    histories = [History() for _ in federations]
    recordings: list[Recording] = [[] for _ in federations]
    theta = layout.flatten(federation.executor.network)
    for index in range(rounds):
        cohort = federation.draw(index)
        honest = federation.train(theta, cohort)
        round = Round(theta=theta, index=index, seed=derive(cohort.seed, "defense"))
        defense.take_bearings(honest, round)
        plans = [simulated.draw(index) for simulated in federations]
        sent = [
            simulated.poison(theta, plan, honest[[cohort.clients.index(k) for k in plan.clients]])
            for simulated, plan in zip(federations, plans, strict=True)
        ]
        sent = [updates[:, : layout.trainable] for updates in sent]
        distinct, places = torch.cat(sent).unique(dim=0, return_inverse=True)
        inverted = defense.invert(distinct, round, [round.seed] * len(distinct))
        effects = try_out(defense.server, distinct, round)
        rows = places.split([len(updates) for updates in sent])
        for i, (plan, updates) in enumerate(zip(plans, sent, strict=True)):
            products = geometry.gram(updates)
            added, plausibility = defense.bearings.cues(updates, products, effects[rows[i]])
            own = inverted[rows[i].tolist()]
            recordings[i].append(
                {
                    "clients": plan.clients,
                    "malicious": torch.tensor(plan.malicious),
                    "cues": all_cues(added, plausibility, own, histories[i], plan.clients),
                    "plausibility": plausibility,
                    "products": products.cpu() / defense.bearings.unit**2,
                }
            )
        theta = theta + honest.mean(0)
    return recordings
