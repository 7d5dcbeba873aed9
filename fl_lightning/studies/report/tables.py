"""A study's tables."""

from collections.abc import Iterator

import pandas as pd
from sklearn.metrics import roc_auc_score

from fl_lightning.studies.report.results import (
    CEILING,
    KEYS,
    LIFESPAN_SUCCESS,
    MORE_METRICS,
    Results,
    clients,
    cues_in,
)
from fl_lightning.studies.report.table import Best, Table

_DETECTION = {
    "attacker_weight_share": "Attackers' weight",
    "precision": "Precision",
    "recall": "Recall",
    "false_positive_rate": "Honest excluded",
    "most_excluded": "Most excluded client",
}


def contenders(results: Results) -> pd.DataFrame:
    """The runs without Oracle's, unless there are no others."""
    others = results.runs[results.runs["defense"] != CEILING]
    return results.runs if others.empty else others


def with_ceilings(results: Results) -> pd.DataFrame:
    """The contenders' runs, and a row for the Oracle that each is compared with."""
    runs = contenders(results)
    known = runs[runs["ceiling"].notna() & (runs["defense"] != CEILING)]
    if known.empty:
        return runs
    ceilings = known.drop_duplicates(["setting", "attack", "seed"])
    ceilings = ceilings.assign(defense=CEILING, accuracy=ceilings["ceiling"], gap=0.0)
    order = [name for name in runs["defense"].cat.categories if name != CEILING] + [CEILING]
    return pd.concat([runs, ceilings]).astype({"defense": pd.CategoricalDtype(order)})


def by_attack(runs: pd.DataFrame, figure: str, statistic: str = "mean") -> pd.DataFrame:
    """In percent, over the seeds: a row for each setting and defence, a column for each attack."""
    table = 100 * runs.groupby(KEYS, observed=True)[figure].agg(statistic).unstack("attack")
    return table.sort_index().sort_index(axis=1).rename(columns=str)


def _grid(
    name: str, title: str, note: str, runs: pd.DataFrame, figure: str, best: Best = "max"
) -> Table:
    means, deviations = (by_attack(runs, figure, statistic) for statistic in ("mean", "std"))
    return Table(name, title, note, means, deviations, best=best)


def _worst_cases(runs: pd.DataFrame) -> Table:
    """Accuracy counts by the gap to Oracle where every run has one, since settings differ in
    difficulty, and else by the error rate."""
    compared = runs["gap"].notna().all()
    figures = ["accuracy", "gap", "window_success", "added_success", "skipped", "test_rmse"]
    means = 100 * runs.groupby(KEYS, observed=True)[figures].mean()
    means["lost"] = means["gap"] if compared else 100 - means["accuracy"]
    means["test_rmse"] /= 100
    means["lost"] = means["lost"].fillna(means["test_rmse"])
    means["harm"] = means[["lost", "added_success"]].max(axis=1).fillna(float("inf"))
    means["skipped"] = means["skipped"].where(means["skipped"] > 0)
    groups = means.groupby("defense", observed=True)
    worst = means.assign(cells=groups["harm"].transform("size")).loc[groups["harm"].idxmax()]
    worst = (
        worst.sort_values("harm", kind="stable").reset_index().set_index(["defense", *KEYS[::2]])
    )
    names = {"accuracy": "Accuracy", "gap": "Gap to Oracle", "window_success": "Attack success"}
    names |= {"test_rmse": "RMSE", "skipped": "Rounds skipped", "cells": "Cells compared"}
    note = "Each defence's worst cell, by accuracy lost or targeted success; best defence first."
    return Table("worst-case", "Worst case", note, worst[list(names)].rename(columns=names))


def _published(results: Results, ours: pd.DataFrame) -> pd.DataFrame:
    rows = {
        (setting, defense): row
        for setting, table in results.published.items()
        for defense, row in table.items()
    }
    wanted = {place: rows[place] for place in ours.index if place in rows}
    return 100 * pd.DataFrame.from_dict(wanted, orient="index").reindex(ours.index).reindex(
        columns=ours.columns
    )


def _targeted(runs: pd.DataFrame) -> Iterator[Table]:
    note = "In percent, at the end of the attack. In brackets is the control, under Oracle."
    success = _grid("success", "Attack success", note, runs, "window_success", "min")
    success.beside = by_attack(runs, "control")
    success.beside_name = "control"
    yield success
    if runs["lifespan"].notna().any():
        cells = runs[runs["lifespan"].notna()].groupby(KEYS, observed=True)
        values = {
            "Peak success": 100 * cells["peak"].mean(),
            "Last success": 100 * cells["success"].mean(),
            "Lifespan": cells["lifespan"].mean(),
            "Seeds still above": cells["outlasts"].sum(),
        }
        note = (
            f"The rounds after the attack until its success is below {LIFESPAN_SUCCESS:.0%}. Where "
            "a seed is still above that at the end, the lifespan is longer than shown."
        )
        yield Table("lifespan", "Lifespan", note, pd.DataFrame(values), digits=1)


def auc(values: pd.Series, poisoned: pd.Series) -> float:
    """The chance that a poisoned update has a lower value than an honest one."""
    ranks = values.dropna().rank()  # which are finite, whatever the cue
    honest = poisoned[ranks.index] == 0
    return roc_auc_score(honest, ranks) if honest.nunique() == 2 else float("nan")


def _cue_areas(runs: pd.DataFrame) -> Iterator[Table]:
    areas = pd.DataFrame(
        {cue: auc(visits[cue], visits["malicious"]) for cue in cues_in(visits)}
        for visits in map(clients, runs["folder"])
    ).set_axis(runs.index)
    means = areas.groupby([runs[key] for key in KEYS], observed=True).mean().dropna(how="all")
    if not means.empty:
        note = "The chance that a poisoned update has a lower value than an honest one. At 0.5 the "
        yield Table("cue-auc", "Each cue's AUC", note + "cue tells nothing.", means)


def tables(results: Results) -> Iterator[Table]:
    runs = contenders(results)
    every = with_ceilings(results)
    last = " or ".join(map(str, sorted(set(runs["last"]))))
    note = "In percent, " + ("at the last round" if last == "1" else f"over the last {last} rounds")
    note += ", as mean ± standard deviation over the seeds." if runs["seed"].nunique() > 1 else "."
    yield _worst_cases(runs)
    if runs["test_rmse"].notna().any():
        in_units = results.runs.assign(rmse=results.runs["test_rmse"] / 100)
        yield _grid("rmse", "Test RMSE", "In the targets' own unit.", in_units, "rmse", "min")
    accuracy = _grid("accuracy", "Test accuracy", note, every, "accuracy")
    published = _published(results, accuracy.values)
    if published.notna().any(axis=None):
        accuracy.beside = published
        accuracy.note = f"{note} Published figures are in brackets."
    if runs["accuracy"].notna().any():
        yield accuracy
    for name, title in MORE_METRICS.items():
        if title and runs[name].notna().any():
            yield _grid(
                name.removeprefix("test_").replace("_", "-"), title, note, results.runs, name
            )
    if runs["gap"].notna().any():
        note = "Points of accuracy below a server that is told who attacks, on the same seed."
        yield _grid("gap", "Gap to Oracle", note, runs[runs["gap"].notna()], "gap", "min")
    if runs["window_success"].notna().any():
        yield from _targeted(runs[runs["window_success"].notna()])
    if results.tuning is not None:
        note = "Each candidate's worst harm on the validation data, in points. The other tables "
        note += "show the chosen ones."
        values = {"Worst harm": 100 * results.tuning["max"], "Chosen": 1 * results.tuning["chosen"]}
        yield Table("tuning", "Tuning", note, pd.DataFrame(values))
    detection = 100 * runs.groupby(KEYS, observed=True)[list(_DETECTION)].mean().dropna(how="all")
    if not detection.empty:
        note = (
            "In percent, for rules that weigh clients; excluded means a weight of 0. The last "
            "column is the largest share of its visits that one honest client lost."
        )
        yield Table("detection", "Detection", note, detection.rename(columns=_DETECTION), digits=1)
    yield from _cue_areas(runs)
    seconds = results.runs.groupby(KEYS[:2], observed=True)[["seconds_per_round"]].median()
    note = "The median, with the clients' training, the attack and any evaluation."
    yield Table("time", "Time a round", note, seconds.set_axis(["Seconds"], axis=1), digits=3)
