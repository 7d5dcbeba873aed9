"""Runs `fit` for a list of option strings, and reads the results back."""

import contextlib
import csv
import io
import json
import re
import shlex
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from statistics import mean

import torch
from lightning.pytorch import Callback

from fl_lightning import cli

LAST = 20


class EvaluateLastRounds(Callback):
    def on_train_batch_end(self, trainer, pl_module, *_):
        last = pl_module.rounds > trainer.max_epochs - LAST
        trainer.check_val_every_n_epoch = 1 if last else trainer.max_epochs


def folder(out: Path, options: str) -> Path:
    short = re.sub(r"--(\w+\.)*", "", options)
    return out / re.sub(r"[^\w.]+", "_", short).strip("_")


def run(out: Path, root: str, options: str) -> None:
    """Run one cell on one thread, unless it has been run."""
    torch.set_num_threads(1)
    if not folder(out, options).exists():
        quiet = "--trainer.enable_progress_bar=false", "--checkpoint.every=1000"
        words = [*shlex.split(options), f"--data.root={root}", f"--out={folder(out, options)}"]
        with contextlib.redirect_stdout(io.StringIO()):
            cli.main(["fit", *words, *quiet, "--trainer.callbacks=cells.EvaluateLastRounds"])


def run_all(out: Path, root: str, cells: list[str], workers: int) -> None:
    cells = list(dict.fromkeys(cells))
    with ProcessPoolExecutor(workers, get_context("spawn")) as pool:
        list(pool.map(run, [out] * len(cells), [root] * len(cells), cells))


def rows(out: Path, options: str, name: str) -> list[dict[str, str]]:
    with (folder(out, options) / name).open() as file:
        return list(csv.DictReader(file))


def result(out: Path, options: str) -> dict:
    """The summary, with `accuracy` and `success` in percent over the last rounds."""
    last = rows(out, options, "metrics.csv")[-LAST:]
    return json.loads((folder(out, options) / "summary.json").read_text()) | {
        "accuracy": 100 * mean(float(row["test_accuracy"]) for row in last),
        "success": 100 * mean(float(row.get("attack_success_rate", "nan")) for row in last),
    }
