"""Digests of the code and the policies that a cell's figures come from."""

import ast
import hashlib
import json
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from functools import cache
from importlib.util import resolve_name as resolve_relative
from pathlib import Path
from pkgutil import resolve_name

from fl_lightning.core.migration import Tree, chosen_classes
from fl_lightning.core.storage import checkpoint_file
from fl_lightning.outputs.changes import FILE_ARGUMENTS, leaves

Fingerprint = dict[str, str]

FINGERPRINT_FILE = "code.json"
PACKAGE = "fl_lightning"
UNKNOWN: Fingerprint = {PACKAGE: "format 1"}
_LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


def fingerprint(settings: Tree) -> Fingerprint:
    """By name: this package, each module behind a user's classes, and each policy file."""
    digests = {PACKAGE: _package_digest()}
    for name, value in leaves(settings):
        if (
            name.rpartition(".")[2] in FILE_ARGUMENTS
            and (file := checkpoint_file(str(value))).is_file()
        ):
            digests[str(file)] = _digest([file])
    for choice in chosen_classes(settings):
        _add_module(resolve_name(choice["class_path"]).__module__, digests)
    return digests


def stored_fingerprint(folder: Path) -> Fingerprint:
    file = folder / FINGERPRINT_FILE
    return json.loads(file.read_text(encoding="utf-8")) if file.exists() else UNKNOWN


def differences(fingerprints: Iterable[Fingerprint]) -> list[str]:
    """The names that have more than one digest."""
    digests: dict[str, set[str]] = {}
    for each in fingerprints:
        for name, digest in each.items():
            digests.setdefault(name, set()).add(digest)
    return [name for name, seen in digests.items() if len(seen) > 1]


def _digest(files: Iterable[Path]) -> str:
    contents = b"".join(file.read_bytes().replace(b"\r\n", b"\n") for file in files)
    return hashlib.sha256(contents).hexdigest()[:16]


@cache
def _package_digest() -> str:
    studies = Path(__file__).parents[1]
    files = (file for pattern in ("*.py", "*.pt") for file in studies.parent.rglob(pattern))
    return _digest(sorted(file for file in files if studies not in file.parents))


def _add_module(name: str, digests: Fingerprint, imported: bool = False) -> None:
    """Add the module, and those of the user's own that it imports."""
    file = getattr(sys.modules.get(name), "__file__", None) or ""
    if name in digests or name.partition(".")[0] == PACKAGE or not file.endswith(".py"):
        return
    if not (imported and file.startswith(_LIBRARIES)):
        digests[name] = _digest([Path(file)])
        for other in _imports(Path(file), sys.modules[name].__package__):
            _add_module(other, digests, imported=True)


def _imports(file: Path, package: str | None) -> Iterator[str]:
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_relative("." * node.level + (node.module or ""), package)
            yield module
            yield from (f"{module}.{alias.name}" for alias in node.names)
