"""Files that are whole or absent, and that run no code when loaded."""

import os
import shutil
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import torch
from filelock import BaseFileLock, FileLock, Timeout

from fl_lightning.core.errors import UserError
from fl_lightning.core.migration import FILE_FORMAT_KEY, FORMAT, migrate

STORED_FORMAT_KEY = "stored_format"  # under which `load` notes the format that the file has


def last_checkpoint(run: str | Path) -> Path:
    return Path(run, "checkpoints", "last.ckpt")


def checkpoint_file(given: str | Path) -> Path:
    """The file that a user means: a run's folder stands for its last checkpoint."""
    path = Path(given).expanduser()
    if not path.is_dir():
        return path
    return path / "last.ckpt" if (path / "last.ckpt").exists() else last_checkpoint(path)


def lock(folder: Path, patience: float = 0) -> BaseFileLock:
    """Make the folder and take it for this process, waiting so many seconds for another."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        held = FileLock(folder / ".lock")
        held.acquire(patience)
    except Timeout as error:
        raise UserError(f"{folder} is in use by another process") from error
    except OSError as error:
        raise UserError(f"cannot write to {folder}: {error.strerror}") from error
    return held


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is whole and on the disk."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except (OSError, RuntimeError) as error:  # torch.save reports a full disk as the latter
        cause = error.__context__ if isinstance(error.__context__, OSError) else error
        raise UserError(f"cannot write {path}: {cause}") from error
    finally:
        if partial.exists():
            partial.unlink()


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode())


def save(contents: dict[str, Any], path: Path) -> None:
    """Write tensors and plain containers, marked with the format's version."""
    with replacing(path) as file:
        torch.save(contents | {FILE_FORMAT_KEY: FORMAT}, file)


def _read(path: Path, kind: str) -> dict[str, Any]:
    try:
        with zipfile.ZipFile(path) as archive:
            damaged = archive.testzip()  # torch.load does not compare the checksums
        contents = None if damaged else torch.load(path, map_location="cpu", weights_only=True)
    except FileNotFoundError as error:
        raise UserError(f"there is no {kind} at {path}") from error
    except Exception as error:  # a damaged file fails in many ways
        raise UserError(f"{path} is truncated, unreadable or not a {kind}") from error
    if damaged:
        raise UserError(f"{path} is damaged: its part {damaged} does not match its checksum")
    if not isinstance(contents, dict):
        raise UserError(f"{path} is not a {kind}")
    return contents


def load(path: Path, kind: str, key: str = FILE_FORMAT_KEY) -> dict[str, Any]:
    """Read what `save` wrote, in any version. `kind` names it in errors, and it must hold `key`."""
    path = checkpoint_file(path)
    contents = _read(path, kind)
    if not isinstance(contents.get(FILE_FORMAT_KEY), int):
        raise UserError(f"{path} is not a {kind} of fl_lightning")
    contents[STORED_FORMAT_KEY] = contents[FILE_FORMAT_KEY]
    migrate(contents, path)
    if key not in contents:
        raise UserError(f"{path} is not a {kind}")
    return contents


def keep_old_format(path: Path, version: int) -> None:
    """Copy a file of an earlier format to `NAME.format-N.SUFFIX`, before it is replaced."""
    if version < FORMAT:
        copy = path.with_suffix(f".format-{version}{path.suffix}")
        with path.open("rb") as old, replacing(copy) as file:
            shutil.copyfileobj(old, file)


def global_weights(checkpoint: dict[str, Any]) -> dict[str, torch.Tensor]:
    """The network's state dict, without any parts that the client has added."""
    prefix = checkpoint["federation"]["notes"]["prefix"]
    tensors = checkpoint["state_dict"].items()
    return {name.removeprefix(prefix): t for name, t in tensors if name.startswith(prefix)}


def load_weights(path: Path) -> dict[str, Any]:
    """A network's state dict, from a run's checkpoint or from an export."""
    path = checkpoint_file(path)
    contents = _read(path, "model")
    if "federation" in contents:
        migrate(contents, path)
        return global_weights(contents)
    return contents
