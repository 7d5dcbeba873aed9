"""The steps of a round, for the real run and for the simulations of it."""

from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import partial

import torch
from torch import Tensor

from fl_lightning.attacks.base import Attack, Knowledge, deviation
from fl_lightning.attacks.context import Context
from fl_lightning.client import Visit
from fl_lightning.core import geometry
from fl_lightning.core.seeding import derive, generator, seeded
from fl_lightning.core.timing import Stopwatch
from fl_lightning.data import Samples, Shards
from fl_lightning.data.augmentation import augmented
from fl_lightning.defenses.base import Aggregate, Defense
from fl_lightning.defenses.server import Round, Server
from fl_lightning.execution import Executor, Job
from fl_lightning.federation.guard import Adoption, ModelGuard
from fl_lightning.federation.sampling import Cohorts, Plan
from fl_lightning.federation.server_optimizers import ServerOptimizer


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
    optimizer: ServerOptimizer | None = None
    stopwatch: Stopwatch = field(default_factory=Stopwatch)

    def start(self) -> None:
        """Introduce the defence and the attack to the federation."""
        self._unused_defense = deepcopy(self.defense)
        sizes = [len(shard) for shard in self.shards.indices]
        self.server = Server(
            executor=self.executor,
            holdout=self.shards.holdout,
            cohort=self.cohorts.clients_per_round,
            client_steps=self.executor.client.steps_on(round(sum(sizes) / len(sizes))),
            seed=self.cohorts.seed,
            resumed=self.resumed,
        )
        self.guard = ModelGuard(self.server, self.optimizer)
        self.client_states: dict[int, dict[str, Tensor]] = {}
        self.defense.setup(self.server)
        if self.attack:
            self.attack.setup(self.attack_context())
            if (withheld := self.attack.withheld(self.shards.samples)) is not None:
                self.shards = self.shards.without(withheld)

    def attack_context(self) -> Context:
        attackers = self.cohorts.attackers().tolist()
        own = {client: client for client in attackers}  # any other is a KeyError
        return Context(
            executor=self.executor,
            shard=lambda client: self.shards[own[client]],
            attackers=attackers,
            like=self.shards.samples[:0],
            classes=self.shards.classes,
            clients=len(self.shards),
            cohort=self.server.cohort,
            client_steps=self.server.client_steps,
            holdout_size=len(self.shards.holdout),
            defense=self._unused_defense,
            job=self.job,
            simulate=self._simulate,
            seed=self.cohorts.seed,
            resumed=self.resumed,
            vocabulary=self.shards.vocabulary,
        )

    def _simulate(self, shards: Shards, defense: Defense, attack: Attack, seed: int) -> Federation:
        cohorts = replace(self.cohorts, attack_start=0, attack_stop=None, attack_every=1, seed=seed)
        simulated = replace(
            self, shards=shards, cohorts=cohorts, defense=defense, attack=attack, resumed=False
        )
        simulated.start()
        return simulated

    def attackers_in(self, index: int) -> int:
        return sum(self.cohorts.draw(index, self._may_strike(index)).malicious)

    def next_model(self, theta: Tensor, index: int) -> Tensor:
        _, adoption = self.run_round(theta, self.draw(index))
        return adoption.model

    def draw(self, index: int) -> Plan:
        self.stopwatch = Stopwatch()
        return self.cohorts.draw(index, self._may_strike(index))

    def _may_strike(self, index: int) -> bool:
        return self.attack is not None and index >= self.attack.quiet_rounds

    def run_round(self, theta: Tensor, plan: Plan) -> tuple[Aggregate, Adoption]:
        updates = self.train(theta, plan)
        updates = self.poison(theta, plan, updates)
        result = self.aggregate(theta, plan, updates)
        return result, self.guard(theta, result)

    def job(self, shard: Samples, client: int, index: int, seed: int) -> Job:
        """A client's visit to `shard`, in the round with this index and seed."""
        seed = derive(seed, "client", client)
        batches = self.executor.client.batches(shard, generator(seed))
        if self.shards.augment:
            draw = generator(seed, "augmentation")
            batches = [(augmented(inputs, draw), labels) for inputs, labels in batches]
        return Job(batches, seed, Visit(client, index, self.client_states.setdefault(client, {})))

    def train(self, theta: Tensor, plan: Plan) -> Tensor:
        """The cohort's honest updates; zero for attackers who have no use for theirs."""
        everyone = not self.attack or self.attack.needs_own_updates or all(plan.malicious)
        with self.stopwatch("train"):
            jobs = [
                self.job(self.shards[client], client, plan.index, plan.seed)
                if everyone or not bad
                else Job([])
                for client, bad in zip(plan.clients, plan.malicious, strict=True)
            ]
            return self.executor.train(theta, jobs)

    def poison(self, theta: Tensor, plan: Plan, updates: Tensor) -> Tensor:
        """Replace the attackers' rows."""
        if self.attack is None:
            return updates
        with self.stopwatch("attack"), seeded(plan.seed, "attack"):
            self.attack.observe(theta, plan.index)
            bad = [row for row, malicious in enumerate(plan.malicious) if malicious]
            good = [row for row, malicious in enumerate(plan.malicious) if not malicious]
            if not bad:
                return updates
            size = self.executor.layout.trainable
            attackers = [plan.clients[row] for row in bad]
            honest = updates[good, :size]
            own = updates[bad, :size]
            trial = partial(self._trial, theta, plan, updates)
            known = Knowledge(
                honest,
                own,
                theta,
                attackers,
                plan.index,
                plan.seed,
                preview=lambda crafted: _relative_weights(trial(crafted), bad, good),
                outcome=lambda crafted: trial(crafted).update[:size],
            )
            crafted = self.attack.craft(known).expand_as(own)
            if self.attack_noise:
                noise = torch.empty_like(own).normal_(generator=known.generator("noise"))
                crafted = crafted + self.attack_noise * deviation(known.benign) * noise
            updates[bad, :size] = crafted
            if good and not self.attack.needs_own_updates:
                updates[bad, size:] = updates[good, size:].mean(0)
            updates[bad, size:] = self.attack.craft_buffers(known, updates[bad, size:])
            return updates

    def _trial(self, theta: Tensor, plan: Plan, updates: Tensor, crafted: Tensor) -> Aggregate:
        """What the defence would make of these poisoned updates. It keeps no memory of it."""
        updates = updates.clone()
        updates[torch.tensor(plan.malicious, device=updates.device), : crafted.shape[1]] = crafted
        before = deepcopy(self.defense.state_dict())
        result = self.aggregate(theta, plan, updates)
        self.defense.load_state_dict(before)
        return result

    def sizes(self, plan: Plan) -> list[int]:
        return [len(self.shards.indices[client]) for client in plan.clients]

    def aggregate(self, theta: Tensor, plan: Plan, updates: Tensor) -> Aggregate:
        round = Round(
            clients=plan.identities,
            sizes=self.sizes(plan),
            theta=theta,
            malicious=plan.malicious if self.defense.clairvoyant else [],
            index=plan.index,
            seed=derive(plan.seed, "defense"),
            stopwatch=self.stopwatch,
        )
        with self.stopwatch("defense"):
            return self.defense.with_buffers(updates, self.executor.layout, round)


def _relative_weights(result: Aggregate, bad: list[int], good: list[int]) -> Tensor:
    """The attackers' weights, as multiples of an accepted honest client's."""
    if result.weights is None:
        return result.update.new_ones(len(bad))
    weights = result.weights.to(result.update)
    accepted = weights[good][weights[good] > 0]
    return geometry.ratio(weights[bad], accepted.mean() if len(accepted) else weights.max())
