"""Reads a study's folder, or one run's, into data frames."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import pandas as pd
import yaml

from fl_lightning import UserError
from fl_lightning.studies.cell_run import ERROR_FILE
from fl_lightning.studies.sweeping import MANIFEST

CEILING = "Oracle"
KEYS = ["setting", "defense", "attack"]
_FROM_SUMMARY = (
    "seconds_per_round",
    "attacker_weight_share",
    "false_positive_rate",
    "precision",
    "recall",
)


@dataclass(frozen=True)
class Results:
    """`runs` has a row for each finished run, in the study's order, and `others` the name and state
    of each other cell. A run's setting is its levels on the axes besides defence and attack."""

    title: str
    runs: pd.DataFrame
    others: list[tuple[str, str]]
    published: dict[str, dict[str, dict[str, float]]]

    @classmethod
    def read(cls, folder: Path) -> Self:
        try:
            if (folder / MANIFEST).is_file():
                return cls._of_study(folder)
            if not (folder / "summary.json").is_file():
                raise UserError(f"{folder} holds neither a study nor a run that has ended")
            return cls(folder.resolve().name, _frame([_run(folder, {})]), [], {})
        except UserError:
            raise
        except (OSError, ValueError, KeyError, yaml.YAMLError) as error:
            raise UserError(f"a file in {folder} is missing or damaged: {error}") from error

    @classmethod
    def _of_study(cls, folder: Path) -> Self:
        study, runs, others = json.loads((folder / MANIFEST).read_text()), [], []
        for cell in study["cells"]:
            home = folder / "cells" / cell["name"]
            if (home / ERROR_FILE).exists():
                others.append((cell["name"], f"failed: {(home / ERROR_FILE).read_text().strip()}"))
            elif (home / "summary.json").exists() and not _summary(home)["interrupted"]:
                runs.append(_run(home, cell["labels"]))
            else:
                others.append((cell["name"], "unfinished" if home.exists() else "not run"))
        return cls(study["title"], _frame(runs), others, study["published"])


def _summary(folder: Path) -> dict[str, Any]:
    return json.loads((folder / "summary.json").read_text())


def metrics(folder: Path) -> pd.DataFrame:
    return pd.read_csv(folder / "metrics.csv", index_col="round")


def clients(folder: Path) -> pd.DataFrame:
    return pd.read_csv(folder / "clients.csv")


def _class_name(choice: dict[str, Any] | None) -> str:
    return choice["class_path"].rpartition(".")[2] if choice else "none"


def _most_excluded(visits: pd.DataFrame) -> float:
    """The largest share of its visits on which a client that never attacked had no weight."""
    visits = visits.dropna(subset="weight")
    honest = visits[~visits["client"].isin(visits["client"][visits["malicious"] == 1])]
    return (honest["weight"] == 0).groupby(honest["client"]).mean().max()


def _run(folder: Path, labels: dict[str, str]) -> dict[str, Any]:
    config, summary = yaml.safe_load((folder / "config.yaml").read_text()), _summary(folder)
    last = metrics(folder).tail(config["model"]["evaluate_last"])
    last = last.reindex(columns=["test_accuracy", "attack_success_rate"]).mean()
    weighed = summary["false_positive_rate"] is not None
    levels = {axis: level for axis, level in labels.items() if axis not in KEYS[1:]}
    # A bare number says nothing without the name of its axis.
    names = [f"{a.rpartition('.')[2]} {v}" if is_number(v) else v for a, v in levels.items()]
    return {
        "folder": folder,
        "labels": labels,
        "levels": levels,
        "setting": ", ".join(names),
        **{key: labels.get(key) or _class_name(config[key]) for key in KEYS[1:]},
        "seed": config["seed_everything"],
        "rounds": summary["rounds"],
        "last": config["model"]["evaluate_last"],
        "diverged": summary["diverged"],
        "accuracy": last["test_accuracy"],
        "success": last["attack_success_rate"],
        "most_excluded": _most_excluded(clients(folder)) if weighed else float("nan"),
        **{key: float("nan") if summary[key] is None else summary[key] for key in _FROM_SUMMARY},
    }


def is_number(text: str) -> bool:
    return bool(pd.notna(pd.to_numeric(text, errors="coerce")))


def _frame(runs: list[dict[str, Any]]) -> pd.DataFrame:
    """Adds each run's ceiling: the Oracle of its seed that shares all its levels. One without an
    axis serves every level of it, unless a closer one exists."""
    oracles = sorted((r for r in runs if r["defense"] == CEILING), key=lambda r: -len(r["labels"]))
    for run in runs:
        wanted = (run["labels"] | {"defense": CEILING}).items()
        fits = (o for o in oracles if o["seed"] == run["seed"] and o["labels"].items() <= wanted)
        oracle = next(fits, {"accuracy": float("nan"), "folder": None})
        run["ceiling"], run["ceiling_folder"] = oracle["accuracy"], oracle["folder"]
        run["gap"] = run["ceiling"] - run["accuracy"]
    frame = pd.DataFrame(runs)
    for key in KEYS if runs else ():
        frame[key] = pd.Categorical(frame[key], frame[key].unique())
    return frame
