"""Who takes part in a round, and who of them attacks."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from fl_lightning.core.errors import UserError, check_fraction, check_range, suggestion
from fl_lightning.core.seeding import derive, generator

USUAL_COHORT = 10
MOST_A_ROUND = 20_000  # most rules compare every pair of updates


@dataclass(frozen=True)
class Plan:
    """A round's cohort in ascending order, who of it sends a poisoned update, and its seed.

    `clients` own the shards; `identities` are who the server takes them for.
    """

    index: int
    clients: list[int]
    malicious: list[bool]
    seed: int
    identities: list[int]


@dataclass(frozen=True)
class Cohorts:
    """Draws the plans. `FederatedLoop` describes the settings."""

    clients: int
    clients_per_round: int
    malicious_fraction: float = 0.0
    attackers_per_round: int | None = None
    attack_start: int = 0
    attack_probability: float = 1.0
    seed: int = 0
    attack_stop: int | None = None
    chosen_attackers: tuple[int, ...] | None = None
    new_identities: bool = False
    client_dropout: float = 0.0
    attack_every: int = 1

    def __post_init__(self) -> None:
        if not 1 <= self.clients_per_round <= self.clients:
            raise UserError(
                f"model.clients_per_round is {self.clients_per_round}, but must be between 1 and "
                f"data.clients ({self.clients})"
            )
        check_range("model.clients_per_round", self.clients_per_round, 1, MOST_A_ROUND)
        check_range("model.malicious_fraction", self.malicious_fraction, 0, 1)
        check_range("model.attack_start", self.attack_start, 0)
        check_range("model.attack_probability", self.attack_probability, 0, 1)
        check_range("model.attack_every", self.attack_every, 1)
        check_fraction("model.client_dropout", self.client_dropout)
        if self.attack_stop is not None:
            check_range("model.attack_stop", self.attack_stop, self.attack_start + 1)
        if self.attackers_per_round is not None:
            attackers = len(self.attackers())
            fewest = max(0, self.clients_per_round - (self.clients - attackers))
            most = min(attackers, self.clients_per_round)
            check_range("model.attackers_per_round", self.attackers_per_round, fewest, most)

    def check_attack(self, rounds: int | None, quiet_rounds: int) -> None:
        """Refuse an attack that is asked for and can never happen. A 0 asks for none."""
        asked = self.malicious_fraction if self.chosen_attackers is None else len(self.attackers())
        if 0 in (asked, self.attackers_per_round, self.attack_probability):
            return
        if not len(self.attackers()):
            raise UserError(
                f"model.malicious_fraction is {self.malicious_fraction}, which makes none of "
                f"{self.clients} clients an attacker; set it to {1 / self.clients:.2g} for one"
            )
        starts = {
            "model.attack_start is": self.attack_start,
            "the attack watches for": quiet_rounds,
        }
        if self.attack_stop is not None and self.attack_stop <= quiet_rounds:
            raise UserError(
                f"the attack watches for {quiet_rounds} rounds, until after model.attack_stop"
            )
        for cause, start in starts.items():
            if rounds is not None and 0 <= rounds <= start and start:
                raise UserError(
                    f"{cause} {start} rounds and trainer.max_epochs is {rounds}, so the attack "
                    "would never begin"
                )

    def attackers(self) -> torch.Tensor:
        """The clients that the attacker controls."""
        if self.chosen_attackers is not None:
            return torch.tensor(self.chosen_attackers, dtype=torch.long)
        order = torch.randperm(self.clients, generator=generator(self.seed, "attackers"))
        return order[: round(self.malicious_fraction * self.clients)]

    def draw(self, index: int, attack: bool = True) -> Plan:
        """The plan of a round. Its cohort is the same with and without an attack."""
        seed = derive(self.seed, "round", index)
        controlled = torch.zeros(self.clients, dtype=torch.bool).index_fill(0, self.attackers(), 1)
        order = torch.randperm(self.clients, generator=generator(seed, "cohort"))
        if (fixed := self.attackers_per_round) is not None:
            order = torch.cat([order[controlled[order]][:fixed], order[~controlled[order]]])
        cohort = order[: self.clients_per_round].sort().values
        if self.client_dropout:
            luck = torch.rand(len(cohort), generator=generator(seed, "dropout"))
            cohort = cohort[(luck >= self.client_dropout) | (luck == luck.max())]
        lucky = torch.rand((), generator=generator(seed, "strike")).item() < self.attack_probability
        in_window = self.attack_start <= index < (self.attack_stop or math.inf)
        in_window &= (index - self.attack_start) % self.attack_every == 0
        malicious = controlled[cohort] & (attack and lucky and in_window)
        strangers = cohort + (index + 1) * self.clients
        identities = strangers.where(malicious & self.new_identities, cohort)
        return Plan(index, cohort.tolist(), malicious.tolist(), seed, identities.tolist())


def clients_named(wanted: Sequence[int | str], names: list[str]) -> tuple[int, ...]:
    """Each is a client's name or, failing that, its number."""
    numbers = {str(number): number for number in range(len(names))}
    numbers |= {name: number for number, name in enumerate(names)}
    for name in map(str, wanted):
        if name not in numbers:
            raise UserError(f"model.attackers: there is no client {name}{suggestion(name, names)}")
    return tuple(dict.fromkeys(numbers[str(name)] for name in wanted))
