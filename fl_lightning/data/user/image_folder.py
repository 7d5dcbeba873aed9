"""Images in a folder for each class."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from fl_lightning.core import memory
from fl_lightning.core.errors import UserError, check_range
from fl_lightning.data.samples import DataSplits, Samples
from fl_lightning.data.user.names import listing
from fl_lightning.data.user.own import OwnData, find_split, visible
from fl_lightning.data.user.pictures import PictureReader


class ImageFolder(OwnData):
    """A folder for each class, under the root or under its `train/` and, perhaps, `test/`.

    Args:
        size: Images are cropped to a square and scaled to this side.
        grey: Read one channel, not three.
        background: The colour behind what is transparent; null takes the colours as stored.
        levels: For images of more than 8 bits, the value that is just beyond white; by default the
            next power of two above the training images' largest.
        nested: Take the folders inside a class's folder for parts of it, whatever their names.
        train: The training folder in the root, if it is not named `train`.
        test: The test folder in the root, if it is not named `test`.
    """

    def __init__(
        self,
        size: int = 32,
        grey: bool = False,
        background: str | None = "white",
        levels: float | None = None,
        nested: bool = False,
        train: str | None = None,
        test: str | None = None,
        **splitting: Any,
    ) -> None:
        super().__init__(**splitting)
        check_range("data.dataset.size", size, 1, 1024)
        self.reader = PictureReader(size, "L" if grey else "RGB", background, levels)
        if self.task != "classification":
            raise UserError("ImageFolder's labels are classes; for regression use NPZ")
        self.nested = nested
        self.train = train
        self.test = test

    def read(self, root: Path) -> DataSplits:
        notes: list[str] = []
        parts = [self._images(folder, notes) for folder in self._splits(root, notes)]
        files = [file for part in parts for file in part]
        size = 2 * len(files) * self.reader.size**2 * len(self.reader.mode)
        memory.require(size, f"{len(files)} images", "lower --data.dataset.size")
        split = self.split(root, [list(part.values()) for part in parts])
        with ThreadPoolExecutor() as pool:
            reader = self.reader.fitted([files[row] for row in split.train.tolist()], pool)
            images = np.stack(list(pool.map(reader, files))).transpose(0, 3, 1, 2)
        splits = DataSplits.of_images(*split.of(images), split.classes)
        preprocessing = vars(reader) | splits.preprocessing
        return replace(splits, preprocessing=preprocessing, notes=split.notes + notes)

    def read_like(self, path: Path, splits: DataSplits) -> Samples:
        classes = self._images(path, [])
        reader = PictureReader(**{name: splits.preprocessing[name] for name in vars(self.reader)})
        raw = torch.from_numpy(np.stack([reader(file) for file in classes])).permute(0, 3, 1, 2)
        return splits.like_train(raw, self.labels_like(path, list(classes.values()), splits))

    def _splits(self, root: Path, notes: list[str]) -> list[Path]:
        """The folders that hold the classes' folders. A class may itself be named `train`."""
        folders = [path for path in visible(root) if path.is_dir()]
        train = find_split(folders, "train", self.train)
        if not (train and _subfolders(train)):
            return [root]
        used = [train, *filter(None, [find_split(folders, "test", self.test)])]
        if unused := [folder.name for folder in folders if folder not in used]:
            notes.append(f"Not used: the folders {listing(unused)}; see --data.dataset.test.")
        return used

    def _images(self, folder: Path, notes: list[str]) -> dict[Path, str]:
        """Each image's class."""
        classes = [path for path in visible(folder) if path.is_dir()]
        inner = Counter(name for path in classes for name in _subfolders(path))
        if not self.nested and sum(count > 1 for count in inner.values()) > 1:
            raise UserError(
                f"the folders {listing([path.name for path in classes])} of {folder} each hold "
                f"{listing(list(inner))}. If they are splits, name them in --data.dataset.train "
                "and .test; if they are classes, set --data.dataset.nested true"
            )
        suffixes = {s for s, kind in Image.registered_extensions().items() if _is_picture(kind)}
        images = {}
        others = [path for path in visible(folder) if path.is_file()]
        for file in sorted(folder.glob("*/**/*"), key=str):
            parts = file.parts[len(folder.parts) :]
            if any(part.startswith((".", "__MACOSX")) for part in parts) or file.is_dir():
                continue
            if file.suffix.lower() in suffixes:
                images[file] = parts[0]
            else:
                others.append(file)
        if not images:
            raise UserError(f"ImageFolder found no images in {folder}/<class>/; set --data.root")
        if empty := sorted({path.name for path in classes} - {*images.values(), "__MACOSX"}):
            notes.append(f"Warning: no class is made of {listing(empty)}, which hold no image.")
        for file in (f for f in others if f.parent.name in empty and _named_as_picture(f)):
            raise UserError(f"Pillow cannot read {file}; convert that class's images to PNG")
        if others:
            names = listing([file.relative_to(folder) for file in others], 3)
            notes.append(f"Not used: {len(others)} files that are no images of a class: {names}.")
        return images


def _subfolders(folder: Path) -> list[str]:
    return [path.name for path in visible(folder) if path.is_dir()]


def _is_picture(kind: str) -> bool:
    return kind in Image.OPEN and Image.MIME.get(kind, "").startswith("image/")


def _named_as_picture(file: Path) -> bool:
    return file.suffix.lower() in (".heic", ".heif", ".jxl", ".svg", ".dcm", ".dng", ".raw")
