"""A cell's folder: what state it is in, and taking it to its end in whichever process."""

import json
import os
import traceback
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NoReturn

from fl_lightning.core import storage
from fl_lightning.core.errors import UserError
from fl_lightning.experiment.building import Experiment
from fl_lightning.experiment.process import running
from fl_lightning.experiment.settings import Settings
from fl_lightning.outputs import folders
from fl_lightning.outputs.changes import first_change
from fl_lightning.studies.sweep.dry_run import Checked
from fl_lightning.studies.sweep.fingerprint import FINGERPRINT_FILE

ERROR_FILE = "error.txt"


class Interrupted(Exception):
    """A signal stopped the cell, which has saved itself."""


@dataclass(frozen=True)
class CellRun:
    """`home` is where the sweep was called, for relative paths and the user's own classes.

    `start` is the run whose model this one begins with.
    """

    folder: Path
    wanted: Checked
    home: Path
    start: CellRun | None = None

    def state(self) -> Literal["new", "broken", "finished"]:
        """Refuses a folder whose rounds were run with other settings or data."""
        stored = folders.stored_settings(self.folder)
        if stored is None or not folders.has_saved(self.folder):
            return "new"
        if self.start:  # its path changes when the study is moved
            stored["model"]["init_from"] = None
        if change := first_change(stored, self.wanted.settings):
            self._refuse(change.name, change.old, change.new)
        if not (self.folder / folders.SUMMARY).exists():
            return "broken"
        summary = folders.read_summary(self.folder)
        if self.wanted.checksum not in (None, summary["data"]["sha256"]):
            self._refuse("data", summary["data"]["sha256"][:8], str(self.wanted.checksum)[:8])
        old, new = (tree["trainer"]["max_epochs"] for tree in (stored, self.wanted.settings))
        if 0 <= new < summary["rounds"]:
            self._refuse("trainer.max_epochs", old, new)
        return "broken" if summary["interrupted"] or old != new else "finished"

    def _refuse(self, name: str, old: object, new: object) -> NoReturn:
        raise UserError(
            f"{self.folder} was run with {name} {old}, which has changed to {new}. Undo the "
            "change, move that folder away, or choose another --out"
        )

    def _first_model(self, start: CellRun) -> str:
        stored = folders.stored_settings(self.folder) if folders.has_saved(self.folder) else None
        return stored["model"]["init_from"] if stored else str(start.folder)

    def __call__(self) -> str | None:
        """Begin or resume the run. Returns why it failed, if it did."""
        os.chdir(self.home)
        storage.lock(self.folder, patience=60).release()  # a killed sweep's worker may linger
        if (state := self.state()) == "finished":
            return None
        if self.start and self.start.state() != "finished":
            return f"its start, {self.start.folder.name}, has failed"
        (self.folder / ERROR_FILE).unlink(missing_ok=True)
        if state == "new":
            storage.write_text(self.folder / FINGERPRINT_FILE, json.dumps(self.wanted.code))
        options = [*self.wanted.settings.items(), ("trainer.enable_progress_bar", False)]
        options.append(("out", str(self.folder)))
        if self.start:
            options.append(("model.init_from", self._first_model(self.start)))
        if state == "broken":
            options.append(("ckpt_path", str(self.folder)))
        log = (self.folder / "log.txt").open("a", encoding="utf-8")
        with log, redirect_stdout(log), redirect_stderr(log):
            try:
                with running():
                    Experiment(Settings.resolve(options)).fit()
            except Exception as error:  # whatever a user's class raises, the other cells go on
                traceback.print_exc()
                return f"{type(error).__name__}: {error}".removeprefix("UserError: ")
        if self.state() != "finished":
            raise Interrupted
        return None
