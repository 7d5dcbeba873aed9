"""Lays options over each other, guided by the types of the arguments that they set.

A class with its arguments is `{"class_path": ..., "init_args": {...}}`, as jsonargparse has it.
"""

from dataclasses import is_dataclass
from pkgutil import resolve_name
from types import NoneType
from typing import Any, Literal, get_args, get_origin

from fl_lightning.core.errors import UserError, suggestion
from fl_lightning.core.migration import Tree
from fl_lightning.experiment.settings.files import parse_yaml
from fl_lightning.experiment.settings.options import Options
from fl_lightning.experiment.settings.schema import (
    Schema,
    base_classes,
    find_class,
    may_be_blank,
    members,
    public_path,
)

_BLANKS = ("null", "~", "")


def merge(tree: Tree, schema: Schema, options: Options, path: str = "") -> Tree:
    """`tree` with the options applied. `path` is its own dotted name, for messages."""
    tree = dict(tree)
    for key, value in options:
        written, _, inner = str(key).partition(".")
        name = _argument_name(written.removesuffix("+"), schema, path)
        annotation = schema.types.get(name, Any)
        old = tree.get(name)
        if inner:
            value = {inner: value}
        if written.endswith("+"):
            tree[name] = _listed(old) + _listed(_merged(None, annotation, value, path + name))
        elif inner and isinstance(old, dict) and _is_plain(annotation):
            tree[name] = old | value
        else:
            tree[name] = _merged(old, annotation, value, path + name)
    return tree


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _argument_name(written: str, schema: Schema, path: str) -> str:
    if written in schema.types or schema.open:
        return written
    for name in schema.types:
        if name.lower() == written.lower():
            return name
    hint = (
        suggestion(written, schema.types, path) or f"; known: {', '.join(schema.types) or 'none'}"
    )
    raise UserError(f"unknown option {path}{written}{hint}")


def _group(annotation: Any) -> Schema | None:
    """The schema of a section, or of a dataclass."""
    if isinstance(annotation, Schema):
        return annotation
    return next(
        (Schema.of(m) for m in members(annotation) if is_dataclass(m) and callable(m)), None
    )


def _is_plain(annotation: Any) -> bool:
    return _group(annotation) is None and not base_classes(annotation)


def _merged(old: Any, annotation: Any, value: Any, path: str) -> Any:
    if _is_plain(annotation):
        return _plain_value(annotation, value, path)
    if isinstance(value, str) and (value in _BLANKS or value.lstrip().startswith(("[", "{"))):
        value = parse_yaml(value, path)
    group = _group(annotation)
    if group is None:
        return _choice(old, annotation, value, path)
    if value is None:
        return None if may_be_blank(annotation) else old or {}
    if not isinstance(value, dict):
        raise UserError(f"{path} is {value!r:.40}, but must map names to values")
    return merge(old or {}, group, list(value.items()), f"{path}.")


def _plain_value(annotation: Any, value: Any, path: str) -> Any:
    types = members(annotation)
    blank = value is None or (value in _BLANKS and str not in types)
    if blank and not may_be_blank(annotation):
        raise UserError(f"{path} is blank; give it a value, or leave it out")
    choices = [choice for t in types if get_origin(t) is Literal for choice in get_args(t)]
    if isinstance(value, str) and value not in choices:
        return next((choice for choice in choices if str(choice).lower() == value.lower()), value)
    if type(value) is int and str in types and not {int, float} & {*types}:
        return str(value)  # such as a column named 2024
    return value


def _choice(old: Any, annotation: Any, value: Any, path: str) -> Any:
    """A class with its arguments, or a list of them."""
    if isinstance(value, list):
        return [_choice(None, annotation, item, path) for item in value]
    if not isinstance(value, str | dict):
        return _plain_value(annotation, value, path)
    given = {"class_path": value} if isinstance(value, str) else value
    arguments: Options = []
    class_path = None
    for key, branch in given.items():
        head, _, inner = str(key).partition(".")
        if head.lower() == "class_path":
            class_path = str(branch)
        elif head.lower() != "init_args":
            arguments.append((key, branch))
        elif inner:
            arguments.append((inner, branch))
        elif isinstance(branch, dict | None):
            arguments += (branch or {}).items()
        else:
            raise UserError(f"{path}.{key} is {branch!r:.40}, but must map names to values")
    if class_path is None and isinstance(old, list) and old:
        return [*old[:-1], _choice(old[-1], annotation, value, path)]
    old = old if isinstance(old, dict) else {}
    if not (class_path := class_path or old.get("class_path")):
        raise UserError(f"{path} has no class yet; name one before its arguments")
    chosen = find_class(class_path, base_classes(annotation), path)
    if chosen is None:
        return value
    schema = Schema.of(chosen)
    return {
        "class_path": class_path if "." in class_path else public_path(chosen),
        "init_args": merge(_inherited(old, chosen, schema), schema, arguments, f"{path}."),
    }


def _inherited(old: Tree, chosen: Any, schema: Schema) -> Tree:
    """The arguments of the class that is replaced, as far as the new one takes them."""
    arguments = old.get("init_args", {})
    if not arguments or (before := resolve_name(old["class_path"])) is chosen:
        return arguments
    old_types = Schema.of(before).types

    def fits(name: str, value: Any) -> bool:
        new_type = schema.types[name]
        if value is None or new_type is Any:
            return may_be_blank(new_type)
        shared = {*members(new_type)} & {type(value), *members(old_types.get(name))}
        return bool(shared - {NoneType})

    return {k: v for k, v in arguments.items() if k in schema.types and fits(k, v)}
