"""Between the user's words and LightningCLI: shipped configs and resumed runs."""

import secrets
import time
from collections.abc import Iterator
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

# Settings that do not change what a run computes.
_FREE = ("trainer.", "checkpoint.", "tensorboard.", "data.root")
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
        before, now = (dict(_leaves(yaml.safe_load(text))) for text in (self.settings, settings))
        for key, value in before.items():
            if not key.startswith(_FREE) and now.get(key) != value:
                raise UserError(
                    f"{key} is {value} in the run of {self.path} and cannot be changed; "
                    "leave it out, or start a new run"
                )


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
            words[place] = _config_file(value)
        elif option == "--ckpt_path":
            path = Path(value).expanduser()
            resumed = Resumed(path, storage.load(path, "checkpoint of a run", "config")["config"])
    if not words or words[0].startswith("-"):
        return words, resumed
    first = ("--config", resumed.settings) if resumed else _DEFAULT_CLASSES
    return [words[0], *first, *words[1:]], resumed


def _config_file(name: str) -> str:
    path = Path(name)
    if path.exists():
        return name
    shipped = {
        file.name.removesuffix(".yaml"): str(file)
        for file in files("fl_lightning.configs").iterdir()
        if file.name.endswith(".yaml")
    }
    if path.stem in shipped and str(path.parent) in (".", "configs"):
        return shipped[path.stem]
    raise UserError(f"there is no config {name}; the shipped ones are {', '.join(sorted(shipped))}")


def settings(parser: LightningArgumentParser, config: Namespace) -> str:
    """Every setting as YAML, less those that belong to one call."""
    tree = yaml.safe_load(parser.dump(config, skip_none=False))
    return yaml.safe_dump({k: v for k, v in tree.items() if k not in _OF_ONE_CALL}, sort_keys=False)


def new_folder() -> Path:
    return Path("runs", time.strftime("%Y-%m-%d_%H-%M-%S_") + secrets.token_hex(2))
