"""The run's folder: its settings, tables and summary."""

import json
import math
import shlex
import time
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback, Trainer

from fl_lightning import UserError, storage
from fl_lightning.record import Record

from .stop import GracefulStop
from .summary import Tally, describe
from .table import Row, Table

_OWN_FILES = ("config.yaml", "metrics.csv", "clients.csv", "summary.json", "checkpoints")


class RunFolder(Callback):
    """Writes `config.yaml`, `metrics.csv`, `clients.csv` and `summary.json` on rank 0.

    The folder is the Trainer's `default_root_dir`. One that holds a run is refused, unless the
    Trainer resumes from that run's last checkpoint.

    Args:
        config: The run's settings as YAML, for `config.yaml` and the checkpoints.
    """

    def __init__(self, config: str = "") -> None:
        self.config, self.tally = config, Tally()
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
            storage.write_text(self.folder / "config.yaml", self.config)
            source = checkpoint and folder_of(checkpoint)
            self.metrics, self.clients = (
                Table(self.folder / name, source and source / name, pl_module.rounds)
                for name in ("metrics.csv", "clients.csv")
            )
            (self.folder / "summary.json").unlink(missing_ok=True)

    def _claim(self, checkpoint: Path | None) -> str | None:
        """Lock the folder, or say why it cannot be had."""
        try:
            self._lock = storage.lock(self.folder)
        except UserError as error:
            return str(error)
        last = self.folder / "checkpoints" / "last.ckpt"
        going_on = checkpoint and checkpoint.resolve() == last.resolve()
        if not (going_on or self._false_start()) and any(
            (self.folder / name).exists() for name in _OWN_FILES
        ):
            resume = f", or resume it with --ckpt_path {last}" if last.exists() else ""
            return f"{self.folder} already holds a run. Choose another --out{resume}"
        return None

    def _false_start(self) -> bool:
        """Whether this very run was killed here before it had saved anything."""
        config, saved = self.folder / "config.yaml", ("summary.json", "checkpoints/*.ckpt")
        same = bool(self.config) and config.is_file() and config.read_text() == self.config
        return same and not any(any(self.folder.glob(pattern)) for pattern in saved)

    def on_train_epoch_start(self, trainer: Trainer, pl_module: Any) -> None:
        self._started = time.perf_counter()

    def on_train_epoch_end(self, trainer: Trainer, pl_module: Any) -> None:
        record: Record = pl_module.record
        self.tally.add(record, time.perf_counter() - self._started)
        if trainer.is_global_zero:
            figures = {name: _short(value) for name, value in record.figures().items()}
            self.metrics.append([{"round": record.round, **figures}])
            self.clients.append([_client_row(record, i) for i in range(len(record.clients))])

    def on_fit_end(self, trainer: Trainer, pl_module: Any) -> None:
        if trainer.is_global_zero:
            stops = [c for c in trainer.callbacks if isinstance(c, GracefulStop)]  # type: ignore[attr-defined]
            stopped = any(stop.stopped for stop in stops) and pl_module.rounds != trainer.max_epochs
            summary = self.tally.summary(pl_module) | {"interrupted": stopped}
            storage.write_text(self.folder / "summary.json", json.dumps(summary, indent=2) + "\n")
            print(*describe(summary), f"The run is in {self.folder}. To look at it:", sep="\n")
            print(f"  tensorboard --logdir {shlex.quote(str(self.folder))}")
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


def folder_of(checkpoint: Path) -> Path | None:
    """The folder of the run that wrote a checkpoint, if the checkpoint still lies in it."""
    parent = checkpoint.resolve().parent
    return parent.parent if parent.name == "checkpoints" else None


def _client_row(record: Record, i: int) -> Row:
    weight = record.weights[i] if record.weights else 0 if record.dropped[i] else math.nan
    return {
        "round": record.round,
        "client": record.clients[i],
        "malicious": int(record.malicious[i]),
        "weight": None if math.isnan(weight) else _short(weight),
        **{name: _short(cue[i]) for name, cue in record.cues.items() if not math.isnan(cue[i])},
    }


def _short(value: float) -> str:
    return f"{value:z.7g}"
