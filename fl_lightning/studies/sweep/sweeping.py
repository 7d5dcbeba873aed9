"""Runs what is missing of a study."""

import json
from collections import Counter
from contextlib import closing
from dataclasses import asdict
from pathlib import Path

from tqdm import tqdm

from fl_lightning.core import storage
from fl_lightning.core.errors import UserError, check_range
from fl_lightning.core.migration import FORMAT, Tree
from fl_lightning.outputs import folders
from fl_lightning.studies.sweep.cell_run import ERROR_FILE, CellRun
from fl_lightning.studies.sweep.cluster import run_on_ray
from fl_lightning.studies.sweep.dry_run import DryRun
from fl_lightning.studies.sweep.fingerprint import UNKNOWN, differences, stored_fingerprint
from fl_lightning.studies.sweep.local import Outcomes, run_locally
from fl_lightning.studies.sweep.study import Cell, Study

MANIFEST = "study.json"
_BAR = "{desc} {n_fmt}/{total_fmt} |{bar}| {remaining} left{postfix}"


def read_manifest(out: Path) -> Tree:
    """A study goes on with the defaults of the format that began it."""
    try:
        manifest = json.loads((out / MANIFEST).read_bytes())
        if {"title", "cells", "published"} <= set(manifest):
            return {"defaults": 1} | manifest
    except OSError, ValueError, TypeError:
        pass
    raise UserError(f"{out / MANIFEST} is not a study's; move it away, or choose another --out")


def _defaults(out: Path) -> int:
    """The format whose defaults the study has. Refuses a folder with other people's files."""
    if (out / MANIFEST).exists():
        return read_manifest(out)["defaults"]
    if folders.has_saved(out):
        raise UserError(f"{out} holds a single run; choose another --out")
    for taken in (out / name for name in ("report.html", "report")):
        if taken.exists():
            raise UserError(f"{taken} is not this study's; choose another --out")
    return FORMAT


def _check_code(runs: list[CellRun], allow_change: bool) -> None:
    for run in runs:
        stored = stored_fingerprint(run.folder)
        if changed := differences([stored, run.wanted.code]):
            message = f"{', '.join(changed)} has changed since {run.folder} was run"
            if not (allow_change or stored is UNKNOWN):
                raise UserError(
                    f"{message}. Move away the cells that this affects, choose another --out, or "
                    "keep them with --allow-code-change"
                )
            print(f"Warning: {message}.")
            return


def _starts(
    cells: list[Cell], begun: set[str], out: Path, dry_run: DryRun
) -> dict[str, CellRun | None]:
    """For each cell, the run that it starts from. One that cells have used cannot change."""
    runs = {}
    for name, start in {cell.start.name: cell.start for cell in cells if cell.start}.items():
        home = out.absolute() / "starts" / name
        runs[name] = CellRun(home, dry_run(start, folders.has_saved(home)), Path.cwd())
    for name in {cell.start.name for cell in cells if cell.start and cell.name in begun}:
        if runs[name].state() != "finished":
            raise UserError(
                f"{runs[name].folder} is missing or has other settings, but cells have started "
                "from it. Undo the change, or choose another --out"
            )
    return {cell.name: runs[cell.start.name] if cell.start else None for cell in cells}


def plan(
    study: Study, cells: list[Cell], out: Path, download: bool, allow_code_change: bool
) -> dict[str, CellRun]:
    """Check the chosen cells, and the others in `out`, which the report will compare with them.

    Nothing is written.
    """
    homes = {cell.name: out.absolute() / "cells" / cell.name for cell in study.cells}
    begun = {name for name, home in homes.items() if folders.has_saved(home)}
    chosen = {cell.name for cell in cells}
    checked = [cell for cell in study.cells if cell.name in chosen or cell.name in begun]
    dry_run = DryRun(download, _defaults(out))
    starts = _starts(checked, begun, out, dry_run)
    with tqdm(checked, "checking", bar_format=_BAR, leave=False, disable=None) as bar:
        runs = {
            c.name: CellRun(homes[c.name], dry_run(c, c.name in begun), Path.cwd(), starts[c.name])
            for c in bar
        }
    states = {name: run.state() for name, run in runs.items()}
    _check_code([run for name, run in runs.items() if name in begun], allow_code_change)
    counts = Counter(states[name] for name in chosen)
    print(
        *dry_run.notes,
        f"{len(chosen)} cells: {counts['finished']} finished, {counts['broken']} to resume, "
        f"{counts['new']} to begin.",
        sep="\n",
    )
    if unread := sum(run.wanted.checksum is None for run in runs.values()):
        print(f"{unread} need a download, so only their settings were checked.")
    return runs


def _write_manifest(study: Study, planned: dict[str, CellRun], out: Path) -> None:
    rounds = {name: run.wanted.settings["trainer"]["max_epochs"] for name, run in planned.items()}
    cells = [
        {"name": c.name, "labels": c.labels, "seed": c.seed, "max_epochs": rounds.get(c.name)}
        for c in study.cells
    ]
    manifest = asdict(study) | {"cells": cells, "defaults": _defaults(out)}
    storage.write_text(out / MANIFEST, json.dumps(manifest, indent=1))


def _follow(kind: str, outcomes: Outcomes, count: int) -> dict[str, str]:
    failures = {}
    with closing(outcomes), tqdm(outcomes, kind, count, bar_format=_BAR, smoothing=0) as bar:
        for run, failure in bar:
            if failure:
                failures[run.folder.name] = failure
                storage.write_text(run.folder / ERROR_FILE, failure + "\n")
                bar.set_postfix_str(f"{len(failures)} failed")
    return failures


def sweep(
    study: Study,
    cells: list[Cell],
    out: Path,
    workers: int | None = None,
    ray_address: str | None = None,
    gpus_per_cell: float | None = None,
    allow_code_change: bool = False,
) -> dict[str, str]:
    """Take `cells` of the study to their ends. Returns why each one that failed did."""
    check_range("--workers", 1 if workers is None else workers, 1)
    check_range("--gpus-per-cell", gpus_per_cell or 0, 0, 1)
    planned = plan(study, cells, out, True, allow_code_change)
    runs = [planned[cell.name] for cell in cells if planned[cell.name].state() != "finished"]
    lock = storage.lock(out)
    failures: dict[str, str] = {}
    try:
        _write_manifest(study, planned, out)
        starts = {run.start.folder: run.start for run in runs if run.start}
        stages = {"start": [r for r in starts.values() if r.state() != "finished"], "cell": runs}
        for kind, stage in stages.items():
            if stage and ray_address:
                failures |= _follow(kind, run_on_ray(stage, ray_address, gpus_per_cell), len(stage))
            elif stage:
                failures |= _follow(kind, run_locally(stage, workers), len(stage))
    finally:
        lock.release()
    return failures
