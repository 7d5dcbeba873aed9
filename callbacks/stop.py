"""Stopping between rounds."""

import signal
import threading
from types import FrameType
from typing import Any

from lightning.pytorch import Callback, Trainer

from fl_lightning.core.storage import last_checkpoint
from fl_lightning.outputs.folders import for_shell


class GracefulStop(Callback):
    """Ctrl-C and SIGTERM let the round finish and be saved. A second Ctrl-C stops at once.

    Lightning's own handlers leave half a round, or hang when a whole group of ranks is signalled.
    """

    def __init__(self) -> None:
        self._asked = self.stopped = False
        self._handlers: dict[int, Any] = {}

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        self._asked = self.stopped = False
        if threading.current_thread() is threading.main_thread():
            self._handlers = {
                s: signal.signal(s, self._ask) for s in (signal.SIGINT, signal.SIGTERM)
            }

    def _ask(self, number: int, frame: FrameType | None) -> None:
        if self._asked and number == signal.SIGINT:
            raise KeyboardInterrupt
        self._asked = True

    def on_train_epoch_end(self, trainer: Trainer, pl_module: Any) -> None:
        if pl_module.ranks.any(self._asked, pl_module.device):
            trainer.should_stop = self.stopped = True
            trainer.fit_loop.min_epochs = trainer.fit_loop.epoch_loop.min_steps = None

    def on_fit_end(self, trainer: Trainer, pl_module: Any) -> None:
        self._restore()
        if self.stopped and trainer.is_global_zero:
            path = for_shell(last_checkpoint(trainer.default_root_dir))
            print(f"Stopped after round {pl_module.rounds}. To go on:")
            print(f"  python -m fl_lightning fit --ckpt_path {path}")

    def on_exception(self, trainer: Trainer, pl_module: Any, exception: BaseException) -> None:
        self._restore()

    def _restore(self) -> None:
        """The saved handlers are Lightning's, and stale once it has put back the process's."""
        while self._handlers:
            number, handler = self._handlers.popitem()
            if signal.getsignal(number) == self._ask:
                signal.signal(number, handler)
