"""Images in a folder for each class."""

from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from torchvision.datasets.folder import IMG_EXTENSIONS

from fl_lightning.data.dataset import Dataset
from fl_lightning.data.samples import Batch, Corpus
from fl_lightning.errors import UserError, within


class ImageFolder(Dataset):
    """`train/<class>/` and `test/<class>/` under the root. Hidden and other files are passed over.

    Args:
        size: Images are cropped to a square and scaled to this side.
        grey: Read one channel, not three.
    """

    def __init__(self, size: int = 32, grey: bool = False) -> None:
        within("data.dataset.size", size, 1, 1024)
        self.size, self.grey = size, grey

    def read(self, root: Path) -> Corpus:
        train, test = _files_by_class(root / "train"), _files_by_class(root / "test")
        if unknown := sorted(test.keys() - train.keys()):
            raise UserError(f"{root / 'test' / unknown[0]} has no counterpart in {root / 'train'}")
        classes = sorted(train)
        return Corpus.of_images(self._split(train, classes), self._split(test, classes), classes)

    def _split(self, files: dict[str, list[Path]], classes: list[str]) -> Batch:
        pairs = [
            (file, label) for label, name in enumerate(classes) for file in files.get(name, [])
        ]
        images = np.stack([self._pixels(file) for file, _ in pairs])
        labels = torch.tensor([label for _, label in pairs])
        return torch.from_numpy(images).permute(0, 3, 1, 2), labels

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


def _files_by_class(folder: Path) -> dict[str, list[Path]]:
    found: dict[str, list[Path]] = {}
    for file in sorted(folder.glob("*/**/*"), key=str):
        parts = file.parts[len(folder.parts) :]
        hidden = any(part.startswith(".") for part in parts)
        if file.suffix.lower() in IMG_EXTENSIONS and not hidden:
            found.setdefault(parts[0], []).append(file)
    if not found:
        raise UserError(f"ImageFolder found no images in {folder}/<class>/; set --data.root")
    return found
