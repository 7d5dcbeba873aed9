"""What happened in a round."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Self

from torch import Tensor

from fl_lightning.defenses.base import Aggregate


class Skip(StrEnum):
    """Why a round's updates did not reach the model."""

    DROPPED = "no update was finite and well-formed"
    EXCLUDED = "the defence excluded every update"
    DISCARDED = "the new model's weights or outputs overflowed"


@dataclass
class Record:
    """A round, for the callbacks to turn into logs, files and pictures.

    Attributes:
        round: Counted from 1.
        clients: The cohort as the server knows it; the lists below are in its order.
        names: Of the clients whose shards they have.
        sizes: Their numbers of samples.
        malicious: Who sent a poisoned update.
        weights: Each client's share, or None under a rule that gives none.
        dropped: Whose update was not finite.
        cues: What the defence measured of each client.
        scalars: Figures of the round as a whole.
        images: Reconstructions `[clients, images, channels, height, width]` of the finite updates.
        seconds: Wall time by phase.
        skip: Why the updates did not reach the model, if they did not.
        rolled_back: Whether the run went back to an earlier model.
        logged: What callbacks have logged in the round.
        reasons: Why each client got little or no weight, if the defence says so.
    """

    round: int
    clients: list[int]
    names: list[str]
    sizes: list[int]
    malicious: list[bool]
    weights: list[float] | None
    dropped: list[bool]
    cues: dict[str, list[float]] = field(default_factory=dict)
    scalars: dict[str, float] = field(default_factory=dict)
    images: Tensor | None = None
    seconds: dict[str, float] = field(default_factory=dict)
    skip: Skip | None = None
    rolled_back: bool = False
    logged: dict[str, float] = field(default_factory=dict)
    reasons: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, result: Aggregate, **known: Any) -> Self:
        """From a rule's result, and the fields that it lacks."""
        count = len(known["clients"])
        return cls(
            weights=None if result.weights is None else result.weights[:count].tolist(),
            dropped=result.dropped[:count].tolist(),
            cues={name: values[:count].tolist() for name, values in result.cues.items()},
            scalars=dict(result.scalars),
            images=result.images,
            reasons=result.reasons[:count] or [""] * count,
            **known,
        )

    def reason(self, row: int) -> str:
        given = self.reasons[row] if self.reasons else ""
        return given or ("not finite" if self.dropped[row] else "excluded" * self.excluded[row])

    @property
    def excluded(self) -> list[bool]:
        return self.dropped if self.weights is None else [w == 0 for w in self.weights]

    def metrics(self) -> dict[str, float]:
        """The scalars, with how well the weights told the attackers from the honest."""
        metrics: dict[str, float] = {
            "attackers": sum(self.malicious),
            "excluded": sum(self.excluded),
            "non_finite": sum(self.dropped),
            "skipped": int(self.skip is not None),
            "discarded": int(self.skip is Skip.DISCARDED),
            "rolled_back": int(self.rolled_back),
        }
        if self.weights is not None:
            rows = list(zip(self.malicious, self.weights, strict=True))
            metrics |= {
                "attacker_weight_share": sum(w for bad, w in rows if bad),
                "true_positives": sum(bad and w == 0 for bad, w in rows),
                "false_positives": sum(not bad and w == 0 for bad, w in rows),
            }
        return self.logged | self.scalars | metrics
