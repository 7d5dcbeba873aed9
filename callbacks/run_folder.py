"""The run's folder: its settings, tables and summary."""

import json
import time
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback, Trainer

from fl_lightning.core import storage
from fl_lightning.core.errors import UserError
from fl_lightning.federation.record import Record
from fl_lightning.outputs import folders
from fl_lightning.outputs.folders import for_shell
from fl_lightning.outputs.round_tables import RoundTables
from fl_lightning.outputs.tally import Tally

from .stop import GracefulStop
from .summary import describe, summarize


class RunFolder(Callback):
    """Writes `config.yaml`, `metrics.csv`, `clients.csv` and `summary.json` on rank 0.

    The folder is the Trainer's `default_root_dir`. One that holds a run is refused, unless the
    Trainer resumes from that run's last checkpoint. So is one with other files of these names.

    Args:
        config: The run's settings as YAML, for `config.yaml` and the checkpoints.
    """

    def __init__(self, config: str = "") -> None:
        self.config = config
        self.tally = Tally()
        self._lock: Any = None

    def on_fit_start(self, trainer: Trainer, pl_module: Any) -> None:
        self.folder = Path(trainer.default_root_dir)
        if 0 <= (trainer.max_epochs or 0) < pl_module.rounds:
            raise UserError(
                f"trainer.max_epochs is {trainer.max_epochs}, but the run has had "
                f"{pl_module.rounds} rounds"
            )
        checkpoint = Path(trainer.ckpt_path) if trainer.ckpt_path else None
        problem = self._claim(checkpoint) if trainer.is_global_zero else None
        if problem := trainer.strategy.broadcast(problem):
            raise UserError(problem)
        if trainer.is_global_zero:
            source = checkpoint and folders.folder_of(checkpoint, self.config)
            self.tables = RoundTables(self.folder, source, pl_module.rounds)
            storage.write_text(self.folder / folders.CONFIG, self.config)
            (self.folder / folders.SUMMARY).unlink(missing_ok=True)

    def _claim(self, checkpoint: Path | None) -> str | None:
        """Lock the folder, or say why it cannot be had."""
        try:
            self._lock = storage.lock(self.folder)
        except UserError as error:
            return str(error)
        folder = self.folder
        if checkpoint and folders.home_of(checkpoint, self.config) == folder.resolve():
            return None
        foreign = folders.foreign_files(folder, self.config)
        # A run writes its tables first, so a config without them is a copy of the user's.
        if not (folders.has_settings(folder, self.config) or (folder / folders.METRICS).exists()):
            foreign.append(folder / folders.CONFIG)
        if folders.has_saved(folder) and not foreign:
            last = storage.last_checkpoint(folder)
            resume = f", or resume it with --ckpt_path {for_shell(last)}" * last.exists()
            return f"{folder} already holds a run. Choose another --out{resume}"
        if foreign:
            return f"{foreign[0]} is not this run's and would be overwritten. Choose another --out"
        folders.clear_failed_start(folder, self.config)
        return None

    def on_train_epoch_start(self, trainer: Trainer, pl_module: Any) -> None:
        self._started = time.perf_counter()

    def on_train_epoch_end(self, trainer: Trainer, pl_module: Any) -> None:
        record: Record = pl_module.record
        self.tally.add(record, time.perf_counter() - self._started)
        if trainer.is_global_zero:
            self.tables.append(record)

    def on_fit_end(self, trainer: Trainer, pl_module: Any) -> None:
        theta = pl_module.theta().to(trainer.strategy.root_device)  # the Trainer has moved it off
        breakdown = pl_module.evaluator.breakdown(theta)  # which every rank takes part in
        if trainer.is_global_zero:
            stops = [c for c in trainer.callbacks if isinstance(c, GracefulStop)]  # type: ignore[attr-defined]
            stopped = any(stop.stopped for stop in stops) and pl_module.rounds != trainer.max_epochs
            summary = summarize(self.tally, pl_module, breakdown) | {"interrupted": stopped}
            storage.write_text(self.folder / folders.SUMMARY, json.dumps(summary, indent=2) + "\n")
            print(*describe(summary), f"The run is in {self.folder}. To look at it:", sep="\n")
            print(f"  python -m fl_lightning report {for_shell(self.folder)}")
            print(f"  tensorboard --logdir {for_shell(self.folder)}")
        self._release()

    def on_exception(self, trainer: Trainer, pl_module: Any, exception: BaseException) -> None:
        self._release()

    def _release(self) -> None:
        if self._lock:
            self._lock.release()

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: Any, checkpoint: dict[str, Any]
    ) -> None:
        if self.config:
            checkpoint["config"] = self.config

    def state_dict(self) -> dict[str, Any]:
        return self.tally.state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.tally.load_state_dict(state_dict)
