"""The data of a federation."""

from dataclasses import dataclass
from pathlib import Path

import torch
from lightning.pytorch import LightningDataModule
from torch import Tensor

from fl_lightning.data.dataset import Dataset
from fl_lightning.data.mnist import FashionSample
from fl_lightning.data.partition import IID, Partition
from fl_lightning.data.samples import Corpus, Samples
from fl_lightning.errors import UserError, within
from fl_lightning.seeding import derive, generator


@dataclass(frozen=True)
class Shards:
    """The training set, divided between the server and the clients."""

    samples: Samples
    indices: list[Tensor]
    holdout: Samples
    classes: int

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, client: int) -> Samples:
        return self.samples[self.indices[client]]


class FederatedData(LightningDataModule):
    """A data set and how it is divided.

    Args:
        dataset: What to read; by default the shipped Fashion-MNIST sample.
        root: The folder that holds the data sets, or receives their downloads.
        clients: Clients in the federation.
        holdout: Training samples that the server keeps for itself, spread evenly over the classes.
        partition: How the other samples are dealt out; by default `IID`.
    """

    corpus: Corpus

    def __init__(
        self,
        dataset: Dataset | None = None,
        root: str = "data",
        clients: int = 100,
        holdout: int = 500,
        partition: Partition | None = None,
    ) -> None:
        super().__init__()
        within("data.clients", clients, 1)
        within("data.holdout", holdout, 0)
        self.dataset, self.partition = dataset or FashionSample(), partition or IID()
        self.root, self.clients, self.holdout = Path(root).expanduser(), clients, holdout

    def prepare_data(self) -> None:
        self.dataset.download(self.root)

    def setup(self, stage: str) -> None:
        if not hasattr(self, "corpus"):
            self.corpus = self.dataset.read(self.root)
            self.checksum = self.corpus.checksum()

    def divide(self, seed: int, device: torch.device) -> Shards:
        labels = self.corpus.train.labels
        if self.clients + self.holdout > len(labels):
            raise UserError(
                f"data.clients ({self.clients}) plus data.holdout ({self.holdout}) is more than "
                f"the {len(labels)} training samples"
            )
        order = _classes_in_turn(labels, generator(seed, "holdout"))
        holdout, rest = order[: self.holdout], order[self.holdout :]
        parts = self.partition(labels[rest].numpy(), self.clients, derive(seed, "partition"))
        samples = self.corpus.train.to(device)
        indices = [rest[part] for part in parts]
        return Shards(samples, indices, samples[holdout], len(self.corpus.classes))

    # An epoch is one round and the tensors are already on the device, so each loader just ticks.
    def train_dataloader(self) -> range:
        return range(1)

    def val_dataloader(self) -> range:
        return range(1)

    def test_dataloader(self) -> range:
        return range(1)


def _classes_in_turn(labels: Tensor, generator: torch.Generator) -> Tensor:
    """A random order in which the classes take turns, so that its head is balanced."""
    shuffled = torch.randperm(len(labels), generator=generator)
    ordered, position = labels[shuffled].sort(stable=True)
    turn = torch.arange(len(labels)) - torch.searchsorted(ordered, ordered)
    return shuffled[position][turn.argsort(stable=True)]
