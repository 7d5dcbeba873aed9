"""An image file as 8-bit pixels."""

import math
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
from PIL import Image, ImageColor, ImageOps

from fl_lightning.core.errors import UserError, check_positive

_DEEP_MODES = ("I", "F")  # they begin the names of the modes with more than 8 bits


@contextmanager
def _opened(file: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(file) as image:
            yield image
    except UserError, MemoryError:
        raise
    except Exception as error:  # each of Pillow's decoders has errors of its own
        raise UserError(f"{file} is not a readable image: {error}") from error


def _deep_range(file: Path) -> tuple[float, float]:
    """Of whole numbers, up to one past the largest."""
    with _opened(file) as image:
        if not image.mode.startswith(_DEEP_MODES):
            return 0, 0
        values = np.asarray(image)
        if not np.isfinite(values).all():
            raise UserError(f"{file} holds NaN or infinity")
        return float(values.min()), float(values.max()) + (image.mode != "F")


@dataclass(frozen=True)
class PictureReader:
    """Deep images share one scale, from `black` to `levels`, so that they stay comparable."""

    size: int
    mode: str
    background: str | None
    levels: float | None
    black: float = 0

    def __post_init__(self) -> None:
        check_positive("data.dataset.levels", self.levels)
        try:
            ImageColor.getrgb(self.background or "white")
        except ValueError as error:
            raise UserError(f"data.dataset.background: {error}") from None

    def fitted(self, files: list[Path], pool: Executor) -> Self:
        """With the scale of these files, unless one is given."""
        if self.levels:
            return self
        lows, highs = zip(*pool.map(_deep_range, files), strict=True)
        levels = 2.0 ** math.ceil(math.log2(max(highs))) if max(highs) > 0 else None
        return replace(self, levels=levels, black=min(0, *lows))

    def __call__(self, file: Path) -> np.ndarray:
        """`[size, size, channels]`."""
        with _opened(file) as stored:
            image = ImageOps.exif_transpose(stored)
            if image.mode.startswith(_DEEP_MODES):  # `convert` would clip these, not scale them
                image = self._eight_bits(file, np.asarray(image, np.float64))
            if self.background and image.has_transparency_data:
                image = self._flattened(file, image.convert("RGBA"))
            image = ImageOps.fit(image.convert(self.mode), (self.size, self.size))
            return np.atleast_3d(np.asarray(image))

    def _eight_bits(self, file: Path, values: np.ndarray) -> Image.Image:
        if self.levels is None and values.max() > 0:
            raise UserError(f"{file} has more than 8 bits; set --data.dataset.levels")
        shares = (values - self.black) / ((self.levels or 1) - self.black)
        return Image.fromarray((256 * shares).clip(0, 255).astype(np.uint8))

    def _flattened(self, file: Path, image: Image.Image) -> Image.Image:
        flat = Image.alpha_composite(Image.new("RGBA", image.size, self.background), image)
        if np.ptp(np.asarray(image)[..., 3]) and not np.ptp(np.asarray(flat), (0, 1)).any():
            raise UserError(
                f"{file} is blank on {self.background}; change --data.dataset.background"
            )
        return flat
