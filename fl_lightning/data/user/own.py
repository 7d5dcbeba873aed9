"""What the readers of a user's own data share: labels, clients, and a test split."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fl_lightning.core.errors import UserError
from fl_lightning.core.seeding import generator
from fl_lightning.data.dataset import Dataset
from fl_lightning.data.partition import rank_in_group
from fl_lightning.data.samples import Batch, DataSplits, strata
from fl_lightning.data.user.names import class_notes, counted, listing, numbered

ByFile = Sequence[Sequence[Any]]  # the training file's values, then the test file's if there is one


@dataclass
class Split:
    """Which rows train and which test, every row's label, and what else is known of the rows."""

    train: Tensor
    test: Tensor
    labels: Tensor
    classes: list[str]
    notes: list[str]
    scaling: dict[str, float] = field(default_factory=dict)
    clients: dict[str, Any] = field(default_factory=dict)

    def of(self, inputs: NDArray[Any]) -> tuple[Batch, Batch]:
        train, test = (
            (torch.from_numpy(inputs[rows.numpy()]), self.labels[rows])
            for rows in (self.train, self.test)
        )
        return train, test

    def completed(self, splits: DataSplits, notes: list[str]) -> DataSplits:
        return replace(
            splits, preprocessing=splits.preprocessing | self.scaling, notes=notes, **self.clients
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
        task: `regression` takes the labels for numbers.
    """

    def __init__(
        self,
        test_share: float = 0.2,
        split_seed: int = 0,
        match_case: bool | None = None,
        numeric_names: bool = False,
        task: Literal["classification", "regression"] = "classification",
    ) -> None:
        if not 0 < test_share < 1:
            raise UserError(f"data.dataset.test_share is {test_share}, but must lie within (0, 1)")
        self.test_share = test_share
        self.split_seed = split_seed
        self.match_case = match_case
        self.numeric_names = numeric_names
        self.task = task

    def numbered(self, parts: ByFile, what: str) -> tuple[Tensor, list[str]]:
        return numbered(parts, what, self.match_case, self.numeric_names)

    def split(self, source: object, labels: ByFile, clients: ByFile = ()) -> Split:
        split = (self._by_target if self.task == "regression" else self._by_class)(source, labels)
        if len(labels) == 1:
            split.notes.append(f"The test set is {len(split.test)} samples cut from the data.")
        if clients:
            self._name_clients(split, source, clients)
        return split

    def labels_like(self, source: object, values: Sequence[Any], splits: DataSplits) -> Tensor:
        """More labels, numbered or scaled as those of `splits`."""
        if not splits.classes:
            scaling = splits.preprocessing
            return (
                (_targets(source, values) - scaling["target_mean"]) / scaling["target_std"]
            ).float()
        numbers, names = self.numbered([splits.classes, values], f"the label of {source}")
        known, labels = numbers.split([len(splits.classes), len(values)])
        if unknown := sorted(set(labels.tolist()) - set(known.tolist())):
            raise UserError(
                f"{source}: label {names[unknown[0]]!r} is none of {listing(splits.classes)}"
            )
        return known.argsort()[labels]

    def _by_class(self, source: object, names: ByFile) -> Split:
        labels, classes = self.numbered(names, f"the label of {source}")
        if len(classes) < 2 or len(classes) > max(20, len(labels) / 2):
            raise UserError(
                f"{source} has {len(classes)} different labels in {len(labels)} samples; it needs "
                "two or more classes with several samples each, or --data.dataset.task regression"
            )
        train, test = self._rows(source, labels, names)
        if unseen := set(labels[test].tolist()) - set(labels[train].tolist()):
            raise UserError(f"{source}: label {classes[min(unseen)]!r} is in the test split only")
        return Split(train, test, labels, classes, class_notes(classes, labels.bincount().tolist()))

    def _by_target(self, source: object, values: ByFile) -> Split:
        targets = torch.cat([_targets(source, part) for part in values])
        train, test = self._rows(source, strata(targets), values)
        mean = targets[train].mean().item()
        std = targets[train].std(correction=0).item()
        if not std:
            raise UserError(f"{source}: every training target is {mean:g}")
        notes = [f"Targets: mean {mean:.4g}, standard deviation {std:.4g}."]
        scaling = {"target_mean": mean, "target_std": std}
        return Split(train, test, ((targets - mean) / std).float(), [], notes, scaling)

    def _rows(self, source: object, groups: Tensor, files: ByFile) -> tuple[Tensor, Tensor]:
        """Without a test file, the share of each group is cut off, leaving a sample of it."""
        if len(files) > 1:
            test = torch.arange(len(groups)) >= len(files[0])
        else:
            sizes = groups.bincount()
            wanted = (sizes * self.test_share).round().minimum(sizes - 1)
            test = rank_in_group(groups, generator(self.split_seed, "test")) < wanted[groups]
        if not test.any():
            raise UserError(f"{source} has too few samples to cut off a test split")
        return (~test).nonzero().flatten(), test.nonzero().flatten()

    def _name_clients(self, split: Split, source: object, clients: ByFile) -> None:
        sites, names = self.numbered(clients, f"the client of {source}")
        training_sites, owners = sites[split.train].unique(return_inverse=True)
        client_names = [names[site] for site in training_sites.tolist()]
        split.clients = {"owners": owners, "client_names": client_names}
        split.notes.append(f"Clients: {counted(client_names, owners.bincount().tolist())}.")
        if len(sites) == len(split.labels):
            tested, order = sites[split.test].sort(stable=True)
            present, sizes = tested.unique_consecutive(return_counts=True)
            rows = order.split(sizes.tolist())
            split.clients["test_sites"] = dict(zip((names[s] for s in present), rows, strict=True))


def _targets(source: object, values: Sequence[Any]) -> Tensor:
    targets = np.asarray(values)
    if targets.dtype.kind not in "buif" or not np.isfinite(targets).all():
        raise UserError(f"{source}: the labels of a regression must be finite numbers")
    return torch.from_numpy(targets.astype(np.float64))
