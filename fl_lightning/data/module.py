"""The data of a federation."""

from dataclasses import dataclass
from pathlib import Path

import torch
from lightning.pytorch import LightningDataModule
from torch import Tensor

from fl_lightning.core.errors import UserError, check_range
from fl_lightning.core.seeding import derive
from fl_lightning.data.dataset import Dataset
from fl_lightning.data.holdout import HoldoutSplit, cut_holdout
from fl_lightning.data.mnist import FashionSample
from fl_lightning.data.partition import IID, Partition, by_owner
from fl_lightning.data.samples import DataSplits, Samples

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

    def prepare_data(self) -> None:
        if self.dataset.needs_download(self.root):
            self.dataset.download(self.root)

    def setup(self, stage: str) -> None:
        if not hasattr(self, "splits"):
            self.splits = self.dataset.read(self.root)
            self.checksum = self.splits.checksum()

    @property
    def holdout(self) -> int:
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
        fitting = (len(self.splits.train) - self.holdout) // SMALLEST_SHARD
        return self._clients or max(1, min(USUAL_CLIENTS, fitting))

    def divide(self, seed: int, device: torch.device) -> Shards:
        labels = self.splits.train.labels
        owners = self.splits.owners
        if self.clients + self.holdout > len(labels):
            raise UserError(
                f"data.clients ({self.clients}) plus data.holdout ({self.holdout}) is more than "
                f"the {len(labels)} training samples"
            )
        holdout, rest = cut_holdout(labels, owners, self.holdout, self.holdout_split, seed)
        if owners is None:
            parts = self.partition(labels[rest].numpy(), self.clients, derive(seed, "partition"))
        elif isinstance(self.partition, IID):
            parts = by_owner(owners[rest].numpy())
        else:
            raise UserError("data.partition cannot be set for data that names its clients")
        samples = self.splits.train.to(device)
        indices = [rest[part] for part in parts]
        return Shards(samples, indices, samples[holdout], len(self.splits.classes))

    # An epoch is one round and the tensors are already on the device, so each loader just ticks.
    def train_dataloader(self) -> range:
        return range(1)

    def val_dataloader(self) -> range:
        return range(1)

    def test_dataloader(self) -> range:
        return range(1)
