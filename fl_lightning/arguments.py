"""Between the user's words and LightningCLI: shipped configs and resumed runs."""

import json
import secrets
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from importlib.resources import files
from itertools import pairwise
from pathlib import Path
from typing import Any

import yaml
from jsonargparse import Namespace
from lightning.pytorch.cli import LightningArgumentParser

from fl_lightning import storage
from fl_lightning.errors import UserError
from fl_lightning.migration import current_settings
from fl_lightning.spelling import respelt

# Settings that do not change what a run computes.
_FREE = ("trainer.", "checkpoint.", "tensorboard.", "data.root", "threads")
# Given as words. As defaults of the parser, their arguments would pass to the user's own choice.
_DEFAULT_CLASSES = (
    "--defense=fl_lightning.defenses.AdaAggRL",
    "--network=fl_lightning.networks.CNN",
)
_OF_ONE_CALL = ("config", "out", "ckpt_path", "weights_only", "verbose")


@dataclass(frozen=True)
class Resumed:
    """The checkpoint that a command starts from, and the settings of its run."""

    path: Path
    settings: str

    @property
    def home(self) -> Path | None:
        """The run's folder, if this is its last checkpoint; an older one would lose rounds."""
        path = self.path.resolve()
        return path.parent.parent if path.parts[-2:] == ("checkpoints", "last.ckpt") else None

    def check(self, settings: str) -> None:
        if changed := change(self.settings, settings):
            raise UserError(
                f"{changed[0]} is {changed[1]} in the run of {self.path} and cannot be changed; "
                "leave it out, or start a new run"
            )


def change(before: str, now: str) -> tuple[str, Any, Any] | None:
    """The first setting that would make another run: its name, old value and new value."""
    old, new = (
        dict(_leaves(current_settings(yaml.safe_load(text), "the run"))) for text in (before, now)
    )
    keys = (key for key in old if not key.startswith(_FREE) and new.get(key) != old[key])
    return next(((key, old[key], new.get(key)) for key in keys), None)


def _leaves(tree: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    if not isinstance(tree, dict):
        yield key, tree
        return
    for name, branch in tree.items():
        inner = key if name in ("class_path", "init_args") else f"{key}.{name}".lstrip(".")
        yield from _leaves(branch, inner)


def expand(args: list[str]) -> tuple[list[str], Resumed | None]:
    """Find the shipped configs by name, and put the defaults or a checkpoint's settings first."""
    words = [
        word
        for arg in args
        for word in (arg.split("=", 1) if arg.startswith(("--config=", "--ckpt_path=")) else [arg])
    ]
    resumed = None
    for place, (option, value) in enumerate(pairwise(words), 1):
        if option in ("-c", "--config"):
            words[place] = value if "\n" in value else _config(value)  # YAML itself, or a name
        elif option == "--ckpt_path":
            path = Path(value).expanduser()
            resumed = Resumed(path, storage.load(path, "checkpoint of a run", "config")["config"])
        elif option.startswith("--") and "=" not in option:
            words[place] = respelt(value, option[2:])
        if value.startswith("--") and "=" in value:
            key, _, given = value[2:].partition("=")
            words[place] = f"--{key}={respelt(given, key)}"
    if not words or words[0].startswith("-"):
        return words, resumed
    first = ("--config", resumed.settings) if resumed else _DEFAULT_CLASSES
    return [words[0], *first, *words[1:]], resumed


def _config(name: str) -> str:
    """A config's path or, if it needs mending, the mended YAML."""
    file = config_file(name)
    with suppress(OSError, yaml.YAMLError):  # the parser will say what is wrong
        if Path(file).is_file() and isinstance(
            tree := yaml.safe_load(Path(file).read_bytes()), dict
        ):
            return yaml.safe_dump(current_settings(respelt(tree), file), sort_keys=False)
    return file


def config_file(name: str, folder: str = "configs", beside: Path = Path()) -> str:
    """A file's path, or that of the shipped one in `folder` with this name."""
    path = Path(name).expanduser()
    if (beside / path).exists() and not (beside / path).is_dir():
        return str(beside / path)
    shipped = {
        file.name.removesuffix(".yaml"): str(file)
        for file in files(f"fl_lightning.{folder.replace('/', '.')}").iterdir()
        if file.name.endswith(".yaml")
    }
    if path.stem.lower() in shipped and path.parent in (Path(), Path(folder)):
        return shipped[path.stem.lower()]
    raise UserError(f"there is no config {name}; the shipped ones are {', '.join(sorted(shipped))}")


def words_for(settings: Mapping[str, Any]) -> list[str]:
    """Options from dotted keys and values. `config` comes first, and a class before its arguments.

    A class stands for its dotted path.
    """

    def plain(value: Any) -> str:
        if isinstance(value, type):
            return f"{value.__module__}.{value.__qualname__}"
        if isinstance(value, str | Path):
            return str(value)
        raise UserError(f"a setting must be plain data, a path or a class, not {value!r:.60}")

    def word(value: Any) -> str:
        whole = isinstance(value, type | str | Path)
        return plain(value) if whole else json.dumps(value, default=plain)

    configs = settings.get("config") or []
    keys = sorted((key for key in settings if key != "config"), key=lambda key: key.count("."))
    return [
        *(f"--config={word(c)}" for c in (configs if isinstance(configs, list) else [configs])),
        *(f"--{key}={word(settings[key])}" for key in keys),
    ]


def settings(parser: LightningArgumentParser, config: Namespace) -> str:
    """Every setting as YAML, less those that belong to one call."""
    tree = yaml.safe_load(parser.dump(config, skip_unset=False))
    return yaml.safe_dump({k: v for k, v in tree.items() if k not in _OF_ONE_CALL}, sort_keys=False)


def new_folder() -> Path:
    return Path("runs", time.strftime("%Y-%m-%d_%H-%M-%S_") + secrets.token_hex(2))
