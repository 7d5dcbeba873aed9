"""Saving the run."""

from pathlib import Path
from typing import Any

from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.plugins import TorchCheckpointIO

from fl_lightning.core import storage
from fl_lightning.core.errors import check_range
from fl_lightning.core.migration import FORMAT


class AtomicCheckpointIO(TorchCheckpointIO):
    """Lightning's own overwrites in place when the temporary folder is on another file system."""

    def __init__(self) -> None:
        self._loaded_formats: dict[Path, int] = {}

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: str | Path, storage_options: Any = None
    ) -> None:
        path = Path(path).resolve()
        storage.keep_old_format(path, self._loaded_formats.pop(path, FORMAT))
        storage.save(checkpoint, path)

    def load_checkpoint(self, path: str | Path, *args: Any, **kwargs: Any) -> dict[str, Any]:
        checkpoint = storage.load(Path(path), "checkpoint", "federation")
        self._loaded_formats[Path(path).resolve()] = checkpoint[storage.STORED_FORMAT_KEY]
        return checkpoint


class RoundCheckpoint(Checkpoint):
    """Keeps `checkpoints/last.ckpt` up to date, and writes it when the run ends or is stopped.

    Args:
        every: Rounds between saves.
    """

    def __init__(self, every: int = 10) -> None:
        check_range("checkpoint.every", every, 1)
        self.every = every
        self._saved = -1

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        trainer.strategy.checkpoint_io = AtomicCheckpointIO()

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.global_step % self.every == 0:
            self._save(trainer)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.global_step != self._saved:
            self._save(trainer)

    def _save(self, trainer: Trainer) -> None:
        trainer.save_checkpoint(
            storage.last_checkpoint(trainer.default_root_dir), weights_only=False
        )
        self._saved = trainer.global_step
