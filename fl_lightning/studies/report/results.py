"""Reads a study's folder, or one run's, into data frames."""

import math
from dataclasses import dataclass
from io import StringIO
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import yaml

from fl_lightning.core.errors import UserError
from fl_lightning.core.migration import Tree
from fl_lightning.outputs import folders
from fl_lightning.outputs.tally import Tally
from fl_lightning.studies.report.tuning import tune
from fl_lightning.studies.sweep.cell_run import ERROR_FILE
from fl_lightning.studies.sweep.fingerprint import differences, stored_fingerprint
from fl_lightning.studies.sweep.study import CONTEST, TUNING
from fl_lightning.studies.sweep.sweeping import MANIFEST, read_manifest

CEILING = "Oracle"
MORE_METRICS = {
    "test_balanced_accuracy": "Balanced accuracy",
    "test_auc": "AUC",
    "test_f1": "F1",
    "test_rmse": None,  # no percentage
}
MOSTLY_SKIPPED = 0.5  # the share of rounds from which a run's warnings open the report
_VALIDATION = ("val_accuracy", "val_attack_success_rate", "val_rmse")
LIFESPAN_SUCCESS = 0.5  # below which a backdoor counts as forgotten
_NOT_CUES = ("round", "client", "name", "malicious", "weight", "samples", "reason")
_MOST_CUES = 12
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
    tuning: pd.DataFrame | None = None
    one_run: bool = False

    @classmethod
    def read(cls, folder: Path) -> Self:
        try:
            if folders.stored_settings(folder):
                return cls(folder.resolve().name, _frame([_run(folder, {})]), [], {}, one_run=True)
            if not (folder / MANIFEST).is_file():
                raise UserError(f"{folder} holds neither a study nor a run")
            return cls._of_study(folder)
        except UserError:
            raise
        except (OSError, ValueError, KeyError, yaml.YAMLError) as error:
            raise UserError(f"a file in {folder} is missing or damaged: {error}") from error

    @classmethod
    def _of_study(cls, folder: Path) -> Self:
        study = read_manifest(folder)
        runs = []
        others = []
        for cell in study["cells"]:
            home = folder / "cells" / cell["name"]
            if lack := _why_unfinished(home, cell.get("max_epochs")):
                others.append((cell["name"], lack))
            else:
                runs.append(_run(home, cell["labels"]))
        chosen, tuning = tune(_frame(runs))
        return cls(study["title"], chosen, others, study["published"], tuning)

    @property
    def alarms(self) -> list[str]:
        """What a reader must know before any figure."""
        runs = self.runs.to_dict("records")
        alone = len(runs) == 1
        alarms = [
            f"{run['folder'].resolve().name}: {' '.join(run['warnings'])}"
            for run in sorted(runs, key=lambda run: -run["skipped"])
            if run["warnings"] and (alone or run["skipped"] >= MOSTLY_SKIPPED)
        ]
        if changed := differences(stored_fingerprint(run["folder"]) for run in runs):
            alarms.append(f"The cells were run with different versions of {', '.join(changed)}.")
        return alarms


def _config(folder: Path) -> Tree:
    return folders.stored_settings(folder) or yaml.safe_load((folder / folders.CONFIG).read_bytes())


def _why_unfinished(home: Path, max_epochs: int | None) -> str | None:
    if (home / ERROR_FILE).exists():
        return f"failed: {(home / ERROR_FILE).read_text(encoding='utf-8').strip()}"
    if not (home / folders.SUMMARY).exists() or folders.read_summary(home)["interrupted"]:
        return "unfinished" if home.exists() else "not run"
    if max_epochs is not None and _config(home)["trainer"]["max_epochs"] != max_epochs:
        return f"has {folders.read_summary(home)['rounds']} of {max_epochs} rounds"
    return None


def _table(file: Path) -> pd.DataFrame:
    """Without a last row that a kill cut short."""
    text = StringIO(file.read_text(encoding="utf-8-sig").rpartition("\n")[0])
    return pd.read_csv(text, converters={"name": str})  # a site may be named NA


def metrics(folder: Path) -> pd.DataFrame:
    return _table(folder / folders.METRICS).set_index("round")


def clients(folder: Path) -> pd.DataFrame:
    return _table(folder / folders.CLIENTS)


def cues_in(visits: pd.DataFrame) -> list[str]:
    """The first of the cues that `clients.csv` has."""
    return [column for column in visits if column not in _NOT_CUES][:_MOST_CUES]


def _summary(folder: Path, attack: Tree | None) -> Tree:
    """What `summary.json` lacks, or all of it for a run that was killed, comes from the tables."""
    stored = folders.read_summary(folder) if (folder / folders.SUMMARY).exists() else {}
    if "warnings" not in stored:
        rounds = metrics(folder)
        if rounds.empty:
            raise UserError(f"the run in {folder} has not finished a round")
        cohort = int(clients(folder).groupby("round").size().max())
        tally = Tally()
        tally.diverged = stored.get("diverged", False)
        for _, row in rounds.iterrows():
            tally.add_row(row.dropna(), cohort)
        idle_attack = attack is not None and not rounds["attackers"].any()
        stored = {"interrupted": True} | tally.summary(idle_attack) | stored
    if stored["interrupted"]:
        stored["warnings"].append(f"The run is unfinished, at round {stored['rounds']}.")
    return stored


def _class_name(choice: dict[str, Any] | None) -> str:
    return choice["class_path"].rpartition(".")[2] if choice else "none"


def _most_excluded(visits: pd.DataFrame) -> float:
    """The largest share of its visits on which a client that never attacked had no weight."""
    visits = visits.dropna(subset="weight")
    honest = visits[~visits["client"].isin(visits["client"][visits["malicious"] == 1])]
    return (honest["weight"] == 0).groupby(honest["client"]).mean().max()


def _run(folder: Path, labels: dict[str, str]) -> dict[str, Any]:
    config = _config(folder)
    summary = _summary(folder, config["attack"])
    evaluated = metrics(folder).reindex(
        columns=["test_accuracy", "attack_success_rate", *MORE_METRICS, *_VALIDATION]
    )
    count = config["model"]["evaluate_last"]
    last = evaluated.dropna(how="all").tail(count).mean()
    stop = config["model"].get("attack_stop")
    weighed = summary["false_positive_rate"] is not None
    levels = {axis: level for axis, level in labels.items() if axis not in CONTEST}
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
        "last": count,
        "warnings": summary["warnings"],
        "skipped": summary["skipped_rounds"] / max(1, summary["rounds"]),
        "accuracy": last["test_accuracy"],
        **{name: last[name] for name in MORE_METRICS},
        **evaluated[list(_VALIDATION)].loc[:stop].dropna(how="all").tail(count).mean(),
        "tuning": labels.get(TUNING, ""),
        "success": last["attack_success_rate"],
        "window": (config["model"].get("attack_start", 0), stop or summary["rounds"]),
        **_course(evaluated["attack_success_rate"].dropna(), stop, count),
        "most_excluded": _most_excluded(clients(folder)) if weighed else float("nan"),
        **{key: float("nan") if summary[key] is None else summary[key] for key in _FROM_SUMMARY},
    }


def _course(success: pd.Series, stop: int | None, last: int) -> dict[str, Any]:
    """How a targeted attack fared in its window and after it, from its success by round."""
    after = success[success.index > (stop or math.inf)]
    during = success.drop(after.index)
    course = {"peak": success.max(), "lifespan": math.nan, "outlasts": False}
    course["window_success"] = during[during.index > during.index.max() - last].mean()
    if stop and len(after) and len(during):
        alive = success.loc[during.index[-1] :] >= LIFESPAN_SUCCESS
        course["outlasts"] = alive.all()
        course["lifespan"] = max(0, (alive.index[-1] if alive.all() else alive.idxmin()) - stop)
    return course


def is_number(text: str) -> bool:
    return bool(pd.notna(pd.to_numeric(text, errors="coerce")))


def _frame(runs: list[dict[str, Any]]) -> pd.DataFrame:
    """Adds each run's ceiling: the Oracle of its seed that shares all its levels. One without an
    axis serves every level of it, unless a closer one exists."""
    oracles = sorted((r for r in runs if r["defense"] == CEILING), key=lambda r: -len(r["labels"]))
    for run in runs:
        wanted = (run["labels"] | {"defense": CEILING}).items()
        fits = (o for o in oracles if o["seed"] == run["seed"] and o["labels"].items() <= wanted)
        oracle: dict[str, Any] = next(fits, {"folder": None})
        run["ceiling"] = oracle.get("accuracy", math.nan)
        run["ceiling_folder"] = oracle["folder"]
        run["gap"] = run["ceiling"] - run["accuracy"]
        # Some triggered samples get the target label from any model.
        run["control"] = oracle.get("window_success", math.nan)
        run["added_success"] = run["window_success"] - np.nan_to_num(run["control"])
        harms = [
            np.nan_to_num(oracle.get("val_accuracy", 1), nan=1) - run["val_accuracy"],
            run["val_attack_success_rate"]
            - np.nan_to_num(oracle.get("val_attack_success_rate", 0)),
            run["val_rmse"] / 100,
        ]
        run["validation_harm"] = pd.Series(harms).max()
    frame = pd.DataFrame(runs)
    for key in KEYS if runs else ():
        frame[key] = pd.Categorical(frame[key], frame[key].unique())
    return frame
