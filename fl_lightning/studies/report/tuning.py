"""Chooses among each defence's candidate settings, on validation data alone."""

import math

import pandas as pd

_CANDIDATE = ["setting", "defense", "tuning"]


def tune(runs: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame | None]:
    """The runs without those of the losing candidates, and a row for every candidate.

    The winner has the least harm under its worst attack. One that has met fewer attacks loses.
    """
    if runs.empty or not (tuned := runs["tuning"] != "").any():
        return runs, None
    harms = runs[tuned].fillna({"validation_harm": math.inf})
    by_attack = harms.groupby([*_CANDIDATE, "attack"], observed=True, sort=False)["validation_harm"]
    worst = by_attack.mean().groupby(_CANDIDATE, observed=True, sort=False).agg(["max", "size"])
    ranked = worst.sort_values(["size", "max"], ascending=[False, True], kind="stable")
    winners = ranked.groupby(_CANDIDATE[:2], observed=True).head(1).index
    kept = ~tuned | pd.MultiIndex.from_frame(runs[_CANDIDATE]).isin(winners)
    return runs[kept], worst.assign(chosen=worst.index.isin(winners))
