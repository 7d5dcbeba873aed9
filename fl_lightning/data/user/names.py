"""The names of classes, clients and categories."""

import re
import unicodedata
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fl_lightning.core.errors import UserError


def _plain(value: Any) -> str:
    """One spelling of each accent and space."""
    return " ".join(unicodedata.normalize("NFKC", str(value)).split())


def _whole_number(name: str, decimals: str) -> str:
    if re.fullmatch(rf"-?\d{{1,15}}({decimals}|(\.\d+)?[eE][+-]\d\d)", name):
        number = float(name.replace(",", "."))
        return str(int(number)) if number.is_integer() else name
    return name


def numbered(
    parts: Sequence[Sequence[Any]], what: str, match_case: bool | None, as_numbers: bool = False
) -> tuple[Tensor, list[str]]:
    """The number of each value of these files, and the names in natural order.

    Names are text. Only where no file has both is the 1.0 that pandas or NumPy wrote taken for 1.
    """
    values = list(chain.from_iterable(parts))
    names = {value: _plain(value) for value in dict.fromkeys(values)}
    whole = {n: _whole_number(n, "[.,]0+" if as_numbers else r"\.0") for n in names.values()}
    in_each = [{names[value] for value in set(part)} for part in parts]
    if as_numbers or all(len({whole[name] for name in own}) == len(own) for own in in_each):
        names = {value: whole[name] for value, name in names.items()}
    spellings: dict[str, str] = {}
    for value, name in names.items():
        first = spellings.setdefault(name if match_case else name.casefold(), name)
        if first != name and match_case is None:
            raise UserError(
                f"{what} has both {first!r} and {name!r}; set --data.dataset.match_case to false "
                "if they are the same, or to true"
            )
        names[value] = first

    def natural(name: str) -> tuple[list[str | int], str]:
        parts = re.split(r"([0-9]{1,30})", name.casefold())
        return [int(part) if place % 2 else part for place, part in enumerate(parts)], name

    ordered = sorted(spellings.values(), key=natural)
    numbers = {name: number for number, name in enumerate(ordered)}
    return torch.from_numpy(np.fromiter((numbers[names[v]] for v in values), np.int64)), ordered


def listing(names: Sequence[object], most: int = 30) -> str:
    return ", ".join(map(str, names[:most])) + f" and {len(names) - most} more" * (
        len(names) > most
    )


def counted(names: list[str], sizes: list[int]) -> str:
    return listing([f"{name} ({size})" for name, size in zip(names, sizes, strict=True)])


def class_notes(classes: list[str], sizes: list[int]) -> list[str]:
    notes = [f"Classes: {counted(classes, sizes)}."]
    if single := [name for name, size in zip(classes, sizes, strict=True) if size == 1]:
        notes.append(f"Warning: only one sample has the label {listing(single)}.")
    if len({_whole_number(name, "[.,]0+") for name in classes}) < len(classes):
        notes.append(
            "Warning: labels such as 1 and 1.0 are different classes; if they are the same, set "
            "--data.dataset.numeric_names true."
        )
    return notes
