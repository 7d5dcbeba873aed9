"""One run, for the person who runs the federation: how it went, and who is suspect."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import pandas as pd
from matplotlib.ticker import MaxNLocator

from fl_lightning.data.user.names import listing
from fl_lightning.outputs import folders
from fl_lightning.studies.report.plots import Plot, legend, panels
from fl_lightning.studies.report.results import clients, metrics
from fl_lightning.studies.report.sites import in_conflict, named, sites
from fl_lightning.studies.report.table import Table

_PERCENTAGES = {
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "auc": "AUC",
    "recall": "Recall",
    "precision": "Precision",
    "f1": "F1",
}
_PLAIN = {"samples": "Test samples", "rmse": "RMSE", "mae": "MAE"}
_MOST_LINES = 10  # sites that get a curve each
_MOST_NAMED = 10  # suspects on the first screen
_CLEAR_GAIN = 0.02  # in accuracy, over always naming the commonest class
_CLEAR_FALL = 0.05  # from the best accuracy


def _figures(by_name: dict[str, dict[str, Any]], skipped: tuple[str, ...] = ()) -> pd.DataFrame:
    table = pd.DataFrame.from_dict(by_name, orient="index").drop(
        columns=list(skipped), errors="ignore"
    )
    shares = 100 * table.filter(_PERCENTAGES).astype(float).rename(columns=_PERCENTAGES)
    return pd.concat([table.filter(_PLAIN).rename(columns=_PLAIN), shares], axis=1)


@dataclass(frozen=True)
class Overview:
    """`defense` is its name, and `attacked` whether the run simulates an attack."""

    rounds: pd.DataFrame
    visits: pd.DataFrame
    sites: pd.DataFrame
    summary: dict[str, Any]
    defense: str
    attacked: bool

    @classmethod
    def read(cls, run: dict[str, Any]) -> Self:
        folder: Path = run["folder"]
        summary = folders.read_summary(folder) if (folder / folders.SUMMARY).exists() else {}
        visits = named(clients(folder))
        attacked = run["attack"] != "none"
        return cls(metrics(folder), visits, sites(visits), summary, run["defense"], attacked)

    def _curve(self, metric: str) -> pd.Series:
        return self.rounds.get(f"test_{metric}", pd.Series()).dropna()

    @property
    def verdict(self) -> tuple[bool | None, str]:
        """Whether training went well, if that can be said, and a sentence on it."""
        accuracy = self._curve("accuracy")
        after = f"after {len(self.rounds)} rounds"
        if self.summary.get("diverged") or self.rounds["skipped"].mean() >= 0.5:
            return False, "Training failed."
        if accuracy.empty:
            return self._verdict_by_error(after)
        last = accuracy.iloc[-1]
        figure = f"test accuracy is {last:.1%} {after}"
        counts = [own["samples"] for own in self.summary.get("test_by_class", {}).values()]
        guess = max(counts) / sum(counts) if counts else None
        if accuracy.max() - last > _CLEAR_FALL:
            return False, f"Training fell back: {figure}, and was {accuracy.max():.1%} at best."
        if guess is None:
            return None, f"The {figure}."
        beside = f"always naming the commonest class gives {guess:.1%}"
        balanced = self.summary.get("test_balanced_accuracy") or 0
        if max(last - guess, balanced - 1 / len(counts)) < _CLEAR_GAIN:
            return False, f"The model has learnt little: {figure}, and {beside}."
        if self.conflict:
            return False, f"Training is held back: {figure}."
        return True, f"Training went well: {figure}, where {beside}."

    def _verdict_by_error(self, after: str) -> tuple[bool | None, str]:
        loss = self._curve("loss")
        rmse = self._curve("rmse")
        if rmse.empty or loss.empty:
            return None, f"The model has not been evaluated {after}."
        # The loss is on standardised targets, so naming their mean gives about 1.
        figure = f"the test RMSE is {rmse.iloc[-1]:.4g} {after}"
        if loss.iloc[-1] > 1 - _CLEAR_GAIN:
            return False, f"The model has learnt little: {figure}, no better than the mean's."
        return True, f"Training went well: {figure}."

    @property
    def suspects(self) -> list[tuple[str, str]]:
        """Names, and why."""
        found = self.sites[self.sites["suspect"]].head(_MOST_NAMED)
        return [
            (
                name,
                f"got little or no weight in {site.doubted} of its {site.rounds} rounds: "
                f"{site.reason}.",
            )
            for name, site in zip(found.index, found.itertuples(), strict=True)
        ]

    @property
    def conflict(self) -> list[str]:
        return [] if self.sites["suspect"].any() else in_conflict(self.sites)

    @property
    def on_suspects(self) -> str:
        count = self.sites["suspect"].sum()
        if count:
            return f"{count} of {len(self.sites)} sites {'is' if count == 1 else 'are'} suspect."
        if self.conflict:
            return f"These sites contradict each other: {listing(self.conflict)}."
        if "score" in self.visits:
            return "No site is suspect."
        return f"{self.defense} does not say whom it suspects. The default defence, AdaAggRL, does."

    def tables(self) -> Iterator[Table]:
        own = self.sites
        values = pd.DataFrame(
            {
                "Samples": own["samples"].astype("Int64"),
                "Rounds": own["rounds"],
                "Weight": 100 * own["weight"],
                "By size": 100 * own["fair_weight"],
                "Excluded": own["excluded"],
            }
        )
        tested = _figures(self.summary.get("test_by_site", {}), ("balanced_accuracy", "f1"))
        values = values.join(tested.convert_dtypes())
        verdicts = {"Site": own.index, "Verdict": own["suspect"].map({True: "suspect", False: ""})}
        if self.attacked:
            verdicts["Attacked"] = own["attacked"].map({True: "yes", False: ""})
        verdicts["Reason for little or no weight"] = own["reason"].replace("excluded", "")
        values.index = pd.MultiIndex.from_frame(pd.DataFrame(verdicts))
        note = (
            "Weight is the site's mean share in percent, beside the share that its size would give "
            "it. Excluded counts rounds with no weight. Test figures are on the site's own samples."
        )
        yield Table("sites", "Sites", note, values, digits=1)
        if by_class := self.summary.get("test_by_class"):
            figures = _figures(by_class).rename_axis("Class")
            yield Table("classes", "Classes", "In percent, on the test set.", figures, digits=1)

    def plots(self) -> Iterator[Plot]:
        weights = self.visits.pivot_table("weight", "round", "name")
        metric = next((m for m in ("accuracy", "rmse", "loss") if len(self._curve(m))), None)
        if not (count := bool(metric) + (not weights.empty)):
            return
        figure, axes = panels(count, 2, (5, 2.6))
        if metric:
            scale, name = (100, "accuracy (%)") if metric == "accuracy" else (1, metric)
            axes[0].plot(scale * self._curve(metric), color="black", marker=".", markersize=3)
            axes[0].set_title(f"Test {name}")
        for name in [name for name in self.sites.index if name in weights][:_MOST_LINES]:
            suspect = self.sites.at[name, "suspect"]
            style = {
                "linestyle": "--" if suspect else "-",
                "gid": name + " (suspect)" * int(suspect),
            }
            axes[-1].plot(100 * weights[name].dropna(), marker=".", markersize=3, **style)
            axes[-1].set_title("Weight (%)")
        for panel in axes:
            panel.set_xlabel("Round")
            panel.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        if not weights.empty:
            legend(figure)
        note = f"The first {_MOST_LINES} sites of the table." * (len(self.sites) > _MOST_LINES)
        yield Plot("course", "Round by round", note, figure)
