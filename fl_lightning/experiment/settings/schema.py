"""What classes take as arguments, and which class a name means."""

import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, is_dataclass
from enum import Enum
from inspect import Parameter, isabstract, isclass, signature
from itertools import accumulate
from pkgutil import resolve_name
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin

from fl_lightning.core.errors import UserError, suggestion


@dataclass(frozen=True)
class Schema:
    """The type, or the schema, of each argument. An `open` one takes other arguments too."""

    types: dict[str, Any]
    open: bool = False

    @classmethod
    def of(cls, factory: Callable[..., Any], skip: Iterable[str] = ()) -> Schema:
        """A class's `**kwargs` stand for its parent's arguments."""
        owners = factory.__mro__[:-1] if isclass(factory) else ()
        constructors = [vars(owner)["__init__"] for owner in owners if "__init__" in vars(owner)]
        types: dict[str, Any] = {}
        takes_more = False
        for constructor in constructors if isclass(factory) else [factory]:
            parameters = _parameters(constructor)
            named = (p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD))
            types = {parameter.name: _type_of(parameter) for parameter in named} | types
            if not any(p.kind is p.VAR_KEYWORD for p in parameters):
                break
            takes_more = takes_more or not _is_ours(constructor)
        return cls({k: v for k, v in types.items() if k not in ("self", *skip)}, takes_more)


def _parameters(function: Callable[..., Any]) -> list[Parameter]:
    try:
        return list(signature(function, eval_str=True).parameters.values())
    except NameError:  # an annotation that only a type checker can read
        return list(signature(function).parameters.values())


def _type_of(parameter: Parameter) -> Any:
    if parameter.annotation is parameter.empty or isinstance(parameter.annotation, str):
        return Any
    return parameter.annotation | None if parameter.default is None else parameter.annotation


def members(annotation: Any) -> tuple[Any, ...]:
    """The types that a union is made of."""
    return get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)


def may_be_blank(annotation: Any) -> bool:
    return any(member in (Any, NoneType, object) for member in members(annotation))


def base_classes(annotation: Any) -> list[type]:
    """The classes whose subclasses a value, or an item of a list, may name."""
    bases = []
    for member in members(annotation):
        if get_origin(member) is list:
            bases += base_classes(get_args(member)[0])
        elif get_origin(member) is Callable:  # such as a scheduler that awaits its optimiser
            bases += base_classes(get_args(member)[-1]) if get_args(member) else []
        elif isclass(member) and not (is_dataclass(member) or issubclass(member, Enum)):
            standard = member.__module__.partition(".")[0] in sys.stdlib_module_names
            bases += [] if standard else [member]
    return bases


def _is_ours(definition: Any) -> bool:
    return str(definition.__module__).startswith("fl_lightning.")


def _family(base: type) -> Iterator[type]:
    if not (isabstract(base) or base.__name__.startswith("_")):
        yield base
    subclasses: list[type] = type.__subclasses__(base)
    for subclass in subclasses:
        yield from _family(subclass)


def own_classes(bases: list[type]) -> set[type]:
    return {member for base in bases for member in _family(base) if _is_ours(member)}


def find_class(name: str, bases: list[type], option: str) -> Any:
    """From a dotted path or a subclass's name. The package's own match in any letter case.

    None if the name means no class, and the option is not one of the package's kinds.
    """
    family = {member for base in bases for member in _family(base)}
    ours = {member for member in family if _is_ours(member)}
    found: list[Any] = [member for member in ours if member.__name__.lower() == name.lower()]
    found = found or [member for member in family if member.__name__ == name]
    why = suggestion(name, (member.__name__ for member in ours))
    if "." in name:
        try:
            found = [resolve_name(name)]
        except (ImportError, AttributeError, ValueError) as error:
            why = f": {error}"
    if len(found) == 1 and callable(found[0]):
        return found[0]
    if any(map(_is_ours, bases)):
        raise UserError(f"unknown name {name} for {option}{why}")
    return None


def public_path(chosen: type) -> str:
    """The shortest dotted path that leads to a class."""
    packages = accumulate(chosen.__module__.split("."), lambda parent, child: f"{parent}.{child}")
    exporting = (
        p for p in packages if getattr(sys.modules.get(p), chosen.__name__, None) is chosen
    )
    return f"{next(exporting, chosen.__module__)}.{chosen.__qualname__}"
