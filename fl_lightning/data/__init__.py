"""Data sets, partitioners and the LightningDataModule."""

from fl_lightning.data.dataset import Dataset
from fl_lightning.data.mnist import EMNIST, MNIST, FashionMNIST, FashionSample
from fl_lightning.data.module import FederatedData, Shards
from fl_lightning.data.partition import IID, Dirichlet, Partition, Skew
from fl_lightning.data.samples import Batch, Corpus, Pixels, Samples

__all__ = [
    "EMNIST",
    "IID",
    "MNIST",
    "Batch",
    "Corpus",
    "Dataset",
    "Dirichlet",
    "FashionMNIST",
    "FashionSample",
    "FederatedData",
    "Partition",
    "Pixels",
    "Samples",
    "Shards",
    "Skew",
]
