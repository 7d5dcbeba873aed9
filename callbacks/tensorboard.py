"""TensorBoard curves and pictures."""

import math
import time
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from torch import Tensor
from torch.utils.tensorboard import SummaryWriter
from torchvision.utils import make_grid

from fl_lightning.errors import within
from fl_lightning.record import Record

_GROUPS = {
    "test_accuracy": "0_test/accuracy",
    "test_loss": "0_test/loss",
    "attack_success_rate": "0_test/attack_success_rate",
    "reward": "agent/reward",
    "actor_loss": "agent/actor_loss",
    "critic_loss": "agent/critic_loss",
}
_MOST_ROWS = 32


class TensorBoard(Callback):
    """Writes each round's record to the run's folder, with the round as the step.

    Args:
        pictures_every: Rounds between histograms of the cues and grids of reconstructions.
    """

    def __init__(self, pictures_every: int = 10) -> None:
        within("tensorboard.pictures_every", pictures_every, 1)
        self.pictures_every = pictures_every
        self.writer: Any = None

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        if trainer.is_global_zero:
            self.writer = SummaryWriter(trainer.default_root_dir, flush_secs=5)
            # Makes TensorBoard forget what a killed run logged after its last checkpoint.
            start = Event(session_log=SessionLog(status=SessionLog.START))
            self.writer.file_writer.add_event(start, pl_module.rounds + 1, time.time())

    def on_train_epoch_end(self, trainer: Trainer, pl_module: Any) -> None:
        if self.writer is None:
            return
        record: Record = pl_module.record
        scalars = {
            _GROUPS.get(name, name if "/" in name else f"defense/{name}"): value
            for name, value in record.figures().items()
        }
        scalars |= {f"seconds/{phase}": seconds for phase, seconds in record.seconds.items()}
        pictures = record.round == 1 or record.round % self.pictures_every == 0
        for name, cue in record.cues.items():
            for group, malicious in (("honest", False), ("malicious", True)):
                pairs = zip(cue, record.malicious, strict=True)
                if values := [v for v, bad in pairs if bad == malicious and math.isfinite(v)]:
                    scalars[f"cues/{name}/{group}"] = sum(values) / len(values)
                    if pictures:
                        tag = f"cue_histograms/{name}/{group}"
                        self.writer.add_histogram(tag, torch.tensor(values), record.round)
        for tag, value in scalars.items():
            self.writer.add_scalar(tag, value, record.round)
        if pictures and record.images is not None:
            finite = [
                bad for bad, gone in zip(record.malicious, record.dropped, strict=True) if not gone
            ]
            for group, rows in (
                ("honest", ~torch.tensor(finite)),
                ("malicious", torch.tensor(finite)),
            ):
                if rows.any():
                    grid = _grid(record.images.cpu()[rows][:_MOST_ROWS])
                    self.writer.add_image(f"reconstructions/{group}", grid, record.round)

    def on_save_checkpoint(self, trainer: Trainer, pl_module: Any, checkpoint: Any) -> None:
        if self.writer is not None:  # or a kill would leave a gap before the checkpoint
            self.writer.flush()

    def on_train_end(self, trainer: Trainer, pl_module: Any) -> None:
        self._close()

    def on_exception(self, trainer: Trainer, pl_module: Any, exception: BaseException) -> None:
        self._close()

    def _close(self) -> None:
        if self.writer is not None:
            self.writer.close()
            self.writer = None


def _grid(images: Tensor) -> Tensor:
    """A row for each client, each picture stretched to full contrast."""
    return make_grid(images.flatten(0, 1), images.shape[1], normalize=True, scale_each=True)
