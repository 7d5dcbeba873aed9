"""`summary.json`, and the lines that end a run."""

import hashlib
import platform
from importlib.metadata import PackageNotFoundError, version
from typing import Any

import torch

from fl_lightning.loop import FederatedLoop
from fl_lightning.outputs.tally import Tally

_PACKAGES = ("fl_lightning", "torch", "lightning", "torchrl", "tensordict", "numpy")


def summarize(tally: Tally, loop: FederatedLoop) -> dict[str, Any]:
    data = loop.data
    idle_attack = loop.attack is not None and not any(
        map(loop.federation.attackers_in, range(loop.rounds))
    )
    digest = hashlib.sha256()
    for tensor in loop.network.state_dict().values():
        digest.update(tensor.cpu().reshape(-1).view(torch.uint8).numpy().tobytes())
    return tally.summary(idle_attack) | {
        "rounds": loop.rounds,
        "model_sha256": digest.hexdigest(),
        "data": {
            "train": len(data.splits.train) - data.holdout,
            "clients": data.clients,
            "holdout": data.holdout,
            "test": len(data.splits.test),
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
    if summary["recall"] is not None:
        lines.append(f"Attackers got {summary['attacker_weight_share']:.1%} of the weight.")
    if summary["false_positive_rate"] is not None:
        lines.append(f"{summary['false_positive_rate']:.1%} of honest updates were excluded.")
    if "attack_success_rate" in summary:
        lines.append(f"The attack's success rate is {summary['attack_success_rate']:.1%}.")
    return lines


def _version(package: str) -> str | None:
    try:
        return version(package)
    except PackageNotFoundError:  # run from a checkout that is not installed
        return None
