"""Poisoning the backdoor-critical layers: Zhuang et al., ICLR 2024."""

from copy import deepcopy
from dataclasses import replace

import torch
from torch import Tensor

from fl_lightning.attacks.backdoor.parts import Training
from fl_lightning.attacks.base import Knowledge
from fl_lightning.core.errors import check_range
from fl_lightning.core.layout import apply_update
from fl_lightning.core.seeding import derive
from fl_lightning.defenses import Defense, MultiKrum, Round
from fl_lightning.execution import Job

_TRIAL_SAMPLES = 256
_HALVINGS = 3  # of the strength, if even one tensor is too much


def mix(honest: Tensor, poisoned: Tensor, spans: list[slice], strength: float) -> Tensor:
    mixed = honest.clone()
    for span in spans:
        mixed[span] = strength * poisoned[span] + max(0, 1 - strength) * honest[span]
    return mixed


class CriticalLayers(Training):
    """An honest update, but for the few tensors that the backdoor needs most.

    The attackers try it on a cohort of their own, and give up tensors until it is accepted. The
    last tensor is weakened in its turn. All of them send the same.

    Args:
        retained: The share of the backdoor's success that those tensors must bring.
        strength: λ, the poisoned update's weight in them. Against `RLR`, make it negative.
        against: The rule that they expect, which must need no data; by default `MultiKrum`.
    """

    def __init__(
        self, retained: float = 0.95, strength: float = 1.0, against: Defense | None = None
    ) -> None:
        check_range("attack.training.retained", retained, 0, 1)
        check_range("attack.training.strength", strength, -100, 100)
        self.retained = retained
        self.strength = strength
        self.against = against or MultiKrum()

    def __call__(self, known: Knowledge, jobs: list[Job], scale: float) -> Tensor:
        honest = known.own.mean(0)
        further = self.goal.executor.train(apply_update(known.theta, honest), jobs)
        poisoned = honest + further[:, : len(honest)].mean(0).nan_to_num(0, 0, 0)
        critical = self.critical(known.theta, honest, poisoned)
        cohort = self._cohort(known)
        trials = [(critical[:count], self.strength) for count in range(len(critical), 0, -1)]
        trials += [(critical[:1], self.strength / 2**i) for i in range(1, _HALVINGS + 1)]
        for spans, strength in trials:
            crafted = mix(honest, poisoned, spans, strength).expand_as(known.own)
            updates = torch.cat([scale * crafted, cohort])
            weights = self.against(updates, Round(theta=known.theta, seed=known.seed)).weights
            if weights is None or weights[: known.m].any():
                break
        return crafted

    def critical(self, theta: Tensor, honest: Tensor, poisoned: Tensor) -> list[slice]:
        """The tensors' places in an update, the most critical first."""
        executor = self.goal.executor
        victims = self.trigger.own_victims()[:_TRIAL_SAMPLES]

        def success(base: Tensor, other: Tensor, spans: list[slice]) -> float:
            outputs = executor.predict(apply_update(theta, mix(base, other, spans, 1)), victims)
            return outputs.softmax(1)[:, self.goal.target].mean().item()

        spans = [executor.layout.spans[name] for name in executor.layout.parameters]
        spans.sort(key=lambda span: success(poisoned, honest, [span]))
        wanted = self.retained * success(poisoned, honest, [])
        counts = (k for k in range(1, len(spans)) if success(honest, poisoned, spans[:k]) >= wanted)
        return spans[: next(counts, len(spans))]

    def _cohort(self, known: Knowledge) -> Tensor:
        """Honest updates from the attackers' own shards, as many as the round has."""
        context = self.goal.context
        count = max(1, known.n - known.m)
        clients = [context.attackers[i % len(context.attackers)] for i in range(count)]
        jobs = [
            context.job(context.shard(k), k, known.index, derive(known.seed, "cohort", i))
            for i, k in enumerate(clients)
        ]
        jobs = [replace(job, visit=deepcopy(job.visit)) for job in jobs]  # a trial leaves no state
        return context.executor.train(known.theta, jobs)[:, : known.own.shape[1]]
