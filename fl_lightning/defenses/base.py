"""What every aggregation rule shares."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import Self

import torch
from torch import Tensor

from fl_lightning.core import geometry
from fl_lightning.core.errors import UserError
from fl_lightning.core.layout import Layout
from fl_lightning.core.seeding import seeded
from fl_lightning.core.state import Stateful
from fl_lightning.defenses.server import Round, Server


@dataclass(frozen=True)
class Aggregate:
    """A rule's answer.

    Attributes:
        update: `[d]`, to be added to the global model.
        weights: `[n]` shares that sum to 1, or are all 0 where the round is skipped; None where
            the rule has no per-client weights. They leave out any limit on an update's length.
        dropped: `[n]`, True for the updates that were not finite or had impossible buffers.
        cues: Named `[n]` measurements, to be logged.
        scalars: Named metrics, to be logged.
        images: Reconstructions, to be logged.
        reasons: In plain words, why each update got little or no weight, if the rule says so.
    """

    update: Tensor
    weights: Tensor | None = None
    dropped: Tensor = field(default_factory=lambda: torch.zeros(0, dtype=torch.bool))
    cues: dict[str, Tensor] = field(default_factory=dict)
    scalars: dict[str, float] = field(default_factory=dict)
    images: Tensor | None = None
    reasons: list[str] = field(default_factory=list)

    @classmethod
    def mean(cls, updates: Tensor, scores: Tensor, factors: Tensor | float = 1) -> Self:
        """The mean in proportion to `scores` of the updates, each scaled by its factor."""
        weights = geometry.shares(scores.to(updates.device, torch.float64))
        return cls(geometry.combine(weights * factors, updates), weights.float())

    def among(self, kept: Tensor) -> Self:
        """From a result for the rows marked in `kept`, the result for all rows."""

        def spread(values: Tensor, fill: float) -> Tensor:
            whole = values.new_full(kept.shape, fill)
            return whole.masked_scatter(kept.to(values.device), values)

        reasons = iter(self.reasons)
        return replace(
            self,
            reasons=[next(reasons, "") if here else "" for here in kept.tolist()],
            weights=None if self.weights is None else spread(self.weights, 0),
            cues={name: spread(values, torch.nan) for name, values in self.cues.items()},
        )


class Defense(Stateful, ABC):
    """An aggregation rule. Implement `aggregate`; call the rule itself to use it."""

    clairvoyant: bool = False
    """Whether the rule is told who is malicious."""

    follows_clients: bool = False
    """Whether the rule needs each row to be one known client's."""

    _server: Server | None = None

    @property
    def server(self) -> Server:
        if self._server is None:
            raise UserError(f"{type(self).__name__} needs a server: call its setup() first")
        return self._server

    def setup(self, server: Server) -> None:
        """Called once, before the first round and before any state is loaded."""
        self._server = server
        self.check(server.cohort)

    def check(self, cohort: int) -> None:
        """Refuse settings that cannot work with this many updates."""

    def __call__(self, updates: Tensor, round: Round | None = None) -> Aggregate:
        """Aggregate `[n, d]` updates, leaving them unchanged. Non-finite ones get no weight."""
        if updates.dim() != 2 or not updates.is_floating_point():
            raise UserError(f"updates must be floats [n, d], not {updates.dtype} {updates.shape}")
        self.check(len(updates))
        return self._without_non_finite(updates.detach(), round or Round())

    def with_buffers(self, updates: Tensor, layout: Layout, round: Round) -> Aggregate:
        """Aggregate updates to a whole flat model. One with impossible buffers is dropped."""
        parameters, changes = updates.split([layout.trainable, layout.size - layout.trainable], 1)
        possible = layout.possible_buffers(round.model, updates)
        if not possible.all():
            parameters = parameters.where(possible[:, None], torch.nan)
        with seeded(round.seed):
            result = self._without_non_finite(parameters.detach(), round)
        buffers = changes.new_zeros(changes.shape[1])
        usable = ~result.dropped.to(changes.device)
        weights = usable.float() if result.weights is None else result.weights.to(changes.device)
        if len(buffers) and weights.any():
            buffers = self.aggregate_buffers(changes[usable], weights[usable])
        return replace(result, update=torch.cat([result.update, buffers]))

    def _without_non_finite(self, updates: Tensor, round: Round) -> Aggregate:
        kept = geometry.finite(updates)
        return replace(self.aggregate_some(updates, round, kept), dropped=~kept)

    def aggregate_some(self, updates: Tensor, round: Round, kept: Tensor) -> Aggregate:
        """Aggregate the rows marked in `kept`. With none, the model stays as it is."""
        rows = kept.nonzero().flatten().tolist()
        if not rows:
            return Aggregate(updates.new_zeros(updates.shape[1]), kept.float())
        if len(rows) == len(updates):
            return self.aggregate(updates, round.only(rows))
        return self.aggregate(updates[kept], round.only(rows)).among(kept)

    @abstractmethod
    def aggregate(self, updates: Tensor, round: Round) -> Aggregate:
        """Aggregate one or more finite updates, without changing them."""

    def aggregate_buffers(self, changes: Tensor, weights: Tensor) -> Tensor:
        """Combine the changes to float buffers, such as BatchNorm's statistics.

        It is the cohort's median or, if no majority has weight, the median of those who do. Where
        they are too few to outvote one, the cohort's median votes too. No change breaks a tie.
        """
        accepted = changes[weights > 0]
        votes = changes if 2 * len(accepted) > len(changes) else accepted
        if len(votes) < 3:
            votes = torch.cat([votes, geometry.median(changes)[None]])
        if len(votes) % 2 == 0:
            votes = torch.cat([votes, torch.zeros_like(votes[:1])])
        return geometry.median(votes)
