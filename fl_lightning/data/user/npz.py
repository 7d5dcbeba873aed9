"""A user's NumPy arrays."""

import zipfile
import zlib
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray

from fl_lightning.core import memory
from fl_lightning.core.errors import UserError
from fl_lightning.data.samples import DataSplits, Samples
from fl_lightning.data.user.names import listing
from fl_lightning.data.user.own import OwnData

Array = NDArray[Any]
Channels = Literal["rows", "columns", "none"]

_AXES = {"rows": 2, "columns": 3, "none": 1}  # of `[n, 1, rows, columns]`
_UNLIKE = 3  # how many times a shared scale may exceed a channel's own


class NPZ(OwnData):
    """`--data.root` is an `.npz` file with `x` and `y`, or with `x_train`, `y_train`, `x_test` and
    `y_test`. An array `client` says whose each training sample is.

    `x` is a table `[n, features]`, grey images `[n, height, width]`, or images with their channels
    first or last. Images of whole numbers from 0 to 255 are taken as pixels.

    Args:
        channels: For signals `[n, rows, columns]`, which of the two get a scale each. By default
            those whose units differ, and none of a square image.
    """

    def __init__(self, channels: Channels | None = None, **splitting: Any) -> None:
        super().__init__(**splitting)
        self.channels = channels

    def read(self, root: Path) -> DataSplits:
        arrays = _arrays(root)
        ends = ["", "_test"] if {"x_test", "y_test"} & arrays.keys() else [""]
        inputs = _inputs(root, _checked(root, arrays, ends))
        named = ["client" + end for end in ends if "client" in arrays and "client" + end in arrays]
        labels = [arrays["y" + end].tolist() for end in ends]
        split = self.split(root, labels, [arrays[name].tolist() for name in named])
        notes = [f"Inputs: {' × '.join(map(str, inputs.shape[1:]))} numbers.", *split.notes]
        if unused := sorted(arrays.keys() - {"x", "y", "x_test", "y_test", *named}):
            notes.append(f"Not used: the arrays {listing(unused)}.")
        if inputs.dtype == np.uint8 and self.channels in (None, "none"):
            splits = DataSplits.of_images(*split.of(inputs), split.classes)
        else:
            channels: Channels = "none"
            if arrays["x"].ndim == 3:
                channels = self.channels or _unlike_axis(inputs[split.train.numpy()])
            if channels != "none":
                notes.append(f"The {channels} have a scale each; see --data.dataset.channels.")
            inputs = inputs.astype(np.result_type(inputs.dtype, np.float32), copy=False)
            splits = DataSplits.of_numbers(*split.of(inputs), split.classes, _AXES[channels])
        return split.completed(splits, notes)

    def read_like(self, path: Path, splits: DataSplits) -> Samples:
        arrays = _arrays(path)
        raw = torch.from_numpy(_inputs(path, _checked(path, arrays, [""])))
        return splits.like_train(raw, self.labels_like(path, arrays["y"].tolist(), splits))


def _checked(file: Path, arrays: dict[str, Array], ends: list[str]) -> list[Array]:
    """Each split's `x`. Its `y` and `client` become one name a sample."""
    if missing := [k + end for end in ends for k in "xy" if k + end not in arrays]:
        raise UserError(f"{file} has no array {missing[0]}; it has {', '.join(arrays)}")
    for end in ends:
        shape = arrays["x" + end].shape
        for name in arrays.keys() & {"y" + end, "client" + end}:
            arrays[name] = _names(file, name, arrays[name])
            if arrays[name].shape != shape[:1]:
                raise UserError(f"{file}: {name} has {len(arrays[name])} rows, but x is {shape}")
    return [arrays["x" + end] for end in ends]


def _unlike_axis(signals: Array) -> Channels:
    """The axis along which one scale would drown some channels, if there is one."""
    if signals.shape[2] == signals.shape[3]:
        return "none"
    choices: dict[Channels, Array] = {
        "rows": signals.std((0, 1, 3)),
        "columns": signals.std((0, 1, 2)),
    }
    spreads = {axis: stds[stds > 0] for axis, stds in choices.items() if stds.any()}
    shared = signals.std()
    unlike = [axis for axis, stds in spreads.items() if shared > _UNLIKE * stds.min()]
    return min(unlike, key=lambda axis: np.log(spreads[axis]).mean(), default="none")


def _arrays(file: Path) -> dict[str, Array]:
    if not file.is_file():
        raise UserError(f"{file} must be an .npz file")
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
