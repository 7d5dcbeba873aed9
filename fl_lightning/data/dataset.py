"""What every data set provides."""

import socket
import tarfile
import zipfile
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from http.client import HTTPException
from pathlib import Path

from fl_lightning.core.errors import UserError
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


@contextmanager
def downloading(name: str, remedy: str) -> Iterator[None]:
    """Give up on a silent server within seconds, and say how to do without it."""
    timeout = socket.getdefaulttimeout()
    socket.setdefaulttimeout(5)
    try:
        yield
    except (
        OSError,
        EOFError,
        RuntimeError,
        HTTPException,
        tarfile.TarError,
        zipfile.BadZipFile,
    ) as error:
        cause = str(error).strip().rpartition("\n")[2]
        raise UserError(
            f"{name} is not on disk and could not be downloaded ({cause}). {remedy}, or set "
            "--data.root.\nFor a run that needs no download: python -m fl_lightning fit "
            "--config quickstart"
        ) from error
    finally:
        socket.setdefaulttimeout(timeout)
