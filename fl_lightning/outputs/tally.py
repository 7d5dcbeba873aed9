"""Totals over a run's rounds, and what in them calls for a warning."""

import math
from collections import Counter
from collections.abc import Mapping
from statistics import median
from typing import Any

from fl_lightning.core.state import Stateful
from fl_lightning.federation.record import Record, Skip

_EVALUATED = ("test_", "val_", "attack_success_rate")
_COUNTED = ("non_finite", "skipped", "discarded", "rolled_back")
_DETECTION = ("attackers", "attacker_weight_share", "true_positives", "false_positives")


class Tally(Stateful):
    """Detection counts the rounds whose rule gave weights."""

    stateful = ("totals", "last", "seconds", "diverged")

    def __init__(self) -> None:
        self.totals: dict[str, float] = {}
        self.last: dict[str, float] = {}
        self.seconds: list[float] = []
        self.diverged = False

    def add(self, record: Record, seconds: float) -> None:
        self.add_row(record.metrics(), len(record.clients))
        self.seconds.append(seconds)
        honest_dropped = [
            d for d, bad in zip(record.dropped, record.malicious, strict=True) if not bad
        ]
        overflows = all(honest_dropped) if honest_dropped else self.diverged
        self.diverged = overflows or not math.isfinite(self.last.get("test_loss", 0))

    def add_row(self, metrics: Mapping[str, float], cohort: int) -> None:
        """Count a row of `metrics.csv`."""
        totals = Counter(self.totals)
        totals.update({name: int(metrics.get(name, 0)) for name in _COUNTED})
        all_dropped = metrics.get("non_finite") == cohort
        totals.update(rounds=1, all_dropped=int(all_dropped))
        if "attacker_weight_share" in metrics and not all_dropped:  # or the rule had no say
            totals.update({name: metrics[name] for name in _DETECTION})
            totals.update(weighted_rounds=1, honest=int(cohort - metrics["attackers"]))
        self.totals = dict(totals)
        self.last |= {name: value for name, value in metrics.items() if name.startswith(_EVALUATED)}

    def warnings(self, idle_attack: bool) -> list[str]:
        """What a reader must know before any figure, the worst first."""
        totals = Counter(self.totals)
        rounds = totals["rounds"]
        skips = {
            Skip.DROPPED: totals["all_dropped"],
            Skip.DISCARDED: totals["discarded"],
            Skip.EXCLUDED: totals["skipped"] - totals["all_dropped"] - totals["discarded"],
        }
        lines = [f"{n} of {rounds} rounds were skipped: {why}." for why, n in skips.items() if n]
        if rounds and totals["skipped"] == rounds:
            lines[0] = f"Nothing was learnt: the figures are the untrained model's. {lines[0]}"
        if self.diverged:
            lines.append("The model diverged: its loss or its honest updates are not finite.")
        if returns := totals["rolled_back"]:
            lines.append(f"In {returns} rounds the run went back to its last sound model.")
        if dropped := totals["non_finite"]:
            lines.append(f"{dropped} updates were dropped for NaN, infinity or impossible buffers.")
        if idle_attack:
            lines.append("No client attacked, so the run says nothing about the attack.")
        return lines

    def summary(self, idle_attack: bool) -> dict[str, Any]:
        """The part of `summary.json` that follows from the rounds."""
        totals = Counter(self.totals)
        true_positives = totals["true_positives"]
        false_positives = totals["false_positives"]
        return {
            "warnings": self.warnings(idle_attack),
            "rounds": totals["rounds"],
            "test_accuracy": None,
            **{name: value if math.isfinite(value) else None for name, value in self.last.items()},
            "diverged": self.diverged,
            "seconds_per_round": median(self.seconds) if self.seconds else None,
            "attacker_weight_share": _share(
                totals["attacker_weight_share"], totals["weighted_rounds"]
            ),
            "false_positive_rate": _share(false_positives, totals["honest"]),
            "precision": _share(true_positives, true_positives + false_positives),
            "recall": _share(true_positives, totals["attackers"]),
            "non_finite_updates": totals["non_finite"],
            "skipped_rounds": totals["skipped"],
            "discarded_rounds": totals["discarded"],
            "rolled_back_rounds": totals["rolled_back"],
        }


def _share(part: float, whole: float) -> float | None:
    return part / whole if whole else None
