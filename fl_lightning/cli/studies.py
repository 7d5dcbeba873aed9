"""The `sweep` and `report` commands."""

import sys
from argparse import ArgumentParser
from pathlib import Path

from fl_lightning.core.errors import UserError
from fl_lightning.experiment.settings import options_from_argv
from fl_lightning.studies.sweep.cell_run import Interrupted
from fl_lightning.studies.sweep.study import Study
from fl_lightning.studies.sweep.sweeping import plan, sweep


def sweep_command(args: list[str]) -> None:
    parser = ArgumentParser(
        prog="fl-lightning sweep",
        description="Run a study's cells and write its report. Other options, such as --data.root, "
        "go to each cell. Called again, it goes on where it stopped.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("-c", "--config", required=True, help="A study's YAML file, or a shipped study's name.")
    add("--out", type=Path, help="The study's folder.")
    add("--dry-run", action="store_true", help="Check and list the cells; run nothing.")
    add("--seeds", type=int, nargs="+", help="In place of the study's.")
    add("--only", action="append", default=[], metavar="AXIS=LEVEL,LEVEL", help="Run a part.")
    add("--allow-code-change", action="store_true", help="Keep cells whose code has changed.")
    add("--workers", type=int, help="Local processes; by default one a GPU, or else one a core.")
    add("--ray-address", help="Run on this Ray cluster; `auto` finds a running one.")
    add("--gpus-per-cell", type=float, help="On Ray; by default 1 if the cluster has any.")
    own, options = parser.parse_known_args(args)
    for word in options:
        if word.partition("=")[0] in ("--seed_everything", "--ckpt_path"):
            raise UserError(f"sweep does not take {word}; use --seeds and --out")
    study = Study.read(own.config, options_from_argv(options), own.seeds)
    cells = study.select(own.only)
    if own.dry_run:
        out = own.out or Path("runs", "unnamed study")
        planned = plan(study, cells, out, False, own.allow_code_change)
        for cell in cells:
            print(f"{planned[cell.name].state():9}{cell.name}")
        return
    if own.out is None:
        raise UserError("sweep needs --out, the study's folder")
    try:
        failures = sweep(
            study,
            cells,
            own.out,
            own.workers,
            own.ray_address,
            own.gpus_per_cell,
            own.allow_code_change,
        )
    except KeyboardInterrupt, Interrupted:
        print("Stopped. The same command goes on from here.", file=sys.stderr)
        raise SystemExit(130) from None
    for name, failure in failures.items():
        print(f"error: cell {name} failed: {failure}", file=sys.stderr)
    report_command([str(own.out.absolute())])
    if failures:
        raise SystemExit(1)


def report_command(args: list[str]) -> None:
    from fl_lightning.studies.report.reporting import report  # the workers need no matplotlib

    parser = ArgumentParser(
        prog="fl-lightning report",
        description="Write report.html, and its tables and plots as files under report/.",
    )
    parser.add_argument("folder", type=Path, help="Of a study, or of one run.")
    page, alarms = report(parser.parse_args(args).folder)
    print(*(f"Warning: {alarm}" for alarm in alarms), f"The report is {page}", sep="\n")
