"""A run in a few figures."""

import hashlib
import math
import platform
from collections import Counter
from importlib.metadata import PackageNotFoundError, version
from statistics import median
from typing import Any

from fl_lightning import FederatedLoop
from fl_lightning.record import Record
from fl_lightning.state import Stateful

_LAST = ("test_accuracy", "test_loss", "attack_success_rate")
_SUMMED = ("attackers", "attacker_weight_share", "true_positives", "false_positives")
_PACKAGES = ("fl_lightning", "torch", "lightning", "torchrl", "tensordict", "numpy")


class Tally(Stateful):
    """Totals over the rounds. Detection counts the rounds whose rule gave weights."""

    stateful = ("totals", "last", "seconds", "diverged")

    def __init__(self) -> None:
        self.totals: dict[str, float] = {}
        self.last: dict[str, float] = {}
        self.seconds: list[float] = []
        self.diverged = False

    def add(self, record: Record, seconds: float) -> None:
        figures, totals = record.figures(), Counter(self.totals)
        totals.update({key: figures[key] for key in ("non_finite", "skipped")})
        if record.weights is not None and not all(record.dropped):  # or the rule had no say
            totals.update({key: figures[key] for key in _SUMMED})
            totals.update(weighted_rounds=1, honest=record.malicious.count(False))
        self.totals = dict(totals)
        self.last |= {key: figures[key] for key in _LAST if key in figures}
        self.seconds.append(seconds)
        honest_overflow = [
            d for d, bad in zip(record.dropped, record.malicious, strict=True) if not bad
        ]
        self.diverged = not math.isfinite(self.last.get("test_loss", 0)) or (
            all(honest_overflow) if honest_overflow else self.diverged
        )

    def summary(self, loop: FederatedLoop) -> dict[str, Any]:
        totals, corpus = Counter(self.totals), loop.data.corpus
        caught, wronged = totals["true_positives"], totals["false_positives"]
        digest = hashlib.sha256()
        for tensor in loop.network.state_dict().values():
            digest.update(tensor.cpu().contiguous().numpy().tobytes())
        return {
            "rounds": loop.rounds,
            "test_accuracy": None,
            **{key: value if math.isfinite(value) else None for key, value in self.last.items()},
            "diverged": self.diverged,
            "seconds_per_round": median(self.seconds) if self.seconds else None,
            "attacker_weight_share": _share(
                totals["attacker_weight_share"], totals["weighted_rounds"]
            ),
            "false_positive_rate": _share(wronged, totals["honest"]),
            "precision": _share(caught, caught + wronged),
            "recall": _share(caught, totals["attackers"]),
            "non_finite_updates": totals["non_finite"],
            "skipped_rounds": totals["skipped"],
            "model_sha256": digest.hexdigest(),
            "data": {
                "train": len(corpus.train) - loop.data.holdout,
                "clients": loop.data.clients,
                "holdout": loop.data.holdout,
                "test": len(corpus.test),
                "classes": len(corpus.classes),
                "sha256": loop.data.checksum,
            },
            "versions": {"python": platform.python_version()} | {p: _version(p) for p in _PACKAGES},
        }


def describe(summary: dict[str, Any]) -> list[str]:
    """The lines printed when a run ends."""
    lines = [f"{summary['rounds']} rounds, {summary['seconds_per_round'] or 0:.2f} s each."]
    if summary["test_accuracy"] is not None:
        lines[0] += f" Test accuracy {summary['test_accuracy']:.1%}."
    if summary["diverged"]:
        lines.append("The model diverged: its loss or its honest updates are not finite.")
    if summary["skipped_rounds"]:
        lines.append(f"In {summary['skipped_rounds']} rounds no update was accepted.")
    if summary["recall"] is not None:
        lines.append(f"Attackers got {summary['attacker_weight_share']:.1%} of the weight.")
    if summary["false_positive_rate"] is not None:
        lines.append(f"{summary['false_positive_rate']:.1%} of honest updates were excluded.")
    if "attack_success_rate" in summary:
        lines.append(f"The attack's success rate is {summary['attack_success_rate']:.1%}.")
    return lines


def _share(part: float, whole: float) -> float | None:
    return part / whole if whole else None


def _version(package: str) -> str | None:
    try:
        return version(package)
    except PackageNotFoundError:  # run from a checkout that is not installed
        return None
