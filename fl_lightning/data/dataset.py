"""What every data set provides."""

from abc import ABC, abstractmethod
from dataclasses import replace
from pathlib import Path

from fl_lightning.data.samples import DataSplits, Samples


class Dataset(ABC):
    """Reads a data set from under `--data.root`."""

    public: bool = False
    """Whether anybody may see the samples."""

    def needs_download(self, root: Path) -> bool:
        return False

    def download(self, root: Path) -> None:  # noqa: B027
        """Fetch the missing files. One process a machine calls this."""

    @abstractmethod
    def read(self, root: Path) -> DataSplits: ...

    def read_like(self, path: Path, splits: DataSplits) -> Samples:
        """More samples in the form of `splits`, such as the server's own.

        By default from an `.npz` file with `x` and `y`, whose labels are the classes' numbers.
        """
        from fl_lightning.data.user.npz import NPZ  # itself a Dataset

        numbers = [str(number) for number in range(len(splits.classes))]
        return NPZ().read_like(path, replace(splits, classes=numbers))
