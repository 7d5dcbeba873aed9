"""What the readers of a user's own data share: classes from labels, clients, and a test split."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fl_lightning.data.dataset import Dataset
from fl_lightning.data.partition import turns
from fl_lightning.data.samples import Batch
from fl_lightning.errors import UserError
from fl_lightning.seeding import generator


@dataclass(frozen=True)
class Split:
    """Which rows train and which test, every row's class, and each training row's client."""

    train: Tensor
    test: Tensor
    labels: Tensor
    classes: list[str]
    owners: Tensor | None

    def of(self, inputs: NDArray[Any]) -> tuple[Batch, Batch]:
        train, test = (
            (torch.from_numpy(inputs[rows.numpy()]), self.labels[rows])
            for rows in (self.train, self.test)
        )
        return train, test


def _plain(value: Any) -> str:
    """One spelling of each accent and space, and of a whole number: 1, 1.0 and 1e+00 are one."""
    name = " ".join(unicodedata.normalize("NFKC", str(value)).split())
    if re.fullmatch(r"-?\d{1,15}([.,]0+|(\.\d+)?[eE][+-]\d\d)", name):
        number = float(name.replace(",", "."))
        return str(int(number)) if number.is_integer() else name
    return name


def numbered(values: Sequence[Any], what: str, match_case: bool | None) -> tuple[Tensor, list[str]]:
    """Each value's number, and the names in natural order."""
    names = {value: _plain(value) for value in dict.fromkeys(values)}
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


class OwnData(Dataset):
    """Data that need not come with a test split or with numbered classes.

    Args:
        test_share: Of each class, to be cut off where there is no test split.
        split_seed: Of that cut. It is apart from the run's, so that all runs share a test set.
        match_case: Whether names that differ only in letter case differ; by default, an error.
    """

    def __init__(
        self, test_share: float = 0.2, split_seed: int = 0, match_case: bool | None = None
    ) -> None:
        if not 0 < test_share < 1:
            raise UserError(f"data.dataset.test_share is {test_share}, but must lie within (0, 1)")
        self.test_share, self.split_seed, self.match_case = test_share, split_seed, match_case

    def split(
        self,
        source: object,
        names: Sequence[Any],
        tested: int,
        clients: Sequence[Any] | None = None,
    ) -> Split:
        """From each row's label. The last `tested` rows are the test split, if there is one, and
        `clients` covers the others."""
        labels, classes = numbered(names, f"the label of {source}", self.match_case)
        if len(classes) < 2 or len(classes) > max(20, len(labels) / 2):
            raise UserError(
                f"{source} has {len(classes)} different labels in {len(labels)} samples; it needs "
                "two or more classes, with several samples each"
            )
        if (sizes := labels.bincount()).min() == 1 and sizes.median() >= 5:
            raise UserError(
                f"{source}: only one sample has the label {classes[sizes.argmin()]!r}, which looks "
                "like a slip or a row of totals; correct or remove it"
            )
        test = torch.arange(len(labels)) >= len(labels) - tested if tested else self._cut(labels)
        if not test.any():
            raise UserError(f"{source} has too few samples to cut off a test split")
        if unseen := set(labels[test].tolist()) - set(labels[~test].tolist()):
            raise UserError(f"{source}: label {classes[min(unseen)]!r} is in the test split only")
        train, owners = (~test).nonzero().flatten(), None
        if clients is not None:
            owners = numbered(clients, f"the client of {source}", self.match_case)[0][train]
            owners = owners.unique(return_inverse=True)[1]
        return Split(train, test.nonzero().flatten(), labels, classes, owners)

    def _cut(self, labels: Tensor) -> Tensor:
        """Marks the share of each class, leaving at least one sample of it."""
        sizes = labels.bincount()
        wanted = (sizes * self.test_share).round().minimum(sizes - 1)
        return turns(labels, generator(self.split_seed, "test")) < wanted[labels]
