"""`summary.json`, and the lines that end a run."""

import hashlib
import json
import platform
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from typing import Any

import torch

from fl_lightning.data.user.names import listing
from fl_lightning.loop import FederatedLoop
from fl_lightning.outputs.tally import Tally

from .briefing import device_of

_PACKAGES = ("fl_lightning", "torch", "lightning", "torchrl", "tensordict", "numpy")


def summarize(tally: Tally, loop: FederatedLoop, breakdown: dict[str, Any]) -> dict[str, Any]:
    data = loop.data
    idle_attack = loop.attack is not None and not any(
        map(loop.federation.attackers_in, range(loop.rounds))
    )
    digest = hashlib.sha256()
    for tensor in loop.network.state_dict().values():
        digest.update(tensor.cpu().reshape(-1).view(torch.uint8).numpy().tobytes())
    return tally.summary(idle_attack) | {
        "rounds": loop.rounds,
        **json.loads(json.dumps(breakdown), parse_constant=lambda name: None),  # JSON has no NaN
        "model_sha256": digest.hexdigest(),
        "device": device_of(loop.federation.executor),
        "execution": loop.federation.executor.describe(),
        "data": {
            "train": len(data.splits.train) - data.holdout - data.validation,
            "clients": data.clients,
            "holdout": len(loop.federation.shards.holdout),
            "validation": data.validation,
            "test": len(loop.test_set),
            "classes": len(data.splits.classes),
            "sha256": data.checksum,
            "notes": data.splits.notes,
        },
        "versions": {"python": platform.python_version()} | {p: _version(p) for p in _PACKAGES},
    }


def describe(summary: dict[str, Any]) -> list[str]:
    lines = [f"Warning: {warning}" for warning in summary["warnings"]]
    lines.append(f"{summary['rounds']} rounds, {summary['seconds_per_round'] or 0:.2f} s each.")
    if summary["test_accuracy"] is not None:
        lines[-1] += f" Test accuracy {summary['test_accuracy']:.1%}."
    if summary.get("test_auc") is not None:
        balanced = summary["test_balanced_accuracy"]
        lines.append(f"Balanced accuracy {balanced:.1%}, AUC {summary['test_auc']:.3f}.")
    if summary.get("test_rmse") is not None:
        lines[-1] += f" Test RMSE {summary['test_rmse']:.4g}."
    if missed := [c for c, own in summary["test_by_class"].items() if not own["recall"]]:
        lines.append(f"The model gets no test sample of these classes right: {listing(missed)}.")
    if summary["recall"] is not None:
        lines.append(f"Attackers got {summary['attacker_weight_share']:.1%} of the weight.")
    if summary["false_positive_rate"] is not None:
        whose = "all" if summary["recall"] is None else "honest"  # who knows, without an attack
        lines.append(f"{summary['false_positive_rate']:.1%} of {whose} updates were excluded.")
    if "attack_success_rate" in summary:
        lines.append(f"The attack's success rate is {summary['attack_success_rate']:.1%}.")
    return lines


@cache
def _version(package: str) -> str | None:
    try:
        return version(package)
    except PackageNotFoundError:  # run from a checkout that is not installed
        return None
