"""Brings what an earlier version stored up to the current format.

Each released format has one `Step` to the next. A step works on plain trees and imports nothing
from the package, so it stays valid when classes move. It gives an old run the settings under
which it goes on as it began.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import yaml

from fl_lightning.errors import UserError

Tree = dict[str, Any]

FILE_FORMAT_KEY = "fl_lightning_format"
CONFIG_FORMAT_KEY = "format"
# Format 1 did not mark its configs, but each has all of these.
_FORMAT_1_KEYS = {"threads", "client", "model", "data", "checkpoint", "tensorboard", "trainer"}


@dataclass(frozen=True)
class Step:
    """Two functions that change a tree in place.

    Attributes:
        settings: Gets a run's settings, as in `config.yaml`.
        contents: Gets a checkpoint, a policy or a Flower strategy's state.
    """

    settings: Callable[[Tree], None] = lambda settings: None
    contents: Callable[[Tree], None] = lambda contents: None


def _settings_of_format_1(settings: Tree) -> None:
    settings["data"].setdefault("holdout_split", "balanced")


def _contents_of_format_1(contents: Tree) -> None:
    for owner in contents.keys() & {"federation", "strategy"}:
        contents[owner]["guard"] = {"fallback": None}
    if "federation" in contents:
        contents["federation"]["holdout_split"] = "balanced"
    if "strategy" in contents:
        contents["strategy"]["skipped_rounds"] = 0


STEPS = {1: Step(_settings_of_format_1, _contents_of_format_1)}
FORMAT = max(STEPS) + 1


def _steps_from(version: Any, source: object) -> list[Step]:
    if version not in range(1, FORMAT + 1):
        raise UserError(
            f"{source} has format {version}, but this version reads up to {FORMAT}; "
            "upgrade fl_lightning"
        )
    return [STEPS[old] for old in range(version, FORMAT)]


def current_settings(settings: Tree, source: object) -> Tree:
    """A run's stored settings in the current format. A config that a user wrote is left alone."""
    trainer = settings.get("trainer")
    dumped = settings.keys() >= _FORMAT_1_KEYS and "num_sanity_val_steps" in (trainer or {})
    if CONFIG_FORMAT_KEY not in settings and not dumped:
        return settings
    for step in _steps_from(settings.get(CONFIG_FORMAT_KEY, 1), source):
        step.settings(settings)
    return settings | {CONFIG_FORMAT_KEY: FORMAT}


def migrate(contents: Tree, source: object) -> None:
    """Bring a stored file's contents to the current format, in place."""
    steps = _steps_from(contents.get(FILE_FORMAT_KEY, 1), source)
    for step in steps:
        step.contents(contents)
    if steps and "config" in contents:
        settings = current_settings(yaml.safe_load(contents["config"]), source)
        contents["config"] = yaml.safe_dump(settings, sort_keys=False)
    contents[FILE_FORMAT_KEY] = FORMAT
