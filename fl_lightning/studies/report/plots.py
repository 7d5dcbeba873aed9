"""Plots that compare a study's runs."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import matplotlib
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from fl_lightning.studies.report.results import CEILING, Results, is_number, metrics
from fl_lightning.studies.report.tables import by_attack, contenders, with_ceilings

STYLE = {
    "text.parse_math": False,  # names are the user's, and may hold a dollar sign
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "pdf.fonttype": 42,
}


@dataclass(frozen=True)
class Plot:
    name: str
    title: str
    note: str
    figure: Figure


def panels(count: int, across: int, size: tuple[float, float], **shared: Any) -> tuple[Figure, Any]:
    """A figure with `count` axes in rows of at most `across`."""
    columns = min(count, across)
    rows = -(-count // columns)
    figure = Figure((max(5, size[0] * columns), size[1] * rows + 0.6), layout="constrained")
    axes = figure.subplots(rows, columns, squeeze=False, **shared).ravel()
    for spare in axes[count:]:
        spare.remove()
    for lowest in axes[max(0, count - columns) : count]:
        lowest.tick_params(labelbottom=True)
    return figure, axes[:count]


def caption(*parts: str) -> str:
    return ", ".join(part for part in parts if part)


def legend(figure: Figure) -> None:
    lines = {line.get_gid(): line for axes in figure.axes for line in axes.lines if line.get_gid()}
    across = max(2, int(figure.get_figwidth() / (0.7 + 0.065 * max(map(len, lines), default=0))))
    figure.legend(lines.values(), lines, loc="outside upper center", ncols=across, frameon=False)


def _line(results: Results, defense: str) -> dict[str, Any]:
    """A defence looks the same in every plot."""
    if defense == CEILING:
        return {"gid": defense, "color": "black", "linestyle": ":", "linewidth": 1.3, "zorder": 4}
    place = list(results.runs["defense"].cat.categories).index(defense)
    return {
        "gid": defense,
        "color": matplotlib.colormaps["tab10"](place % 10),
        "linestyle": ("-", "--", "-.")[place // 10 % 3],
        "linewidth": 1.1 if place else 2.2,
        "zorder": 2 if place else 3,
    }


def heat_map(results: Results) -> Plot:
    runs = contenders(results)
    compared = runs["gap"].notna().all()
    table = by_attack(runs, "gap" if compared else "accuracy")
    parts = {
        setting: part.droplevel("setting").dropna(axis=1, how="all")
        for setting, part in table.groupby("setting", observed=True)
    }
    rows, columns = (max(part.shape[side] for part in parts.values()) for side in (0, 1))
    size = 1.6 + 0.65 * columns, 0.7 + 0.3 * rows
    figure, axes = panels(len(parts), max(1, int(11 // size[0])), size)
    scale: dict[str, Any] = {"cmap": "Blues", "norm": matplotlib.colors.Normalize(0, 100)}
    if compared:  # by the square root, so that a point or two shows beside a collapse
        most = max(5, table.max(axis=None))
        scale = {"cmap": "OrRd", "norm": matplotlib.colors.PowerNorm(0.5, 0, most, clip=True)}
    for panel, (setting, part) in zip(axes, parts.items(), strict=True):
        panel.imshow(part, aspect="auto", **scale)
        slant = (
            {"rotation": 25, "ha": "right"} if max(map(len, part.columns), default=0) > 8 else {}
        )
        panel.set_xticks(range(part.shape[1]), part.columns, **slant)
        panel.set_yticks(range(len(part)), part.index)
        panel.set_title(setting)
        panel.spines[:].set_visible(False)
        for (row, column), value in pd.DataFrame(part.to_numpy()).stack().dropna().items():
            ink = "white" if scale["norm"](value) > 0.6 else "black"
            panel.text(column, row, f"{value:z.1f}", ha="center", va="center", color=ink)
    note = "Points below Oracle; paler is better." if compared else "Accuracy in percent."
    return Plot("heat-map", "Defences against attacks", note, figure)


def _curve(runs: pd.DataFrame, metric: str) -> pd.DataFrame:
    """In percent: a row for each evaluated round, a column for each run."""
    curves = [metrics(folder).get(metric, pd.Series()) for folder in runs["folder"]]
    return 100 * pd.concat(curves, axis=1).dropna(how="all").sort_index()


def _by_round(results: Results, runs: pd.DataFrame, metric: str, name: str) -> Figure:
    cells = runs.groupby(["setting", "attack"], observed=True)
    figure, axes = panels(len(cells), 4, (2.7, 2.1), sharey=True)
    oracles = results.runs[results.runs["defense"] == CEILING]
    for panel, (names, members) in zip(axes, cells, strict=True):
        ceilings = oracles[oracles["folder"].isin(members["ceiling_folder"])]
        shown = pd.concat([members, ceilings]).drop_duplicates("folder")
        for defense, seeds in shown.groupby("defense", observed=True):
            curve = _curve(seeds, metric)
            style = _line(results, defense)
            panel.plot(curve.mean(axis=1), marker="o" if len(curve) == 1 else "", **style)
            low = curve.min(axis=1)
            high = curve.max(axis=1)
            panel.fill_between(curve.index, low, high, color=style["color"], alpha=0.12, lw=0)
        first = members.iloc[0]
        if first["window"] != (0, first["rounds"]):
            panel.axvspan(*first["window"], color="0.92", zorder=0)
        panel.set(title=caption(*names), ylim=(0, 100))
        panel.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    figure.supxlabel("Round")
    figure.supylabel(f"{name} (%)")
    legend(figure)
    return figure


def curves(results: Results) -> Iterator[Plot]:
    runs = contenders(results)
    note = "The mean and range over the seeds. An attack's window is grey."
    figure = _by_round(results, runs, "test_accuracy", "Test accuracy")
    yield Plot("curves", "Accuracy by round", note, figure)
    if not (targeted := runs[runs["success"].notna()]).empty:
        figure = _by_round(results, targeted, "attack_success_rate", "Attack success")
        yield Plot("success-curves", "Attack success by round", note, figure)


def trends(results: Results) -> Iterator[Plot]:
    """For each axis whose levels are numbers, the accuracy along it."""
    runs = with_ceilings(results).reset_index(drop=True)
    levels = pd.DataFrame(list(runs["levels"])).fillna("")
    numeric = [a for a in levels if levels[a].nunique() > 1 and levels[a].map(is_number).all()]
    for place, axis in enumerate(numeric, 1):
        rest = [
            caption(*(f"{a} {v}" if is_number(v) else v for a, v in own.items() if a != axis))
            for own in runs["levels"]
        ]
        cells = runs.assign(x=pd.to_numeric(levels[axis]), rest=rest)
        cells = cells.groupby(["rest", "attack"], observed=True, sort=False)
        figure, axes = panels(len(cells), 4, (2.7, 2.3), sharey=True)
        for panel, (names, members) in zip(axes, cells, strict=True):
            for defense, own in members.groupby("defense", observed=True):
                spread = 100 * own.groupby("x")["accuracy"].agg(["mean", "std"]).fillna({"std": 0})
                style = _line(results, defense)
                panel.plot(spread["mean"], marker=".", **style)
                bars = spread.index, spread["mean"], spread["std"]
                panel.errorbar(*bars, fmt="none", ecolor=style["color"], elinewidth=0.8)
            panel.set_title(caption(*names))
        figure.supxlabel(axis)
        figure.supylabel("Test accuracy (%)")
        legend(figure)
        note = "The mean ± standard deviation over the seeds."
        yield Plot(f"trend-{place}", f"Accuracy by {axis}", note, figure)
