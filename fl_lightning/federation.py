"""The steps of a round, for the real run and for the simulations of it."""

from copy import deepcopy
from dataclasses import dataclass, field
from functools import partial

import torch
from torch import Tensor

from fl_lightning import geometry
from fl_lightning.attacks.base import Attack, Knowledge, deviation
from fl_lightning.cohorts import Cohorts, Plan
from fl_lightning.data import Samples, Shards
from fl_lightning.defenses.base import Aggregate, Defense
from fl_lightning.execution import Executor, Job
from fl_lightning.guard import Adoption, ModelGuard
from fl_lightning.record import Stopwatch
from fl_lightning.seeding import derive, generator, seeded
from fl_lightning.server import Round, Server


@dataclass
class Federation:
    """The clients, their attacker and the server's rule. The model is passed to each step."""

    executor: Executor
    shards: Shards
    cohorts: Cohorts
    defense: Defense
    attack: Attack | None = None
    attack_noise: float = 0.0
    resumed: bool = False
    stopwatch: Stopwatch = field(default_factory=Stopwatch)

    def start(self) -> None:
        """Introduce the defence and the attack to the federation."""
        self.unused_defense = deepcopy(self.defense)  # for simulations to start from
        client, sizes = self.executor.client, [len(shard) for shard in self.shards.indices]
        steps = client.steps_on(round(sum(sizes) / len(sizes)))
        cohort, seed = self.cohorts.clients_per_round, self.cohorts.seed
        server = Server(self.executor, self.shards.holdout, cohort, steps, seed, self.resumed)
        self.guard = ModelGuard(server)
        self.defense.setup(server)
        if self.attack:
            self.attack.setup(self)

    def draw(self, index: int) -> Plan:
        self.stopwatch = Stopwatch()
        return self.cohorts.draw(index, self._may_strike(index))

    def _may_strike(self, index: int) -> bool:
        return self.attack is not None and index >= self.attack.quiet_rounds

    def strikes_within(self, rounds: int) -> bool:
        """Whether any client attacks in the first rounds."""
        return any(any(self.cohorts.draw(i, self._may_strike(i)).malicious) for i in range(rounds))

    def run_round(self, theta: Tensor, plan: Plan) -> tuple[Aggregate, Adoption]:
        updates = self.train(theta, plan)
        updates = self.poison(theta, plan, updates)
        result = self.aggregate(theta, plan, updates)
        return result, self.guard(theta, result)

    def job(self, shard: Samples, client: int, seed: int) -> Job:
        """A client's visit to `shard`, in the round with this seed."""
        seed = derive(seed, "client", client)
        return Job(self.executor.client.batches(shard, generator(seed)), seed)

    def attackers_data(self, count: int) -> Samples:
        """Up to `count` samples, drawn from all the attackers' shards."""
        own = [self.shards.indices[client] for client in self.cohorts.attackers().tolist()]
        pool = torch.cat([self.shards.indices[0][:0], *own])
        order = torch.randperm(len(pool), generator=generator(self.cohorts.seed, "pool"))
        return self.shards.samples[pool[order[:count]]]

    def train(self, theta: Tensor, plan: Plan) -> Tensor:
        """The cohort's honest updates; zero for attackers who have no use for theirs."""
        everyone = not self.attack or self.attack.needs_own_updates or all(plan.malicious)
        with self.stopwatch("train"):
            jobs = [
                self.job(self.shards[client], client, plan.seed) if everyone or not bad else Job([])
                for client, bad in zip(plan.clients, plan.malicious, strict=True)
            ]
            return self.executor.train(theta, jobs)

    def poison(self, theta: Tensor, plan: Plan, updates: Tensor) -> Tensor:
        """Replace the attackers' rows. They report buffers that look honest."""
        if self.attack is None:
            return updates
        with self.stopwatch("attack"), seeded(plan.seed, "attack"):
            self.attack.observe(theta, plan.index)
            bad = [row for row, malicious in enumerate(plan.malicious) if malicious]
            good = [row for row, malicious in enumerate(plan.malicious) if not malicious]
            if not bad:
                return updates
            size, attackers = self.executor.layout.trainable, [plan.clients[row] for row in bad]
            honest, own = updates[good, :size], updates[bad, :size]
            preview = partial(self._preview, theta, plan, updates)
            known = Knowledge(honest, own, theta, attackers, plan.index, plan.seed, preview)
            crafted = self.attack.craft(known).expand_as(own)
            if self.attack_noise:
                noise = torch.empty_like(own).normal_(generator=known.generator("noise"))
                crafted = crafted + self.attack_noise * deviation(known.benign) * noise
            updates[bad, :size] = crafted
            if good and not self.attack.needs_own_updates:
                updates[bad, size:] = updates[good, size:].mean(0)
            return updates

    def _preview(self, theta: Tensor, plan: Plan, updates: Tensor, crafted: Tensor) -> Tensor:
        bad, updates = torch.tensor(plan.malicious, device=updates.device), updates.clone()
        updates[bad, : crafted.shape[1]] = crafted
        before = deepcopy(self.defense.state_dict())
        weights = self.aggregate(theta, plan, updates).weights
        self.defense.load_state_dict(before)
        if weights is None:
            return crafted.new_ones(len(crafted))
        accepted = weights[~bad & (weights > 0)]
        return geometry.ratio(weights[bad], accepted.mean() if len(accepted) else weights.max())

    def aggregate(self, theta: Tensor, plan: Plan, updates: Tensor) -> Aggregate:
        round = Round(
            clients=plan.clients,
            sizes=[len(self.shards.indices[client]) for client in plan.clients],
            theta=theta,
            malicious=plan.malicious if self.defense.clairvoyant else [],
            index=plan.index,
            seed=derive(plan.seed, "defense"),
            stopwatch=self.stopwatch,
        )
        with self.stopwatch("defense"):
            return self.defense.with_buffers(updates, self.executor.layout, round)
