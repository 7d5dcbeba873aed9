"""Images in a folder for each class."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps
from torchvision.datasets.folder import IMG_EXTENSIONS

from fl_lightning import memory
from fl_lightning.data.own import OwnData
from fl_lightning.data.samples import Corpus
from fl_lightning.errors import UserError, within

_EXTENSIONS = (*IMG_EXTENSIONS, ".gif", ".jfif")


class ImageFolder(OwnData):
    """A folder for each class, under the root or under its `train/` and, perhaps, `test/`.

    Hidden and other files are passed over.

    Args:
        size: Images are cropped to a square and scaled to this side.
        grey: Read one channel, not three.
    """

    def __init__(self, size: int = 32, grey: bool = False, **splitting: Any) -> None:
        super().__init__(**splitting)
        within("data.dataset.size", size, 1, 1024)
        self.size, self.grey = size, grey

    def read(self, root: Path) -> Corpus:
        folders = {path.name.lower(): path for path in root.glob("*") if path.is_dir()}
        train = _files(folders.get("train", root))
        test = _files(folders["test"]) if {"train", "test"} <= folders.keys() else []
        names, files = zip(*train, *test, strict=True)
        size = 2 * len(files) * self.size**2 * (1 if self.grey else 3)
        memory.require(size, f"{len(files)} images", "lower --data.dataset.size")
        split = self.split(root, names, len(test))
        with ThreadPoolExecutor() as pool:
            images = np.stack(list(pool.map(self._pixels, files))).transpose(0, 3, 1, 2)
        corpus = Corpus.of_images(*split.of(images), split.classes)
        steps = {"mode": "L" if self.grey else "RGB", "size": self.size}
        return replace(corpus, preprocessing=steps | corpus.preprocessing)

    def _pixels(self, file: Path) -> np.ndarray:
        try:
            with Image.open(file) as stored:
                image = ImageOps.exif_transpose(stored)
                if image.mode.startswith("I;16"):  # `convert` would clip these, not scale them
                    image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
                image = image.convert("L" if self.grey else "RGB")
                return np.atleast_3d(np.asarray(ImageOps.fit(image, (self.size, self.size))))
        except (OSError, Image.DecompressionBombError) as error:
            raise UserError(f"{file} is not a readable image: {error}") from error


def _files(folder: Path) -> list[tuple[str, Path]]:
    """Each image's class and file."""
    found = []
    for file in sorted(folder.glob("*/**/*"), key=str):
        parts = file.parts[len(folder.parts) :]
        hidden = any(part.startswith(".") for part in parts)
        if file.suffix.lower() in _EXTENSIONS and not hidden:
            found.append((parts[0], file))
    if not found:
        raise UserError(f"ImageFolder found no images in {folder}/<class>/; set --data.root")
    return found
