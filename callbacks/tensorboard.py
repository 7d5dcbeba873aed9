"""TensorBoard."""

from pathlib import Path
from typing import Any

from lightning.pytorch import Callback, Trainer

from fl_lightning.core.errors import check_range
from fl_lightning.outputs.curves import Curves


class TensorBoard(Callback):
    """Writes each round's record to the run's folder, with the round as the step.

    Args:
        pictures_every: Rounds between histograms of the cues and grids of reconstructions.
        reconstructions: Whether to write them. They show clients' data, so by default they are
            written for the public data sets only.
    """

    def __init__(self, pictures_every: int = 10, reconstructions: bool | None = None) -> None:
        check_range("tensorboard.pictures_every", pictures_every, 1)
        self.pictures_every = pictures_every
        self.reconstructions = reconstructions

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        if trainer.is_global_zero:
            self.curves = Curves(Path(trainer.default_root_dir), pl_module.rounds)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: Any) -> None:
        if trainer.is_global_zero:
            record = pl_module.record
            due = record.round == 1 or record.round % self.pictures_every == 0
            public = pl_module.data.dataset.public
            wanted = public if self.reconstructions is None else self.reconstructions
            self.curves.append(record, histograms=due, pictures=due and wanted)
