"""The package's own class and argument names, in whatever letter case they are written."""

from functools import cache
from inspect import isabstract, signature
from typing import Any

from fl_lightning.attacks import Attack
from fl_lightning.client import Client
from fl_lightning.data import Dataset, Partition
from fl_lightning.defenses import Defense, PreAggregator
from fl_lightning.defenses.adaaggrl import Features
from fl_lightning.networks.base import Network

# Keys whose value names a class, and its kind.
_CHOICES: dict[str, type] = {
    "defense": Defense,
    "attack": Attack,
    "client": Client,
    "network": Network,
    "data.dataset": Dataset,
    "data.partition": Partition,
}
_KINDS = (*_CHOICES.values(), Features, PreAggregator)
_INNER_CHOICES = {"class_path", "features", "rule", "steps", "aim", "against"}


def _classes(base: type) -> set[type]:
    return {base}.union(*map(_classes, base.__subclasses__()))


@cache
def own_classes() -> dict[str, type]:
    every = set().union(*map(_classes, _KINDS))
    own = (c for c in every if c.__module__.startswith("fl_lightning") and not isabstract(c))
    return {c.__name__: c for c in own if not c.__name__.startswith("_")}


def class_names(key: str) -> list[str]:
    """The names that a key can take; for a key of no known kind, all."""
    return [name for name, c in own_classes().items() if issubclass(c, _CHOICES.get(key, object))]


def own_arguments() -> set[str]:
    return {name for c in own_classes().values() for name in signature(c).parameters}


def respelt(value: Any, key: str = "") -> Any:
    """A config, or the value of the dotted `key`, as the parser wants it spelt.

    The arguments of a user's own class keep their case.
    """
    if isinstance(value, list):
        return [respelt(item, key) for item in value]
    if isinstance(value, dict):
        names = {name: _key(str(name), key) for name in value}
        return {new: respelt(value[old], f"{key}.{new}".lstrip(".")) for old, new in names.items()}
    if isinstance(value, str) and (key in _CHOICES or key.rpartition(".")[2] in _INNER_CHOICES):
        return next((name for name in own_classes() if name.lower() == value.lower()), value)
    return value


def _key(name: str, parent: str) -> str:
    whole = f"{parent}.{name}".lstrip(".").lower()
    of_a_class = whole.startswith(tuple(f"{choice}." for choice in _CHOICES))
    if not (of_a_class or "init_args" in whole):
        return name.lower()
    known = {"class_path", "init_args"} | own_arguments()
    return name.lower() if len(name) > 1 and name.lower() in known else name
