"""Runs what is missing of a study."""

import json
from collections import Counter
from contextlib import closing
from dataclasses import asdict
from pathlib import Path

from tqdm import tqdm

from fl_lightning import UserError, storage
from fl_lightning.errors import within
from fl_lightning.studies.cell_run import ERROR_FILE, CellRun
from fl_lightning.studies.cluster import run_on_ray
from fl_lightning.studies.local import run_locally
from fl_lightning.studies.rehearsal import Rehearsal
from fl_lightning.studies.study import Cell, Study

MANIFEST = "study.json"
_BAR = "{desc} {n_fmt}/{total_fmt} |{bar}| {remaining} left{postfix}"


def plan(cells: list[Cell], out: Path, download: bool) -> list[CellRun]:
    """Check every cell, and what `out` holds of it. Nothing is written there."""
    if (out / "config.yaml").exists():
        raise UserError(f"{out} holds a single run; choose another --out")
    rehearse = Rehearsal(download)
    with tqdm(cells, "checking", bar_format=_BAR, leave=False, disable=None) as bar:
        runs = [CellRun(out.absolute() / "cells" / c.name, rehearse(c), Path.cwd()) for c in bar]
    states = Counter(run.state() for run in runs)
    print(
        f"{len(runs)} cells: {states['finished']} finished, {states['broken']} to resume, "
        f"{states['new']} to begin."
    )
    if unread := sum(run.wanted.checksum is None for run in runs):
        print(f"The data of {unread} will be downloaded; only their settings were checked.")
    return runs


def sweep(
    study: Study,
    cells: list[Cell],
    out: Path,
    workers: int | None = None,
    ray_address: str | None = None,
    gpus_per_cell: float | None = None,
) -> dict[str, str]:
    """Take `cells` of the study to their ends. Returns why each one that failed did."""
    within("--workers", 1 if workers is None else workers, 1)
    within("--gpus-per-cell", gpus_per_cell or 0, 0, 1)
    runs = [run for run in plan(cells, out, download=True) if run.state() != "finished"]
    lock, failures = storage.lock(out), {}
    try:
        listed = [{"name": c.name, "labels": c.labels, "seed": c.seed} for c in study.cells]
        storage.write_text(out / MANIFEST, json.dumps(asdict(study) | {"cells": listed}, indent=1))
        if not runs:
            return {}
        outcomes = (
            run_on_ray(runs, ray_address, gpus_per_cell)
            if ray_address
            else run_locally(runs, workers)
        )
        with (
            closing(outcomes),
            tqdm(outcomes, "cell", len(runs), bar_format=_BAR, smoothing=0) as bar,
        ):
            for run, failure in bar:
                if failure:
                    failures[run.folder.name] = failure
                    storage.write_text(run.folder / ERROR_FILE, failure + "\n")
                    bar.set_postfix_str(f"{len(failures)} failed")
    finally:
        lock.release()
    return failures
