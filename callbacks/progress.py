"""A progress bar in rounds."""

from typing import Any

from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import ProgressBar
from tqdm import tqdm

_FORMAT = "round {n_fmt}/{total_fmt} |{bar}| {remaining} left{postfix}"


class RoundProgress(ProgressBar):
    """Shows the round, the time left, the accuracy and how many clients were excluded."""

    def __init__(self) -> None:
        super().__init__()
        self._enabled = True
        self._score = ""
        self._bar: Any = None

    def disable(self) -> None:
        self._enabled = False

    def enable(self) -> None:
        self._enabled = True

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        self._bar = tqdm(
            total=trainer.max_epochs if trainer.max_epochs != -1 else None,
            initial=pl_module.rounds,
            bar_format=_FORMAT,
            disable=not self._enabled,
            dynamic_ncols=True,
        )

    def on_train_epoch_end(self, trainer: Trainer, pl_module: Any) -> None:
        record = pl_module.record
        if "test_accuracy" in record.scalars:
            self._score = f"accuracy {record.scalars['test_accuracy']:.1%}, "
        elif "test_rmse" in record.scalars:
            self._score = f"RMSE {record.scalars['test_rmse']:.4g}, "
        excluded = f"excluded {sum(record.excluded)}/{len(record.clients)}"
        self._bar.set_postfix_str(self._score + excluded, refresh=False)
        self._bar.update()

    def on_train_end(self, trainer: Trainer, pl_module: Any) -> None:
        self._bar.close()

    def on_exception(self, trainer: Trainer, pl_module: Any, exception: BaseException) -> None:
        if self._bar is not None:
            self._bar.close()
