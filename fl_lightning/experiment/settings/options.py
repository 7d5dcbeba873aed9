"""Options: dotted names with their values, in order. A later one overrides an earlier one."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fl_lightning.core.errors import UserError
from fl_lightning.core.migration import current_settings
from fl_lightning.experiment.settings.files import config_file, read_mapping

Options = list[tuple[str, Any]]


def options_from_argv(argv: list[str]) -> Options:
    """From `--name value` and `--name=value`. The values stay text until their types are known."""
    options = []
    words = iter(argv)
    for word in words:
        option, equals, value = word.partition("=")
        if option != "-c" and not option.startswith("--"):
            raise UserError(f"{word} follows no option; quote a value that holds spaces")
        if not equals and (value := next(words, "--")).startswith("--"):
            raise UserError(f"{option} needs a value")
        options.append(("config" if option == "-c" else option[2:], value))
    return options


def options_from_mapping(settings: Mapping[str, Any]) -> Options:
    """`config` comes first, and a class before its arguments. A class stands for its path."""
    plain = json.loads(json.dumps(dict(settings), default=_as_text))
    configs = plain.pop("config", None) or []
    options = [("config", name) for name in (configs if isinstance(configs, list) else [configs])]
    return options + sorted(plain.items(), key=lambda option: option[0].count("."))


def _as_text(value: Any) -> str:
    if isinstance(value, type):
        return f"{value.__module__}.{value.__qualname__}"
    if isinstance(value, Path):
        return str(value)
    raise UserError(f"a setting must be plain data, a path or a class, not {value!r:.60}")


def with_configs_read(options: Options) -> Options:
    """Each `config` is replaced by the options in its file."""
    expanded: Options = []
    for name, value in options:
        if name != "config":
            expanded.append((name, value))
            continue
        file = config_file(value)
        tree = current_settings(read_mapping(file), file)
        expanded += [(str(key), branch) for key, branch in tree.items()]
    return expanded
