"""A run's settings, complete and checked."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import yaml
from jsonargparse import Namespace

from fl_lightning.core import storage
from fl_lightning.core.errors import UserError
from fl_lightning.core.migration import FORMAT, Tree, chosen_classes, fill_in_defaults
from fl_lightning.experiment.settings.merging import merge
from fl_lightning.experiment.settings.options import Options, with_configs_read
from fl_lightning.experiment.settings.parser import DEFAULTS, parser, schema
from fl_lightning.outputs.changes import FILE_ARGUMENTS, first_change

_OF_ONE_CALL = ("out", "ckpt_path", "defaults")


@dataclass(frozen=True)
class Settings:
    """Every setting of a run.

    Attributes:
        tree: As plain data, less the two below.
        parsed: As jsonargparse builds classes from them.
        out: The folder that was asked for, if any.
        checkpoint: The file that the run goes on from, if any.
    """

    tree: Tree
    parsed: Namespace
    out: Path | None
    checkpoint: Path | None

    @classmethod
    def resolve(cls, options: Options) -> Self:
        """The options over the defaults, or over the settings of the checkpoint that they name."""
        options = with_configs_read(options)
        checkpoint = _path(dict(options).get("ckpt_path"))
        stored: Tree = {}
        if checkpoint:
            checkpoint = storage.checkpoint_file(checkpoint)
            stored = _settings_in(checkpoint)
        given = merge({}, schema(), [*DEFAULTS, *stored.items(), *options, ("format", FORMAT)])
        given["client"] = given["client"] or {"class_path": "fl_lightning.Client"}
        _make_files_absolute(given)
        parsed = parser().parse_object(given)
        if parsed.defaults not in (None, FORMAT):
            fill_in_defaults(given, parsed.defaults)
            parsed = parser().parse_object(given)
        parsed.data.root = os.path.abspath(os.path.expanduser(parsed.data.root))
        tree = yaml.safe_load(parser().dump(parsed, skip_unset=False))
        tree = {name: value for name, value in tree.items() if name not in _OF_ONE_CALL}
        if change := first_change(stored, tree):
            raise UserError(
                f"{change.name} is {change.old} in the run of {checkpoint} and cannot be changed; "
                "leave it out, or start a new run"
            )
        return cls(tree, parsed, _path(parsed.out), checkpoint)

    @property
    def text(self) -> str:
        """As in `config.yaml`."""
        return yaml.safe_dump(self.tree, sort_keys=False)


def _settings_in(checkpoint: Path) -> Tree:
    """A model from the hub stays at the revision that the run began with."""
    contents = storage.load(checkpoint, "checkpoint of a run", "config")
    settings = yaml.safe_load(contents["config"])
    if revision := contents["federation"]["notes"]["arguments"].get("revision"):
        settings["network"]["init_args"]["revision"] = revision
    return settings


def _path(name: object) -> Path | None:
    return None if name in (None, "null") else Path(str(name)).expanduser()


def _make_files_absolute(tree: Tree) -> None:
    """So that the run can be repeated and resumed from any folder."""
    ours = (c for c in chosen_classes(tree) if c["class_path"].startswith("fl_lightning."))
    network = tree["network"].get("init_args", {})
    if tree["network"]["class_path"].endswith(".HuggingFace"):
        folder = _path(network.get("name"))
        if folder and folder.is_dir():
            network["name"] = os.path.abspath(folder)
    sections = [tree.get("model", {}), tree.get("data", {})]
    for arguments in [*sections, *(choice.get("init_args", {}) for choice in ours)]:
        for name in FILE_ARGUMENTS:
            if (file := _path(arguments.get(name))) and file.exists():
                arguments[name] = os.path.abspath(file)
