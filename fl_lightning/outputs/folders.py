"""Which files in a folder are a run's own. No other is ever written to."""

import json
import shlex
import subprocess
import sys
from itertools import count
from pathlib import Path

import yaml

from fl_lightning.core.errors import UserError
from fl_lightning.core.migration import CONFIG_FORMAT_KEY, Tree, current_settings
from fl_lightning.core.storage import last_checkpoint
from fl_lightning.outputs.changes import first_change

CONFIG = "config.yaml"
METRICS = "metrics.csv"
CLIENTS = "clients.csv"
SUMMARY = "summary.json"
_COLUMNS = {
    METRICS: {"round", "attackers", "non_finite", "skipped"},
    CLIENTS: {"round", "client", "malicious", "weight"},
}


def as_text(text: str) -> str:
    """For a CSV file: what a spreadsheet would take for a formula gets an apostrophe."""
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) else text


def for_shell(path: Path) -> str:
    """The path as one word of a command."""
    return subprocess.list2cmdline([path]) if sys.platform == "win32" else shlex.quote(str(path))


def _text(file: Path) -> str:
    return file.read_text(encoding="utf-8-sig", errors="replace") if file.is_file() else ""


def stored_settings(folder: Path) -> Tree | None:
    """What `config.yaml` holds, in the current format, if it holds a run's settings."""
    try:
        tree = yaml.safe_load(_text(folder / CONFIG))
        tree = current_settings(tree, folder / CONFIG) if isinstance(tree, dict) else {}
    except yaml.YAMLError, UserError:
        return None
    return tree if CONFIG_FORMAT_KEY in tree else None


def read_summary(folder: Path) -> Tree:
    try:
        return json.loads(_text(folder / SUMMARY))
    except ValueError as error:
        raise UserError(f"{folder / SUMMARY} is damaged; delete it and resume the run") from error


def has_settings(folder: Path, config: str) -> bool:
    """Whether the folder's `config.yaml`, if it has one, describes the same run as `config`."""
    if not (folder / CONFIG).exists() or _text(folder / CONFIG) == config:
        return True
    stored = stored_settings(folder)
    return stored is not None and first_change(stored, yaml.safe_load(config) or {}) is None


def written_by_a_run(file: Path) -> bool:
    """Whether a file with one of the four names above has the form that a run gives it."""
    text = _text(file)
    if file.name == CONFIG:
        settings = stored_settings(file.parent)
        return bool(settings) and yaml.safe_dump(yaml.safe_load(text), sort_keys=False) == text
    if file.name == SUMMARY:
        return '"model_sha256"' in text
    return text == "round\n" or _COLUMNS[file.name] <= set(text.partition("\n")[0].split(","))


def present_files(folder: Path) -> list[Path]:
    files = (folder / name for name in (CONFIG, METRICS, CLIENTS, SUMMARY))
    return [file for file in files if file.exists()]


def foreign_files(folder: Path, config: str) -> list[Path]:
    """The files that a run with this config would overwrite, though no run wrote them."""
    files = (f for f in present_files(folder) if f.name != CONFIG or _text(f) != config)
    return [file for file in files if not written_by_a_run(file)]


def folder_of(checkpoint: Path, config: str) -> Path | None:
    """The folder of the run that wrote a checkpoint, if the checkpoint still lies in it."""
    parent = checkpoint.resolve().parent
    ours = parent.name == "checkpoints" and has_settings(parent.parent, config)
    return parent.parent if ours else None


def home_of(checkpoint: Path, config: str) -> Path | None:
    """The folder in which a run can go on from this checkpoint without any loss."""
    folder = folder_of(checkpoint, config)
    if (
        folder
        and checkpoint.resolve() == last_checkpoint(folder)
        and not foreign_files(folder, config)
    ):
        return folder
    return None


def has_saved(folder: Path) -> bool:
    return (folder / SUMMARY).exists() or any(folder.glob("checkpoints/*.ckpt"))


def clear_failed_start(folder: Path, config: str) -> None:
    """Make room for a new start. Rounds under other settings move to `failed-N/`."""
    files = [*present_files(folder), *folder.glob("events.out.tfevents.*")]
    if _text(folder / METRICS).count("\n") > 1 and not has_settings(folder, config):
        aside = next(path for n in count(1) if not (path := folder / f"failed-{n}").exists())
        aside.mkdir()
        for file in files:
            file.rename(aside / file.name)
