"""The parser's complaints, cut down to what helps."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from inspect import isabstract, signature
from typing import NoReturn

from lightning.pytorch.cli import LightningArgumentParser
from lightning.pytorch.utilities.exceptions import MisconfigurationException
from torch import nn

from fl_lightning.attacks import Attack
from fl_lightning.client import Client
from fl_lightning.data import Dataset, Partition
from fl_lightning.defenses import Defense, PreAggregator
from fl_lightning.defenses.adaaggrl import Features
from fl_lightning.errors import UserError

_KINDS = (Attack, Client, Dataset, Defense, Features, Partition, PreAggregator, nn.Module)
_NOISE = ("Subtypes", "Errors:", "Does not validate", "Given value type", "NoneType", "a path but")
_UNKNOWN = (
    r"Expected a dot import path string: (\S+)",
    r"unrecognized arguments: --([\w.]+)",
    r"(?:Option|[Kk]ey) '([\w.]+)' is not (?:accepted|expected)",
    r"does not accept (?:option|nested key) '([\w.]+)'",
)


class Parser(LightningArgumentParser):
    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        """Raise the message alone, without pages of usage, and suggest the nearest name."""
        raise UserError(_brief(message, self)) from ex


def _brief(message: str, parser: LightningArgumentParser) -> str:
    for pattern in _UNKNOWN:
        if found := re.search(pattern, message):
            known = _class_names() if pattern == _UNKNOWN[0] else _option_names(parser)
            place = re.search(r'Parser key "(.+?)"', message)
            where = f" for {place[1]}" if place else ""
            return f"unknown name {found[1]}{where}{_suggestion(found[1], known)}"
    if message.startswith("Problems parsing config"):
        message = "a --config file is not valid YAML:" + message.partition(":")[2]
    lines = (line.strip(" -") for line in message.splitlines())
    return " ".join(line for line in lines if line and not any(n in line for n in _NOISE))


def _suggestion(word: str, names: Iterable[str]) -> str:
    by_lower = {name.lower(): name for name in names}
    nearest = get_close_matches(word.lower(), by_lower, 1)
    return f"; did you mean {by_lower[nearest[0]]}?" if nearest else ""


def _classes(base: type) -> set[type]:
    return {base}.union(*map(_classes, base.__subclasses__()))


def _own_classes() -> list[type]:
    every = set().union(*map(_classes, _KINDS))
    return [c for c in every if c.__module__.startswith("fl_lightning") and not isabstract(c)]


def _class_names() -> list[str]:
    return [c.__name__ for c in _own_classes() if not c.__name__.startswith("_")]


def _option_names(parser: LightningArgumentParser) -> list[str]:
    """The parser's options, and the arguments of the classes that they can name."""
    commands = getattr(parser._subcommands_action, "choices", {})
    options = [a.dest for p in (parser, *commands.values()) for a in p._actions]
    return options + [name for c in _own_classes() for name in signature(c).parameters]


def mistake(error: BaseException | None) -> str | None:
    """The message of the user's mistake behind an error, or None where it is not one."""
    message = None
    while error:
        if isinstance(error, UserError | MisconfigurationException):
            message = str(error)
        error = error.__cause__
    return message
