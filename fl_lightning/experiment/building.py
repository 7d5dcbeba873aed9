"""From settings to a loop, its data and a Trainer."""

import secrets
import time
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer, seed_everything

from fl_lightning import callbacks
from fl_lightning.core.errors import UserError, check_range
from fl_lightning.data import FederatedData
from fl_lightning.experiment import slurm
from fl_lightning.experiment.process import arithmetic
from fl_lightning.experiment.settings import Settings
from fl_lightning.experiment.settings.parser import network_factory, parser
from fl_lightning.loop import FederatedLoop
from fl_lightning.outputs import folders

# The Trainer's options that have no meaning when an epoch is one round: the values that change
# nothing, and what to use in their place.
_INAPPLICABLE: dict[str, tuple[tuple[Any, ...], str]] = {
    "accumulate_grad_batches": ((1,), "--client.batch_size"),
    "limit_train_batches": ((None, 1), "--client.steps"),
    "overfit_batches": ((0,), "--client.steps"),
    "val_check_interval": ((None, 1), "--trainer.check_val_every_n_epoch"),
    "enable_checkpointing": ((None, True), "--checkpoint.every"),
    "barebones": ((False,), "--trainer.enable_progress_bar"),
    "sync_batchnorm": ((False,), "--trainer.devices alone"),
}


class Experiment:
    """A run, built from its settings. Use it inside `process.running()`."""

    def __init__(self, settings: Settings) -> None:
        parsed = settings.parsed
        check_range("seed_everything", parsed.seed_everything, 0, 2**32 - 1)
        check_range("threads", 1 if parsed.threads is None else parsed.threads, 1, 1024)
        seed_everything(parsed.seed_everything, verbose=False)  # for users' own classes
        self.settings = settings
        self._parts = parts = parser().instantiate(parsed)
        self._trainer_options = _checked(parts.trainer.as_dict())
        if (limit := self._trainer_options.pop("gradient_clip_val")) is not None:
            parts.client.clip_gradients_at(limit, parts.trainer.gradient_clip_algorithm or "norm")
        self.data: FederatedData = parts.data
        self.loop = FederatedLoop(
            network_factory(parsed.network),
            parts.defense,
            parts.attack,
            parts.client,
            seed=parsed.seed_everything,
            server_optimizer=parts.server_optimizer,
            **parts.model,
        )
        self.loop.resumed = settings.checkpoint is not None

    def fit(self) -> Trainer:
        writers = [
            callbacks.Briefing(),
            callbacks.RunFolder(self.settings.text),
            self._parts.tensorboard,
            callbacks.GracefulStop(),
            self._parts.checkpoint,
        ]
        if self._trainer_options["enable_progress_bar"] is not False:
            writers.append(callbacks.RoundProgress())
        folder = self._folder()
        checkpoint = self._checkpoint(folder)
        self.loop.resumed = checkpoint is not None
        trainer = self.trainer(writers, folder)
        with arithmetic(self.settings.parsed.threads, self.settings.parsed.tf32):
            trainer.fit(self.loop, datamodule=self.data, ckpt_path=checkpoint)
        return trainer

    def _checkpoint(self, folder: Path) -> Path | None:
        earlier = slurm.checkpoint_of_earlier_try(folder)
        same_run = earlier and folders.has_settings(folder, self.settings.text)
        return earlier if same_run else self.settings.checkpoint

    def test(self) -> None:
        if self.settings.checkpoint is None:
            raise UserError("test needs --ckpt_path")
        with arithmetic(self.settings.parsed.threads, self.settings.parsed.tf32):
            self.trainer([]).test(
                self.loop, datamodule=self.data, ckpt_path=self.settings.checkpoint
            )

    def trainer(self, writers: list[Callback], folder: Path | None = None) -> Trainer:
        own = self._trainer_options["callbacks"] or []
        every = [callbacks.Placement(), *(own if isinstance(own, list) else [own]), *writers]
        options: dict[str, Any] = {"callbacks": every, "default_root_dir": folder}
        try:
            return Trainer(**self._trainer_options | options)
        except ValueError as error:
            raise UserError(f"trainer: {error}") from error

    def _folder(self) -> Path:
        settings = self.settings
        home = settings.checkpoint and folders.home_of(settings.checkpoint, settings.text)
        runs = Path(self._trainer_options["default_root_dir"] or "runs")
        name = time.strftime("%Y-%m-%d_%H-%M-%S_") + secrets.token_hex(2)
        return settings.out or home or slurm.folder_of_job(runs, settings.text) or runs / name


def _checked(options: dict[str, Any]) -> dict[str, Any]:
    for name, (harmless, instead) in _INAPPLICABLE.items():
        if options[name] not in harmless:
            raise UserError(f"trainer.{name} does not apply to federated rounds; use {instead}")
    if (cadence := options["check_val_every_n_epoch"]) is not None:
        check_range("trainer.check_val_every_n_epoch", cadence, 1)
    if options["accelerator"] == "auto" and not torch.cuda.is_available():
        options["accelerator"] = "cpu"  # not Apple's GPUs, which lack float64
    if options["devices"] == options["num_nodes"] == 1 and not options["plugins"]:
        options["plugins"] = slurm.plugins_for_one_device()
    return options
