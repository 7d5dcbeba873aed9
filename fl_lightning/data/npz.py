"""A user's NumPy arrays."""

import zipfile
import zlib
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fl_lightning import memory
from fl_lightning.data.own import OwnData
from fl_lightning.data.samples import Corpus
from fl_lightning.errors import UserError

Array = NDArray[Any]


class NPZ(OwnData):
    """`--data.root` is an `.npz` file with `x` and `y`, or with `x_train`, `y_train`, `x_test` and
    `y_test`. An array `client` says whose each training sample is.

    `x` is a table `[n, features]`, grey images `[n, height, width]`, or images with their channels
    first or last. Images of whole numbers from 0 to 255 are taken as pixels.
    """

    def read(self, root: Path) -> Corpus:
        arrays = _arrays(root)
        ends = ["", "_test"] if {"x_test", "y_test"} & arrays.keys() else [""]
        if missing := [k + end for end in ends for k in "xy" if k + end not in arrays]:
            raise UserError(f"{root} has no array {missing[0]}; it has {', '.join(arrays)}")
        for name in arrays.keys() & {"y", "y_test", "client"}:
            arrays[name] = _names(root, name, arrays[name])
            shape = arrays["x_test" if name == "y_test" else "x"].shape
            if arrays[name].shape != shape[:1]:
                raise UserError(f"{root}: {name} has {len(arrays[name])} rows, but x is {shape}")
        inputs = _inputs(root, [arrays["x" + end] for end in ends])
        labels = [label for end in ends for label in arrays["y" + end].tolist()]
        clients = arrays["client"].tolist() if "client" in arrays else None
        split = self.split(root, labels, len(labels) - len(arrays["y"]), clients)
        build = Corpus.of_images if inputs.dtype == np.uint8 else Corpus.of_numbers
        return replace(build(*split.of(inputs), split.classes), owners=split.owners)


def _arrays(file: Path) -> dict[str, Array]:
    if not file.is_file():
        raise UserError(f"--data.root {file} must be an .npz file")
    try:
        with zipfile.ZipFile(file) as archive:
            size = sum(member.file_size for member in archive.infolist())
        memory.require(3 * size, str(file), "use fewer samples")
        with np.load(file, allow_pickle=False) as stored:
            return {
                name.lower().removesuffix("_train"): np.asarray(stored[name]) for name in stored
            }
    except UserError:
        raise
    except (OSError, EOFError, ValueError, MemoryError, zlib.error, zipfile.BadZipFile) as error:
        objects = "allow_pickle" in str(error)
        why = "it holds Python objects; save text with .astype(str)" if objects else error
        raise UserError(f"cannot read {file} as .npz: {why}") from error


def _names(file: Path, name: str, values: Array) -> Array:
    """One name a row, from a vector, a column or one-hot rows."""
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    if values.ndim == 2 and np.isin(values, (0, 1)).all() and (values.sum(1) == 1).all():
        values = values.argmax(1)
    if values.ndim != 1 or (values != values).any():
        raise UserError(f"{file}: {name} must have one name or number a sample, and no NaN")
    return np.char.decode(values, errors="backslashreplace") if values.dtype.kind == "S" else values


def _inputs(file: Path, parts: list[Array]) -> Array:
    shapes = " and ".join(f"{part.dtype} {part.shape}" for part in parts)
    fit = (p.dtype.kind in "buif" and p.size and p.shape[1:] == parts[0].shape[1:] for p in parts)
    if not (all(fit) and 2 <= parts[0].ndim <= 4):
        raise UserError(f"{file}: x must be numbers, as rows or images of one size, not {shapes}")
    inputs = np.concatenate(parts)
    if not (finite := np.isfinite(inputs).reshape(len(inputs), -1).all(1)).all():
        raise UserError(f"{file}: sample {finite.argmin()} of x holds NaN or infinity")
    if inputs.ndim == 3:
        inputs = inputs[:, None]
    elif inputs.ndim == 4 and inputs.shape[3] <= 4 < inputs.shape[1]:
        inputs = inputs.transpose(0, 3, 1, 2)
    if inputs.ndim == 4 and inputs.min() >= 0 and 1 < inputs.max() <= 255:
        pixels = inputs.astype(np.uint8)
        if (pixels == inputs).all():
            return pixels
    return inputs.astype(np.result_type(inputs.dtype, np.float32), copy=False)
