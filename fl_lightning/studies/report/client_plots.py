"""Plots of what a defence made of each client. They show each cell's first seed."""

from collections.abc import Iterator
from itertools import product

import numpy as np
import pandas as pd
from matplotlib.colors import to_rgb
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from fl_lightning.studies.report.plots import Plot, caption, legend, panels
from fl_lightning.studies.report.results import KEYS, Results, clients, cues_in
from fl_lightning.studies.report.tables import contenders

_HONEST, _MALICIOUS = "#1f77b4", "#d62728"
# By whether the update was poisoned, and whether it was given weight.
_VERDICTS = {
    (0, True): ("Given weight", _HONEST),
    (0, False): ("Excluded", "#ffb000"),
    (1, True): ("Poisoned, given weight", _MALICIOUS),
    (1, False): ("Poisoned, excluded", "#505050"),
}


def _picture(visits: pd.DataFrame) -> tuple[np.ndarray, int]:
    """A row for each client seen, attackers first, and how many those are."""
    attacked = (
        visits.groupby("client")["malicious"].max().sort_values(ascending=False, kind="stable")
    )
    rows = attacked.index.get_indexer(visits["client"])
    columns = visits["round"].to_numpy() - 1
    even = 1 / visits.groupby("round")["weight"].transform("size")
    depth = np.where(visits["weight"] > 0, 0.25 + 0.375 * (visits["weight"] / even).clip(0, 2), 1)
    colours = {verdict: to_rgb(colour) for verdict, (_, colour) in _VERDICTS.items()}
    inks = [colours[v] for v in zip(visits["malicious"], visits["weight"] > 0, strict=True)]
    picture = np.full((len(attacked), columns.max() + 1, 3), 255, np.uint8)
    picture[rows, columns] = 255 * (1 - depth[:, None] * (1 - np.array(inks)))
    return picture, int(attacked.sum())


def _weights(name: str, setting: str, cells: dict[tuple[str, str], pd.DataFrame]) -> Plot:
    attacks = len({attack for _, attack in cells})
    figure, axes = panels(len(cells), attacks if 1 < attacks <= 4 else 4, (2.7, 2))
    for panel, (names, visits) in zip(axes, cells.items(), strict=True):
        picture, attackers = _picture(visits)
        extent = 0.5, picture.shape[1] + 0.5, len(picture), 0
        panel.imshow(picture, aspect="auto", interpolation="nearest", extent=extent)
        panel.axhline(attackers, color="black", linewidth=0.5)
        panel.set(title=caption(*names), yticks=[])
        panel.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    figure.supxlabel("Round")
    figure.supylabel("Client")
    attacked = any(visits["malicious"].any() for visits in cells.values())
    shown = [verdict for (bad, _), verdict in _VERDICTS.items() if attacked or not bad]
    keys = [Patch(color=colour, label=text) for text, colour in shown]
    across = 4 if figure.get_figwidth() > 7 else 2
    figure.legend(handles=keys, loc="outside upper center", ncols=across, frameon=False)
    note = (
        "Attackers are above the line. " * attacked + "Deeper is more weight; white is not drawn."
    )
    return Plot(name, caption("Weights by client and round", setting), note, figure)


def _cues(name: str, title: str, cells: dict[str, pd.DataFrame]) -> Plot:
    """One axes for each cue; many small ones would take most of the report's time to draw."""
    cues = list(dict.fromkeys(cue for visits in cells.values() for cue in cues_in(visits)))
    figure, axes = panels(len(cues), 4, (2.7, 1.9))
    for (place, (attack, visits)), bad in product(enumerate(cells.items()), (0, 1)):
        group = visits[visits["malicious"] == bad].reindex(columns=["round", *cues])
        means = group.groupby("round").mean()
        means = means.rolling(1 + len(means) // 15, min_periods=1, center=True).mean()
        name_of_line = (
            caption(attack, "poisoned" if bad else "not poisoned")
            if attack != "none"
            else "no attack"
        )
        style = {"color": f"C{place}", "linestyle": "-" if bad else ":", "gid": name_of_line}
        for panel, cue in zip(axes, cues, strict=True):
            if len(trace := means[cue].dropna()):
                panel.plot(trace, marker="." if len(trace) == 1 else "", linewidth=1.3, **style)
            panel.set_title(cue)
            panel.xaxis.set_major_locator(MaxNLocator(4, integer=True))
    figure.supxlabel("Round")
    legend(figure)
    note = "The mean of each round, smoothed over a fifteenth of the run."
    return Plot(name, title, note, figure)


def client_plots(results: Results) -> Iterator[Plot]:
    runs = contenders(results).drop_duplicates(KEYS).sort_values(KEYS)
    for place, (setting, members) in enumerate(runs.groupby("setting", observed=True), 1):
        cells = {(run.defense, run.attack): clients(run.folder) for run in members.itertuples()}
        weighed = {names: visits.dropna(subset="weight") for names, visits in cells.items()}
        if weighed := {names: v for names, v in weighed.items() if len(v) == len(cells[names])}:
            yield _weights(f"weights-{place}", setting, weighed)
        for number, defense in enumerate(members["defense"].unique(), 1):
            own = {attack: visits for (rule, attack), visits in cells.items() if rule == defense}
            if any(map(cues_in, own.values())):
                yield _cues(f"cues-{place}-{number}", caption(f"Cues of {defense}", setting), own)
