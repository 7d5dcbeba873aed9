"""The parser's complaints, cut down to what helps."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

from lightning.pytorch.cli import LightningArgumentParser
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from fl_lightning.errors import UserError, suggestion
from fl_lightning.spelling import class_names, own_arguments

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
            place = re.search(r'Parser key "(.+?)"', message)
            of_class = pattern == _UNKNOWN[0]
            known = class_names(place[1] if place else "") if of_class else _option_names(parser)
            where = f" for {place[1]}" if place else ""
            if not of_class and found[1] in known:
                return f"{found[1]} belongs to another class than the one chosen{where}"
            return f"unknown name {found[1]}{where}{suggestion(found[1], known)}"
    if message.startswith("Problems parsing config"):
        message = "a --config file is not valid YAML:" + message.partition(":")[2]
    if message.startswith("Unexpected config"):
        return "a --config file is empty, or does not map names to values"
    lines = (line.strip(" -") for line in message.splitlines())
    return " ".join(line for line in lines if line and not any(n in line for n in _NOISE))


def _option_names(parser: LightningArgumentParser) -> list[str]:
    """The parser's options, and the arguments of the classes that they can name."""
    commands = getattr(parser._subcommands_action, "choices", {})
    options = [a.dest for p in (parser, *commands.values()) for a in p._actions]
    return options + sorted(own_arguments())


@contextmanager
def unwrapped() -> Iterator[None]:
    """Raise the user's mistake behind an error as a `UserError`, without what was put around it."""
    try:
        yield
    except (ValueError, MisconfigurationException) as error:
        link: BaseException | None = error
        first = None
        while link:
            first = link if isinstance(link, UserError | MisconfigurationException) else first
            link = link.__cause__
        if first is None or (first is error and isinstance(error, UserError)):
            raise
        raise UserError(str(first)) from None
