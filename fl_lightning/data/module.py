"""The data of a federation."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import torch
from lightning.pytorch import LightningDataModule
from torch import Tensor

from fl_lightning.core.errors import UserError, check_range
from fl_lightning.core.seeding import derive, generator
from fl_lightning.data.dataset import Dataset
from fl_lightning.data.holdout import HoldoutSplit, cut_holdout
from fl_lightning.data.mnist import FashionSample
from fl_lightning.data.partition import IID, Partition, by_owner
from fl_lightning.data.samples import DataSplits, Samples, strata
from fl_lightning.data.text import Texts

# The defaults are the paper's, as far as the data suffices for them.
USUAL_CLIENTS = 100
SMALLEST_SHARD = 10
USUAL_HOLDOUT = 500
HOLDOUT_SHARE = 0.1


@dataclass(frozen=True)
class Shards:
    """The training set, divided between the server and the clients."""

    samples: Samples
    indices: list[Tensor]
    holdout: Samples
    classes: int
    validation: Samples | None = None
    augment: bool = False
    vocabulary: Sequence[str] = ()

    def without(self, withheld: Tensor) -> Self:
        """Without the marked samples, but in a shard that has no others."""
        kept = [rows[~withheld.cpu()[rows]] for rows in self.indices]
        pairs = zip(kept, self.indices, strict=True)
        return replace(self, indices=[rest if len(rest) else rows for rest, rows in pairs])

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, client: int) -> Samples:
        return self.samples[self.indices[client]]


class FederatedData(LightningDataModule):
    """A data set and how it is divided.

    Args:
        dataset: What to read; by default the shipped Fashion-MNIST sample.
        root: The folder that holds the data sets or receives them, or the user's own file.
        clients: Clients in the federation, unless the data names them; by default 100, or as many
            as get ten samples each.
        holdout: Training samples that the server keeps for itself; by default 500, or a tenth of
            them if that is fewer.
        partition: How the other samples are dealt out; by default `IID`.
        holdout_split: `natural` gives the holdout the data's own class shares, `balanced` equal
            ones.
        validation: Training samples that neither the server nor a client gets. They give the
            `val_` metrics, to tune on.
        server_data: A file or folder of the server's own samples, in place of the holdout.
        augment: Clients shift their images at random, and mirror those in colour.
        test: The most test samples, for a network that is slow to evaluate. Every seed has the
            same random ones.
    """

    splits: DataSplits

    def __init__(
        self,
        dataset: Dataset | None = None,
        root: str = "data",
        clients: int | None = None,
        holdout: int | None = None,
        partition: Partition | None = None,
        holdout_split: HoldoutSplit = "natural",
        validation: int = 0,
        server_data: str | None = None,
        augment: bool = False,
        test: int | None = None,
    ) -> None:
        super().__init__()
        check_range("data.clients", 1 if clients is None else clients, 1)
        check_range("data.holdout", holdout or 0, 0)
        self.dataset = dataset or FashionSample()
        self.partition = partition or IID()
        self.root = Path(root).expanduser()
        self._clients = clients
        self._holdout = holdout
        self.holdout_split = holdout_split
        check_range("data.validation", validation, 0)
        self.validation = validation
        self.server_data = server_data
        self.augment = augment
        check_range("data.test", 1 if test is None else test, 1)
        self.test = test

    def prepare_data(self) -> None:
        if self.dataset.needs_download(self.root):
            self.dataset.download(self.root)

    def setup(self, stage: str) -> None:
        if not hasattr(self, "splits"):
            self.splits = self.dataset.read(self.root)
        if not hasattr(self, "checksum"):
            self._server_samples = []
            if self.server_data:
                path = Path(self.server_data).expanduser()
                self._server_samples = [self.dataset.read_like(path, self.splits)]
            self.checksum = self.splits.checksum(*self._server_samples)

    def tokenize(self, encode: Callable[[Sequence[str]], Tensor], vocabulary: list[str]) -> None:
        """Number the texts' words as a network's own tokenizer does. The checksum stays."""

        def encoded(samples: Samples) -> Samples:
            if not isinstance(samples, Texts):
                raise UserError("the network has its own tokenizer, so its data must be text")
            return replace(samples, inputs=encode(samples.texts))

        self._server_samples = list(map(encoded, self._server_samples))
        self.splits = replace(
            self.splits,
            train=encoded(self.splits.train),
            test=encoded(self.splits.test),
            preprocessing=self.splits.preprocessing | {"vocabulary": vocabulary},
        )

    @property
    def holdout(self) -> int:
        """The training samples that are cut off for the server."""
        if self.server_data:
            return 0
        if self._holdout is not None:
            return self._holdout
        return min(USUAL_HOLDOUT, int(HOLDOUT_SHARE * len(self.splits.train)))

    @property
    def clients(self) -> int:
        """Until the data is read, the number asked for or else the usual one."""
        if not hasattr(self, "splits"):
            return self._clients or USUAL_CLIENTS
        if self.splits.owners is not None:
            return int(self.splits.owners.max()) + 1
        fitting = (len(self.splits.train) - self.holdout - self.validation) // SMALLEST_SHARD
        return self._clients or max(1, min(USUAL_CLIENTS, fitting))

    @property
    def client_names(self) -> list[str]:
        return self.splits.client_names or [str(client) for client in range(self.clients)]

    def divide(self, seed: int, device: torch.device) -> Shards:
        labels = strata(self.splits.train.labels)
        owners = self.splits.owners
        if self.clients + self.holdout + self.validation > len(labels):
            raise UserError(
                f"data.clients ({self.clients}), data.holdout ({self.holdout}) and data.validation "
                f"({self.validation}) are more than the {len(labels)} training samples"
            )
        if self.augment and self.splits.train.inputs.dim() != 4:
            raise UserError("data.augment needs images")
        holdout, rest = cut_holdout(labels, owners, self.holdout, self.holdout_split, seed)
        validation = rest[:0]
        if self.validation:
            own = None if owners is None else owners[rest]
            cut = cut_holdout(labels[rest], own, self.validation, "natural", seed, "validation")
            validation, rest = (rest[rows] for rows in cut)
        if owners is None:
            parts = self.partition(labels[rest].numpy(), self.clients, derive(seed, "partition"))
        elif isinstance(self.partition, IID):
            parts = by_owner(owners[rest].numpy())
        else:
            raise UserError("data.partition cannot be set for data that names its clients")
        samples = self.splits.train.to(device)
        indices = [rest[part] for part in parts]
        server = samples[holdout]
        for own_samples in self._server_samples:  # shuffled, since a rule may take only a head
            order = torch.randperm(len(own_samples), generator=generator(seed, "server data"))
            server = own_samples[order].to(device)
        classes = len(self.splits.classes)
        return Shards(
            samples,
            indices,
            server,
            classes,
            samples[validation],
            self.augment,
            self.splits.vocabulary,
        )

    def test_samples(self) -> tuple[Samples, dict[str, Tensor]]:
        """Those that are evaluated, and each named site's places among them."""
        test = self.splits.test
        if self.test is None or self.test >= len(test):
            return test, self.splits.test_sites
        rows = torch.randperm(len(test), generator=generator("test samples"))[: self.test]
        sites = {site: torch.isin(rows, own) for site, own in self.splits.test_sites.items()}
        return test[rows], {site: own.nonzero()[:, 0] for site, own in sites.items() if own.any()}

    # An epoch is one round and the tensors are already on the device, so each loader just ticks.
    def train_dataloader(self) -> range:
        return range(1)

    def val_dataloader(self) -> range:
        return range(1)

    def test_dataloader(self) -> range:
        return range(1)
