"""Brings what an earlier version stored up to the current format.

Each released format has one `Step` to the next. A step works on plain trees and uses none of
the package's classes, so it stays valid when they move. It gives an old run the settings under
which it goes on as it began.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import yaml

from fl_lightning.core.errors import UserError, check_range

Tree = dict[str, Any]

FILE_FORMAT_KEY = "fl_lightning_format"
CONFIG_FORMAT_KEY = "format"
# Format 1 did not mark its configs, but each has all of these.
_FORMAT_1_KEYS = {"threads", "client", "model", "data", "checkpoint", "tensorboard", "trainer"}


@dataclass(frozen=True)
class Step:
    """Functions that change a tree in place.

    Attributes:
        settings: Renames what has moved in a run's stored settings.
        defaults: Fills in the format's defaults where they differ from the next one's.
        contents: Gets a checkpoint, a policy or a Flower strategy's state.
    """

    settings: Callable[[Tree], None] = lambda settings: None
    defaults: Callable[[Tree], None] = lambda settings: None
    contents: Callable[[Tree], None] = lambda contents: None


def chosen_classes(tree: Any) -> Iterator[Tree]:
    """Each `class_path` with its `init_args`, at any depth."""
    if isinstance(tree, dict) and "class_path" in tree:
        yield tree
    if isinstance(tree, dict | list):
        for branch in tree.values() if isinstance(tree, dict) else tree:
            yield from chosen_classes(branch)


def _defaults_of_format_1(settings: Tree) -> None:
    by_section: dict[str, Tree] = {
        "data": {"holdout_split": "balanced", "holdout": 500, "clients": 100},
        "model": {"clients_per_round": 10},
    }
    by_class: dict[str, Tree] = {
        "Clip": {"limit": 2.0},
        "Clipping": {"limit": 2.0},
        "ClippedMedian": {"limit": 2.0},
        "CenteredClipping": {"tau": 2.0},
        "GeometricMedian": {"steps": 3},
        "CSV": {"numeric_names": True, "keep": "*"},
        "NPZ": {"numeric_names": True, "channels": "none"},
        "ImageFolder": {"numeric_names": True, "background": None, "levels": 65536, "nested": True},
    }
    for section, defaults in by_section.items():
        settings[section] = _filled(settings.get(section, {}), defaults)
    for choice in chosen_classes(settings):
        module, _, name = choice["class_path"].rpartition(".")
        if module.startswith("fl_lightning") and name in by_class:
            choice["init_args"] = _filled(choice.get("init_args", {}), by_class[name])
        if module.startswith("fl_lightning") and name == "AdaAggRLPaper":
            arguments = choice.get("init_args", {})
            action = "learning" if arguments.get("policy") else "untrained"
            choice["init_args"] = _filled(arguments, {"action": action, "rows": None})
    # A tab-separated file's numbers were read with a point wherever that fitted.
    dataset = settings["data"].get("dataset") or {}
    if "keep" in (arguments := dataset.get("init_args", {})) and arguments.get("decimal") is None:
        arguments["decimal"] = "either"


def _filled(given: Tree, defaults: Tree) -> Tree:
    return given | {name: value for name, value in defaults.items() if name not in given}


def _settings_of_format_1(settings: Tree) -> None:
    """The default defence has other cues and another policy, and learns nothing in a run."""
    for choice in chosen_classes(settings):
        module, _, name = choice["class_path"].rpartition(".")
        if module.startswith("fl_lightning") and name == "AdaAggRL":
            arguments = choice.setdefault("init_args", {})
            arguments["policy"] = None
            arguments["without"] = [cue for cue in arguments.get("without", []) if "S_" in cue]
            if arguments.get("action") == "learning":
                arguments["action"] = "frozen"


def _default_defence_of_format_1(state: Tree) -> None:
    """A client's mean plausibility, from 0 to 1, becomes its mean log-odds of being poisoned."""
    if "rule" in state:
        _default_defence_of_format_1(state["rule"])
    if not state.keys() >= {"bearings", "trust"}:
        return
    scores = {
        client: record[:, -1].clamp_max(10) * record.new_tensor([1, -8]) + record.new_tensor([0, 4])
        for client, record in state["trust"]["records"].items()
    }
    standing = {"scores": {"rows": scores}, "strikes": {"rows": {}}}
    state["standing"] = standing | {"alarm": 0.0, "usual_length": float("inf")}
    state["notice"] = (
        "The clients' records and features go on; AdaAggRL's policy and other cues start afresh."
    )
    for name in ("bearings", "trust", "agent", "prior"):
        state.pop(name, None)


def _contents_of_format_1(contents: Tree) -> None:
    for owner in contents.keys() & {"federation", "strategy"}:
        contents[owner]["guard"] = {"fallback": None, "moments": {}}
        _default_defence_of_format_1(contents[owner]["defense"])
    if "federation" in contents:
        contents["federation"]["holdout_split"] = "balanced"
        contents["federation"]["clients"] = {}
    if tally := contents.get("callbacks", {}).get("RunFolder"):
        totals = tally["totals"]
        totals["rounds"] = len(tally["seconds"])
        unweighted_rounds = totals["rounds"] - totals.get("weighted_rounds", 0)
        totals["all_dropped"] = min(totals.get("skipped", 0), unweighted_rounds)
    if "strategy" in contents:
        contents["strategy"]["skipped_rounds"] = 0


STEPS = {1: Step(_settings_of_format_1, _defaults_of_format_1, _contents_of_format_1)}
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
        step.defaults(settings)
    return settings | {CONFIG_FORMAT_KEY: FORMAT}


def fill_in_defaults(settings: Tree, version: int) -> None:
    """Give what the settings leave open the defaults of that format."""
    check_range("defaults", version, 1, FORMAT)
    for step in _steps_from(version, "defaults"):
        step.defaults(settings)


def migrate(contents: Tree, source: object) -> None:
    """Bring a stored file's contents to the current format, in place."""
    steps = _steps_from(contents.get(FILE_FORMAT_KEY, 1), source)
    for step in steps:
        step.contents(contents)
    if steps and "config" in contents:
        settings = current_settings(yaml.safe_load(contents["config"]), source)
        contents["config"] = yaml.safe_dump(settings, sort_keys=False)
    contents[FILE_FORMAT_KEY] = FORMAT
