"""`fit` in a user's process, and a Trainer of one's own."""

import gc
import logging
import os
import random
import signal
import sys
import warnings
import weakref
from contextlib import suppress
from functools import partial

import numpy as np
import pytest
import torch
from helpers import Small, fit, program, summary
from jsonargparse._common import parsing_settings
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.strategies import DDPStrategy, StrategyRegistry

import fl_lightning
from fl_lightning import FederatedData, FederatedLoop
from fl_lightning.attacks import IPM
from fl_lightning.defenses import AdaAggRL, FedAvg
from fl_lightning.networks import CNN

SETTINGS = {
    "data.dataset": "helpers.Small",
    "network": "MLP",
    "defense": "FedAvg",
    "trainer.max_epochs": 1,
    "trainer.accelerator": "cpu",
}
ALIVE = weakref.WeakSet()


class Watch(Callback):
    def on_fit_end(self, trainer, pl_module):
        ALIVE.add(pl_module)


def process_state():
    return {
        "signals": [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        "tf32": torch.backends.cuda.matmul.allow_tf32,
        "deterministic": torch.are_deterministic_algorithms_enabled(),
        "threads": torch.get_num_threads(),
        "levels": [logging.getLogger(f"lightning.{n}").level for n in ("pytorch", "fabric")],
        "filters": list(warnings.filters),
        "random": (
            random.getstate(),
            np.random.get_state()[1].tolist(),
            torch.get_rng_state().tolist(),
        ),
        "environment": dict(os.environ),
        "path": list(sys.path),
        "frozen": gc.get_freeze_count(),
        "parsing": dict(parsing_settings),
    }


@pytest.mark.parametrize("defense", ["FedAvg", "helpers.Raises"])
def test_fit_leaves_the_process_as_it_found_it(tmp_path, monkeypatch, defense):
    monkeypatch.chdir(tmp_path)
    settings = SETTINGS | {"defense": defense, "threads": 2, "trainer.deterministic": True}
    fit_in_python = fl_lightning.fit
    before = process_state()
    with suppress(ZeroDivisionError):
        fit_in_python(None, settings)
    assert process_state() == before
    assert type(StrategyRegistry.get("ddp")) is DDPStrategy


def test_finished_runs_are_freed(tmp_path):
    for run in "abc":
        fl_lightning.fit(None, SETTINGS | {"trainer.callbacks": [Watch]}, out=tmp_path / run)
    gc.collect()
    assert not ALIVE


def own_trainer(folder, rounds, **options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    return Trainer(
        accelerator="cpu", max_epochs=rounds, default_root_dir=folder, **quiet, **options
    )


def own_run(defense, **data_settings):
    loop = FederatedLoop(partial(CNN, 2), defense, IPM(), clients_per_round=7)
    return loop, FederatedData(Small(), clients=15, holdout=40, **data_settings)


def test_a_trainer_of_ones_own_gives_the_commands_run_and_resumes(tmp_path):
    expected = fit(tmp_path / "command", 4, "--attack=IPM")["test_loss"]
    (first := own_trainer(tmp_path, 2)).fit(*own_run(AdaAggRL()))
    first.save_checkpoint(tmp_path / "own.ckpt")
    loop, data = own_run(AdaAggRL())
    (second := own_trainer(tmp_path, 4)).fit(loop, data, ckpt_path=tmp_path / "own.ckpt")
    assert second.test(loop, data, verbose=False)[0]["test_loss"] == expected


def test_an_own_trainers_checkpoint_of_format_1_keeps_its_shards(tmp_path):
    expected = fit(tmp_path / "command", 3, "--attack=IPM", "--defense=FedAvg", "--defaults=1")
    (first := own_trainer(tmp_path, 1)).fit(*own_run(FedAvg(), holdout_split="balanced"))
    first.save_checkpoint(file := tmp_path / "own.ckpt")
    stored = torch.load(file)
    del (
        stored["fl_lightning_format"],
        stored["federation"]["guard"],
        stored["federation"]["holdout_split"],
    )
    del stored["federation"]["clients"]
    torch.save(stored, file)
    loop, data = own_run(FedAvg())
    own_trainer(tmp_path, 3).fit(loop, data, ckpt_path=file)
    assert loop.evaluate()["test_loss"] == expected["test_loss"]


def test_two_ranks_without_a_folder_return_the_same_run(tmp_path):
    (tmp_path / "script.py").write_text(
        "import fl_lightning\n"
        f"run = fl_lightning.fit(None, {SETTINGS | {'trainer.devices': 2}})\n"
        "print(f'got {run.folder} {run.summary[\"model_sha256\"]}.')\n"
    )
    with program(sys.executable, "script.py", cwd=tmp_path) as process:
        output, _ = process.communicate(timeout=200)
    assert process.returncode == 0, output
    (run,) = (tmp_path / "runs").iterdir()
    assert output.count(f"got runs/{run.name} {summary(run)['model_sha256']}.") == 2
