"""The Large Movie Review Dataset: Maas et al., ACL 2011."""

import re
import tarfile
import zlib
from pathlib import Path

from fl_lightning.core.errors import UserError
from fl_lightning.data.dataset import Dataset
from fl_lightning.data.download import Download
from fl_lightning.data.samples import DataSplits
from fl_lightning.data.text import Labelled, check_text, text_splits
from fl_lightning.data.user.table import Table

_ARCHIVE = "aclImdb_v1.tar.gz"
_SPLITS = ("train", "test")
_LABELS = {"0": 0, "neg": 0, "negative": 0, "1": 1, "pos": 1, "positive": 1}


class IMDB(Dataset):
    """`train.csv` and `test.csv` with columns `text` and `label`, or else the official archive.

    They lie in the root's folder `imdb`, or in the root itself.

    Args:
        words: The size of the vocabulary.
        length: Words that a review is cut or padded to.
    """

    public = True
    url = f"https://ai.stanford.edu/~amaas/data/sentiment/{_ARCHIVE}"
    md5 = "7c2ac02c03563afcf9b574c7e56c153a"

    def __init__(self, words: int = 20_000, length: int = 200) -> None:
        check_text(words, length)
        self.words = words
        self.length = length

    def _find(self, root: Path) -> Path | None:
        files = (f / name for f in (root / "imdb", root) for name in ("train.csv", _ARCHIVE))
        return next((file for file in files if file.is_file()), None)

    def needs_download(self, root: Path) -> bool:
        return self._find(root) is None

    def download(self, root: Path) -> None:
        folder = root / "imdb"
        remedy = f"Put {_ARCHIVE}, or train.csv and test.csv, in {folder}"
        Download(folder / _ARCHIVE, [self.url], self.md5, remedy).fetch()

    def read(self, root: Path) -> DataSplits:
        file = self._find(root) or root / "imdb" / _ARCHIVE
        if file.name == _ARCHIVE:
            train, test = _from_archive(file)
        else:
            train, test = (_from_csv(file.with_stem(split)) for split in _SPLITS)
        return text_splits(train, test, ["negative", "positive"], self.words, self.length)


def _from_csv(file: Path) -> Labelled:
    table = Table.read(file, ("label", "text"))
    labels = table.cells["label"].str.lower().str.removesuffix(".0").map(_LABELS)
    if labels.isna().any():
        table.refuse(labels.isna().idxmax(), "label", f"but must be one of {', '.join(_LABELS)}")
    return table.cells["text"].tolist(), labels.tolist()


def _from_archive(file: Path) -> list[Labelled]:
    """The reviews in the order of their numbers, read without unpacking anything."""
    reviews: dict[str, list[tuple[int, int, str]]] = {split: [] for split in _SPLITS}
    try:
        with tarfile.open(file) as archive:
            for member in archive:
                match = re.fullmatch(r"aclImdb/(train|test)/(neg|pos)/(\d+)_\d+\.txt", member.name)
                if match and (text := archive.extractfile(member)):
                    reviews[match[1]].append(
                        (int(match[3]), _LABELS[match[2]], text.read().decode())
                    )
    except (OSError, EOFError, zlib.error, tarfile.TarError) as error:
        raise UserError(f"{file} is missing or damaged; delete it to have it downloaded") from error
    if not all(reviews.values()):
        raise UserError(f"{file} does not hold aclImdb/train and aclImdb/test")
    ordered = [sorted(rows) for rows in reviews.values()]
    return [([row[2] for row in rows], [row[1] for row in rows]) for rows in ordered]
