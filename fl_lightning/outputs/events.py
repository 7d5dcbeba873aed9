"""TensorBoard's event file."""

import os
import socket
import sys
import time
from contextlib import suppress
from io import BytesIO
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter


class EventFile:
    """Written in the caller's thread: TensorBoard's own fails in another, with a traceback.

    The run's tables hold the same metrics, so a failed write ends the file and not the run.
    """

    def __init__(self, folder: Path) -> None:
        name = f"events.out.tfevents.{time.time():.6f}.{socket.gethostname()}.{os.getpid()}"
        self.path = folder / name
        self._pending = BytesIO()
        self._failed = False
        self.add(0, file_version="brain.Event:2")

    def add(self, step: int, **contents: Any) -> None:
        event = Event(wall_time=time.time(), step=step, **contents)
        RecordWriter(self._pending).write(event.SerializeToString())

    def flush(self) -> None:
        records = self._pending.getvalue()
        self._pending = BytesIO()
        if self._failed:
            return
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("ab") as file:
                file.write(records)
        except OSError as error:
            self._failed = True
            with suppress(OSError):  # the message may go to the same full disk
                print(f"Warning: TensorBoard gets no more of this run: {error}", file=sys.stderr)
