"""Data sets, partitioners and the LightningDataModule."""

from fl_lightning.data.awkward import Imbalanced, Sites
from fl_lightning.data.cifar import CIFAR10
from fl_lightning.data.dataset import Dataset
from fl_lightning.data.hospitals import Hospitals
from fl_lightning.data.imdb import IMDB
from fl_lightning.data.mnist import EMNIST, MNIST, FashionMNIST, FashionSample
from fl_lightning.data.module import FederatedData, Shards
from fl_lightning.data.partition import IID, Dirichlet, Partition, Similarity, Skew
from fl_lightning.data.samples import Batch, DataSplits, Pixels, Samples
from fl_lightning.data.user.csv_files import CSV
from fl_lightning.data.user.image_folder import ImageFolder
from fl_lightning.data.user.npz import NPZ

__all__ = [
    "CIFAR10",
    "CSV",
    "EMNIST",
    "IID",
    "IMDB",
    "MNIST",
    "NPZ",
    "Batch",
    "DataSplits",
    "Dataset",
    "Dirichlet",
    "FashionMNIST",
    "FashionSample",
    "FederatedData",
    "Hospitals",
    "ImageFolder",
    "Imbalanced",
    "Partition",
    "Pixels",
    "Samples",
    "Shards",
    "Similarity",
    "Sites",
    "Skew",
]
