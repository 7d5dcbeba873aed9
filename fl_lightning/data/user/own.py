"""What the readers of a user's own data share: classes from labels, clients, and a test split."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fl_lightning.core.errors import UserError
from fl_lightning.core.seeding import generator
from fl_lightning.data.dataset import Dataset
from fl_lightning.data.partition import rank_in_group
from fl_lightning.data.samples import Batch


@dataclass(frozen=True)
class Split:
    """Which rows train and which test, every row's class, and each training row's client."""

    train: Tensor
    test: Tensor
    labels: Tensor
    classes: list[str]
    owners: Tensor | None
    notes: list[str]

    def of(self, inputs: NDArray[Any]) -> tuple[Batch, Batch]:
        train, test = (
            (torch.from_numpy(inputs[rows.numpy()]), self.labels[rows])
            for rows in (self.train, self.test)
        )
        return train, test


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


def find_split(entries: Sequence[Path], split: str, given: str | None = None) -> Path | None:
    """The file or folder of the `train` or `test` split: the one `given`, or one of that name."""
    wanted = [given.lower()] if given else [split, f"{split}ing"]
    found = [e for e in entries if {e.name.lower(), e.name.lower().partition(".")[0]} & {*wanted}]
    found = [entry for entry in found if entry.name == f"{split}.csv"] or found
    if len(found) > 1 or (given and not found):
        names = listing([entry.name for entry in found or entries])
        raise UserError(f"set --data.dataset.{split} to one of {names}")
    return found[0] if found else None


def visible(folder: Path) -> list[Path]:
    return sorted((path for path in folder.glob("*") if not path.name.startswith(".")), key=str)


class OwnData(Dataset):
    """Data that need not come with a test split or with numbered classes.

    Args:
        test_share: Of each class, to be cut off where there is no test split.
        split_seed: Of that cut. It is apart from the run's, so that all runs share a test set.
        match_case: Whether names that differ only in letter case differ; by default, an error.
        numeric_names: Whether names such as 1, 1.0 and 1.00 are one.
    """

    def __init__(
        self,
        test_share: float = 0.2,
        split_seed: int = 0,
        match_case: bool | None = None,
        numeric_names: bool = False,
    ) -> None:
        if not 0 < test_share < 1:
            raise UserError(f"data.dataset.test_share is {test_share}, but must lie within (0, 1)")
        self.test_share = test_share
        self.split_seed = split_seed
        self.match_case = match_case
        self.numeric_names = numeric_names

    def numbered(self, parts: Sequence[Sequence[Any]], what: str) -> tuple[Tensor, list[str]]:
        return numbered(parts, what, self.match_case, self.numeric_names)

    def split(
        self, source: object, names: Sequence[Sequence[Any]], clients: Sequence[Any] | None = None
    ) -> Split:
        """From the labels of the training split and, if there is one, those of the test split."""
        labels, classes = self.numbered(names, f"the label of {source}")
        if len(classes) < 2 or len(classes) > max(20, len(labels) / 2):
            raise UserError(
                f"{source} has {len(classes)} different labels in {len(labels)} samples; it needs "
                "two or more classes, with several samples each"
            )
        given = len(names) > 1
        test = torch.arange(len(labels)) >= len(names[0]) if given else self._cut(labels)
        if not test.any():
            raise UserError(f"{source} has too few samples to cut off a test split")
        if unseen := set(labels[test].tolist()) - set(labels[~test].tolist()):
            raise UserError(f"{source}: label {classes[min(unseen)]!r} is in the test split only")
        train = (~test).nonzero().flatten()
        owners = None
        if clients is not None:
            owners = self.numbered([clients], f"the client of {source}")[0][train]
            owners = owners.unique(return_inverse=True)[1]
        notes = _class_notes(classes, labels.bincount().tolist())
        if not given:
            notes.append(f"The test set is {int(test.sum())} samples cut from the data.")
        return Split(train, test.nonzero().flatten(), labels, classes, owners, notes)

    def _cut(self, labels: Tensor) -> Tensor:
        """Marks the share of each class, leaving at least one sample of it."""
        sizes = labels.bincount()
        wanted = (sizes * self.test_share).round().minimum(sizes - 1)
        return rank_in_group(labels, generator(self.split_seed, "test")) < wanted[labels]


def _class_notes(classes: list[str], sizes: list[int]) -> list[str]:
    notes = [f"Classes: {listing([f'{c} ({n})' for c, n in zip(classes, sizes, strict=True)])}."]
    if single := [name for name, size in zip(classes, sizes, strict=True) if size == 1]:
        notes.append(f"Warning: only one sample has the label {listing(single)}.")
    if len({_whole_number(name, "[.,]0+") for name in classes}) < len(classes):
        notes.append(
            "Warning: labels such as 1 and 1.0 are different classes; if they are the same, set "
            "--data.dataset.numeric_names true."
        )
    return notes
