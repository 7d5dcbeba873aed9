"""CIFAR-10, through torchvision."""

import tarfile
import zlib
from pathlib import Path

import torch
from torchvision import datasets

from fl_lightning.core.errors import UserError
from fl_lightning.data.dataset import Dataset
from fl_lightning.data.download import Download
from fl_lightning.data.samples import DataSplits


class CIFAR10(Dataset):
    """Small colour photographs (Krizhevsky 2009)."""

    public = True

    def needs_download(self, root: Path) -> bool:
        return not (root / datasets.CIFAR10.base_folder).is_dir()

    def download(self, root: Path) -> None:
        source = datasets.CIFAR10
        remedy = f"Put {source.filename} in {root}"
        archive = Download(root / source.filename, [source.url], source.tgz_md5, remedy).fetch()
        try:
            datasets.utils.extract_archive(archive)
        except (OSError, EOFError, zlib.error, tarfile.TarError) as error:
            raise UserError(f"cannot unpack {archive}: {error}") from error

    def read(self, root: Path) -> DataSplits:
        try:
            splits = [datasets.CIFAR10(root, train=train) for train in (True, False)]
        except RuntimeError as error:  # torchvision checks each file's MD5 before unpickling it
            raise UserError(
                f"a file in {root / datasets.CIFAR10.base_folder} is missing or damaged. Delete "
                f"that folder to have it unpacked again from {datasets.CIFAR10.filename}"
            ) from error
        train, test = (
            (torch.from_numpy(s.data).permute(0, 3, 1, 2), torch.tensor(s.targets)) for s in splits
        )
        return DataSplits.of_images(train, test, splits[0].classes)
