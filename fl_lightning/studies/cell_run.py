"""A cell's folder: what state it is in, and taking it to its end in whichever process."""

import json
import os
import shutil
import traceback
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import yaml

from fl_lightning import UserError, arguments, storage
from fl_lightning.execution.tuning import tune_process
from fl_lightning.fitting import Fitting
from fl_lightning.mistakes import unwrapped
from fl_lightning.studies.rehearsal import Checked

ERROR_FILE = "error.txt"


class Interrupted(Exception):
    """A signal stopped the cell, which has saved itself."""


@dataclass(frozen=True)
class CellRun:
    """`home` is where the sweep was called, for relative paths and the user's own classes."""

    folder: Path
    wanted: Checked
    home: Path

    @property
    def checkpoint(self) -> Path:
        return self.folder / "checkpoints" / "last.ckpt"

    def state(self) -> Literal["new", "broken", "finished"]:
        """Refuses a folder whose rounds were run with other settings or data."""
        config, summary_file = self.folder / "config.yaml", self.folder / "summary.json"
        if not (config.exists() and (self.checkpoint.exists() or summary_file.exists())):
            return "new"
        if changed := arguments.change(config.read_text(), self.wanted.settings):
            self._refuse(*changed)
        if not summary_file.exists():
            return "broken"
        summary = json.loads(summary_file.read_text())
        if self.wanted.checksum not in (None, summary["data"]["sha256"]):
            self._refuse("data", summary["data"]["sha256"][:8], str(self.wanted.checksum)[:8])
        old, new = (
            yaml.safe_load(text)["trainer"]["max_epochs"]
            for text in (config.read_text(), self.wanted.settings)
        )
        if 0 <= new < summary["rounds"]:
            self._refuse("trainer.max_epochs", old, new)
        return "broken" if summary["interrupted"] or old != new else "finished"

    def _refuse(self, key: str, old: object, new: object) -> None:
        raise UserError(
            f"{self.folder} was run with {key} {old}, which has changed to {new}. Move that "
            "folder away, or choose another --out"
        )

    def __call__(self) -> str | None:
        """Begin or resume the run. Returns why it failed, if it did."""
        os.chdir(self.home)
        tune_process()
        storage.lock(self.folder, patience=60).release()  # a killed sweep's worker may linger
        words = ["fit", "--config", self.wanted.settings, "--trainer.enable_progress_bar=false"]
        if (state := self.state()) == "finished":
            return None
        if state == "new":
            shutil.rmtree(self.folder)
            self.folder.mkdir()
        (self.folder / ERROR_FILE).unlink(missing_ok=True)
        words.append(f"--out={self.folder}" if state == "new" else f"--ckpt_path={self.checkpoint}")
        with (self.folder / "log.txt").open("a") as log, redirect_stdout(log), redirect_stderr(log):
            try:
                with unwrapped():
                    Fitting(words)
            except Exception as error:  # whatever a user's class raises, the other cells go on
                traceback.print_exc()
                return f"{type(error).__name__}: {error}".removeprefix("UserError: ")
        if self.state() != "finished":
            raise Interrupted
        return None
