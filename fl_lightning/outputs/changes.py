"""Whether two trees of settings describe the same run."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from fl_lightning.core.migration import Tree

FILE_ARGUMENTS = ("policy", "weights", "init_from", "server_data")
# These do not change what a round computes, but for the clipping, which goes to the clients.
_FREE = (
    "trainer.",
    "checkpoint.",
    "tensorboard.",
    "data.root",
    "data.server_data",
    "network.revision",  # the network checks its base itself
    "threads",
    "tf32",
    "model.cuda_graphs",
)
_BOUND = "trainer.gradient_clip"


@dataclass(frozen=True)
class Change:
    name: str
    old: Any
    new: Any


def first_change(before: Tree, now: Tree) -> Change | None:
    """The first setting that would make another run."""
    new_values = dict(leaves(now))
    for name, old in leaves(before):
        new = new_values.get(name)
        free = name.startswith(_FREE) and not name.startswith(_BOUND)
        same_file = isinstance(old, str) and new == os.path.abspath(old)
        if not (free or same_file or old == new):
            return Change(name, old, new)
    return None


def leaves(tree: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """Each setting, by the name of its option."""
    if isinstance(tree, list) and any(isinstance(item, dict) for item in tree):
        yield name, f"a list of {len(tree)}"
        tree = dict(enumerate(tree))
    if not isinstance(tree, dict):
        yield name, tree
        return
    for key, branch in tree.items():
        inner = name if key in ("class_path", "init_args") else f"{name}.{key}".lstrip(".")
        if key == "class_path" and branch.startswith("fl_lightning."):
            branch = branch.rpartition(".")[2]  # several paths lead to each of our classes
        yield from leaves(branch, inner)
