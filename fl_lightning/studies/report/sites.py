"""What one run says of each site, and which are suspect."""

import pandas as pd

SUSPECT_SHARE = 0.5  # of its later visits, that a suspect had little or no weight in
FEWEST_VISITS = 2  # with little or no weight
OVERTURNING = 0.0  # the cue `upheaval` of an update that changes the outputs as much as they vary
_EARLIER = "its earlier updates"  # begins a reason that only points to others
_UNEXPLAINED = "excluded"  # by a rule that gives no reasons, and may leave out some in every round


def _reason(visits: pd.DataFrame) -> str:
    given = visits["reason"][visits["reason"] != ""]
    own = given[~given.str.startswith(_EARLIER)]
    return next(iter((own if len(own) else given).mode()), "")


def _site(visits: pd.DataFrame) -> dict[str, object]:
    later = visits.iloc[len(visits) // 3 :]
    doubted = ~later["reason"].isin(["", _UNEXPLAINED])
    return {
        "samples": visits["samples"].iloc[-1],
        "rounds": len(visits),
        "weight": visits["weight"].mean(),
        "fair_weight": visits["fair_weight"].mean(),
        "excluded": int((visits["weight"] == 0).sum()),
        "doubted": int((~visits["reason"].isin(["", _UNEXPLAINED])).sum()),
        "reason": _reason(visits),
        "overturns": len(later) >= FEWEST_VISITS and later["upheaval"].median() > OVERTURNING,
        "attacked": bool(visits["malicious"].any()),
        "suspect": doubted.mean() >= SUSPECT_SHARE and doubted.sum() >= FEWEST_VISITS,
    }


def named(visits: pd.DataFrame) -> pd.DataFrame:
    """The rows of `clients.csv`, with the columns that an older run lacks."""
    visits = visits.reindex(
        columns=visits.columns.union(["name", "samples", "reason", "upheaval"], False)
    )
    names = visits["name"].astype(object).fillna(visits["client"].astype(str))
    reasons = visits["reason"].astype(object).fillna("")
    return visits.assign(
        name=names.str.replace(r"^'(?=\s*[=+@-])", "", regex=True),  # what kept it text in a CSV
        reason=reasons.mask((reasons == "") & (visits["weight"] == 0), _UNEXPLAINED),
        fair_weight=visits["samples"] / visits.groupby("round")["samples"].transform("sum"),
    )


def in_conflict(table: pd.DataFrame) -> list[str]:
    """Sites that keep overturning the model, though it follows them: they undo each other.

    If most sites do so, the model has merely not settled.
    """
    names = list(table.index[table["overturns"]])
    return names if 2 <= len(names) <= len(table) / 2 else []


def sites(visits: pd.DataFrame) -> pd.DataFrame:
    """A row for each name, suspects first and then by size."""
    rows = {name: _site(own) for name, own in visits.groupby("name")}
    table = pd.DataFrame.from_dict(rows, orient="index")
    return table.sort_values(["suspect", "samples"], ascending=False, kind="stable")
