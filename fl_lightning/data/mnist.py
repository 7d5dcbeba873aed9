"""The MNIST family, through torchvision."""

import gzip
import shutil
import string
import zipfile
import zlib
from abc import abstractmethod
from pathlib import Path
from typing import IO, Any, Literal

import numpy as np
import torch
from torch import Tensor
from torchvision import datasets
from torchvision.datasets.mnist import read_image_file, read_label_file

from fl_lightning.core import storage
from fl_lightning.core.errors import UserError
from fl_lightning.data.dataset import Dataset
from fl_lightning.data.download import Download
from fl_lightning.data.samples import Batch, DataSplits


class _IdxFiles(Dataset):
    """Images and labels in four IDX files under `root/<name>/raw`."""

    public = True
    source: Any
    stems = ("train", "t10k")

    @property
    @abstractmethod
    def classes(self) -> list[str]: ...

    def packed(self, file: Path, remedy: str) -> IO[bytes]:
        """The file as it is published, in gzip's format."""
        name = f"{file.name}.gz"
        addresses = [mirror + name for mirror in self.source.mirrors]
        md5 = dict(self.source.resources)[name]
        return Download(file.with_name(name), addresses, md5, remedy).fetch().open("rb")

    def tidy(self, images: Tensor, labels: Tensor) -> Batch:
        return images, labels

    def files(self, root: Path) -> list[Path]:
        folder = root / self.source.__name__ / "raw"
        kinds = ("images-idx3", "labels-idx1")
        return [folder / f"{stem}-{kind}-ubyte" for stem in self.stems for kind in kinds]

    def needs_download(self, root: Path) -> bool:
        return not all(file.is_file() for file in self.files(root))

    def download(self, root: Path) -> None:
        missing = [file for file in self.files(root) if not file.is_file()]
        names = ", ".join(file.name for file in missing)
        remedy = f"Put {names}, unpacked, in {missing[0].parent}"
        for file in missing:
            try:
                with self.packed(file, remedy) as packed, storage.replacing(file) as unpacked:
                    shutil.copyfileobj(gzip.GzipFile(fileobj=packed), unpacked)
            except (EOFError, KeyError, zlib.error, zipfile.BadZipFile) as error:
                raise UserError(
                    f"the archive of {file} is damaged ({error}); delete it to have it downloaded"
                ) from error

    def read(self, root: Path) -> DataSplits:
        files = self.files(root)
        return DataSplits.of_images(self._split(*files[:2]), self._split(*files[2:]), self.classes)

    def _split(self, image_file: Path, label_file: Path) -> Batch:
        images, labels = self.tidy(
            _read(read_image_file, image_file), _read(read_label_file, label_file)
        )
        if len(images) != len(labels) or labels.min() < 0 or labels.max() >= len(self.classes):
            raise UserError(f"{label_file} does not hold the labels of {image_file}")
        return images[:, None], labels


def _read(reader: Any, file: Path) -> Tensor:
    try:
        return reader(str(file))
    except (OSError, ValueError, TypeError, RuntimeError, AssertionError, KeyError) as error:
        raise UserError(
            f"{file} is truncated or not an unpacked IDX file. Put a whole copy there, or delete "
            "it to have it downloaded"
        ) from error


class MNIST(_IdxFiles):
    """Handwritten digits (LeCun, Cortes and Burges)."""

    source = datasets.MNIST

    @property
    def classes(self) -> list[str]:
        return list(string.digits)


class FashionMNIST(_IdxFiles):
    """Pictures of clothes (Xiao, Rasul and Vollgraf 2017)."""

    source = datasets.FashionMNIST
    classes = datasets.FashionMNIST.classes


class EMNIST(_IdxFiles):
    """Handwritten digits and letters (Cohen, Afshar, Tapson and van Schaik 2017).

    Args:
        split: Which of EMNIST's six data sets.
    """

    source = datasets.EMNIST

    def __init__(
        self,
        split: Literal["balanced", "byclass", "bymerge", "digits", "letters", "mnist"] = "balanced",
    ) -> None:
        self.split = split
        self.stems = (f"emnist-{split}-train", f"emnist-{split}-test")

    @property
    def classes(self) -> list[str]:
        return [name for name in self.source.classes_split_dict[self.split] if name != "N/A"]

    def packed(self, file: Path, remedy: str) -> IO[bytes]:
        """All six data sets come in one archive, of which only this one is unpacked."""
        archive = file.with_name("gzip.zip")
        remedy += f" ({archive.name} there will do too)"
        Download(archive, [self.source.url], self.source.md5, remedy).fetch()
        return zipfile.ZipFile(archive).open(f"gzip/{file.name}.gz")

    def tidy(self, images: Tensor, labels: Tensor) -> Batch:
        """The files hold the images transposed, and count the letters from 1."""
        return images.mT, labels - 1 if self.split == "letters" else labels


class FashionSample(Dataset):
    """The 8,000 training and 2,000 test images of Fashion-MNIST that ship with the package."""

    public = True

    def read(self, root: Path) -> DataSplits:
        with np.load(Path(__file__).parent / "sample" / "fashion.npz") as file:
            train, test = (
                (torch.from_numpy(file[f"x_{s}"])[:, None], torch.from_numpy(file[f"y_{s}"]))
                for s in ("train", "test")
            )
        return DataSplits.of_images(train, test, FashionMNIST.classes)
