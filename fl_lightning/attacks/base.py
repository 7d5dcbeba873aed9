"""What every attack shares."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch import Tensor

from fl_lightning.attacks.context import Context
from fl_lightning.core import seeding
from fl_lightning.core.errors import UserError
from fl_lightning.core.state import Stateful
from fl_lightning.data.samples import Samples


@dataclass(frozen=True)
class Knowledge:
    """What the attackers know of this round. Updates cover the trainable parameters only.

    Attributes:
        honest: `[n - m, d]`, the honest clients' updates.
        own: `[m, d]`, what the attackers would send if honest. It is zero unless the attack sets
            `needs_own_updates` or the round has no honest client.
        theta: The global model, buffers included.
        attackers: Their client numbers.
        index: Rounds before this one.
        seed: Of this round.
        preview: Given poisoned updates `[m, d]`, the weight that the real defence would give each,
            as a multiple of an accepted honest client's.
        outcome: Given the same, the update that the real defence would make of the round.
    """

    honest: Tensor
    own: Tensor
    theta: Tensor
    attackers: list[int] = field(default_factory=list)
    index: int = 0
    seed: int = 0
    preview: Callable[[Tensor], Tensor] = lambda crafted: crafted.new_ones(len(crafted))
    outcome: Callable[[Tensor], Tensor] = lambda crafted: crafted.mean(0)

    @property
    def m(self) -> int:
        return len(self.own)

    @property
    def n(self) -> int:
        return len(self.honest) + len(self.own)

    @property
    def benign(self) -> Tensor:
        """The honest updates or, where there is none, the attackers' own."""
        return self.honest if len(self.honest) else self.own

    def generator(self, purpose: str) -> torch.Generator:
        return seeding.generator(self.seed, purpose, device=self.theta.device)


def deviation(rows: Tensor) -> Tensor:
    """Each coordinate's sample standard deviation; 0 for a single row."""
    return ((rows - rows.mean(0)).square_().sum(0) / max(1, len(rows) - 1)).sqrt_()


class Attack(Stateful, ABC):
    """A way to poison updates. Implement `craft`."""

    needs_own_updates: bool = False
    """Whether the attackers first train honestly."""

    needs_classes: bool = False
    """Whether the attack is refused under regression."""

    quiet_rounds: int = 0
    """Rounds in which the attack only watches."""

    _context: Context | None = None

    @property
    def context(self) -> Context:
        if self._context is None:
            raise UserError(f"{type(self).__name__} needs a context: call its setup() first")
        return self._context

    def setup(self, context: Context) -> None:
        """Called once, before the first round and before any state is loaded."""
        if self.needs_classes:
            context.executor.task.require_classes(self)
        self._context = context

    def observe(self, theta: Tensor, index: int) -> None:
        """Called every round with the global model, whether or not an attacker was drawn."""

    @abstractmethod
    def craft(self, known: Knowledge) -> Tensor:
        """The attackers' updates: `[m, d]`, or `[d]` if all send the same."""

    def craft_buffers(self, known: Knowledge, changes: Tensor) -> Tensor:
        """The attackers' changes to the buffers, given some that look honest."""
        return changes

    def withheld(self, samples: Samples) -> Tensor | None:
        """Which samples the scenario takes out of every shard. The attack learns nothing here."""
        return None

    def success(self, predict: Callable[[Samples], Tensor], test: Samples) -> float | None:
        """A targeted attack's success rate, for the metrics alone."""
        return None
