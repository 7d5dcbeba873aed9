"""Labelled samples held as tensors."""

import hashlib
from dataclasses import dataclass, field, replace
from typing import Any, Self

import torch
from torch import Tensor

from fl_lightning.core.errors import UserError

Batch = tuple[Tensor, Tensor]


@dataclass(frozen=True)
class Pixels:
    """Standardises each channel of an image; `mean` and `std` are `[channels, 1, 1]`, of 0 to 1."""

    mean: Tensor
    std: Tensor

    @classmethod
    def of(cls, images: Tensor) -> Self:
        """The statistics of uint8 images `[n, channels, height, width]`."""
        levels = torch.arange(256, dtype=torch.float64) / 255
        counts = torch.stack([c.flatten().bincount(minlength=256) for c in images.unbind(1)])
        share = counts.double() / counts.sum(1, keepdim=True)
        mean = share @ levels
        std = (share * (levels - mean[:, None]) ** 2).sum(1).sqrt().clamp_min(1e-3)
        return cls(mean.float().view(-1, 1, 1), std.float().view(-1, 1, 1))

    @property
    def black(self) -> Tensor:
        return -self.mean / self.std

    @property
    def white(self) -> Tensor:
        return (1 - self.mean) / self.std

    def standardise(self, images: Tensor) -> Tensor:
        return images.float().mul_(1 / (255 * self.std)).add_(self.black)

    def restore(self, inputs: Tensor) -> Tensor:
        """Network inputs as pictures with values from 0 to 1."""
        return (inputs * self.std + self.mean).clamp(0, 1)


@dataclass(frozen=True)
class Samples:
    """Inputs and labels. Images stay uint8, a quarter of the memory, until taken."""

    inputs: Tensor
    labels: Tensor
    pixels: Pixels | None = None

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: Tensor | slice) -> Self:
        if isinstance(index, slice):
            return replace(self, inputs=self.inputs[index], labels=self.labels[index])
        index = index.to(self.labels.device, non_blocking=True)
        return replace(self, inputs=self.inputs.index_select(0, index), labels=self.labels[index])

    def to(self, device: torch.device) -> Self:
        pixels = self.pixels and Pixels(self.pixels.mean.to(device), self.pixels.std.to(device))
        return type(self)(self.inputs.to(device), self.labels.to(device), pixels)

    def batch(self) -> Batch:
        """All the samples, as the network takes them."""
        if self.pixels and self.inputs.dtype == torch.uint8:
            return self.pixels.standardise(self.inputs), self.labels
        return self.inputs, self.labels

    def noise(self, count: int, generator: torch.Generator, like: Tensor) -> Tensor:
        """Random inputs in the form of the batch `like`: any pixels, numbers or words."""
        shape = count, *like.shape[1:]
        if not like.is_floating_point():
            return torch.randint(int(like.max()) + 1, shape, generator=generator).to(like)
        if self.pixels:
            return self.pixels.standardise(255 * torch.rand(shape, generator=generator).to(like))
        return torch.randn(shape, generator=generator).to(like)

    def batches(self, order: Tensor, size: int) -> list[Batch]:
        inputs, labels = self[order].batch()
        return list(zip(inputs.split(size), labels.split(size), strict=True))

    def draw(self, steps: int, size: int, generator: torch.Generator) -> list[Batch]:
        """`steps` equal batches, reshuffling whenever too few samples are left for one."""
        size = min(size, len(self))
        usable = len(self) // size * size
        passes = -(-steps * size // usable)
        orders = [torch.randperm(len(self), generator=generator)[:usable] for _ in range(passes)]
        return self.batches(torch.cat(orders)[: steps * size], size)


@dataclass(frozen=True)
class DataSplits:
    """A data set as read.

    Attributes:
        classes: Their names; none for regression.
        preprocessing: As plain data, how a raw sample becomes the network's input.
        owners: Each training sample's client, counted from 0, if the data names them.
        notes: For the user: what was read, and what was left out.
        client_names: Of the `owners`.
        test_sites: For each site that the test data names, its samples' indices.
    """

    train: Samples
    test: Samples
    classes: list[str]
    preprocessing: dict[str, Any] = field(default_factory=dict)
    owners: Tensor | None = None
    notes: list[str] = field(default_factory=list)
    client_names: list[str] = field(default_factory=list)
    test_sites: dict[str, Tensor] = field(default_factory=dict)

    @classmethod
    def of_images(cls, train: Batch, test: Batch, classes: list[str]) -> Self:
        """From uint8 images `[n, channels, height, width]`, standardised by the training split."""
        pixels = Pixels.of(train[0])
        parts = [
            Samples(x.contiguous(), y.long() if classes else y, pixels) for x, y in (train, test)
        ]
        return cls(parts[0], parts[1], classes, _scaling(255, pixels.mean, pixels.std))

    @classmethod
    def of_numbers(cls, train: Batch, test: Batch, classes: list[str], axis: int = 1) -> Self:
        """From floats, with a scale from the training split for each place along `axis`.

        NaN stands for the mean.
        """
        others = [other for other in range(train[0].dim()) if other != axis]
        mean = train[0].nanmean(others, keepdim=True).nan_to_num(0)
        std = (train[0] - mean).square_().nanmean(others, keepdim=True).sqrt()
        std = std.where(std > 8 * torch.finfo(std.dtype).eps * mean.abs(), 1)  # or it is constant
        parts = [
            Samples(_standardised(x, mean, std), y.long() if classes else y)
            for x, y in (train, test)
        ]
        return cls(parts[0], parts[1], classes, _scaling(1, mean, std) | {"axis": axis - 1})

    @property
    def vocabulary(self) -> list[str]:
        return self.preprocessing.get("vocabulary", [])

    def like_train(self, raw: Tensor, labels: Tensor) -> Samples:
        """More samples, with the training split's scale."""
        train = self.train
        if raw.shape[1:] != train.inputs.shape[1:] or (train.pixels and raw.dtype != torch.uint8):
            raise UserError(
                f"data.server_data has inputs of {raw.dtype} {tuple(raw.shape[1:])}, but the "
                f"clients' are {train.inputs.dtype} {tuple(train.inputs.shape[1:])}"
            )
        if "axis" not in self.preprocessing:
            return Samples(raw.to(train.inputs.dtype).contiguous(), labels, train.pixels)
        shape = [-1 if axis == self.preprocessing["axis"] else 1 for axis in range(raw.dim() - 1)]
        mean, std = (
            torch.tensor(self.preprocessing[k], dtype=torch.float64).view(shape)
            for k in ("mean", "std")
        )
        return Samples(_standardised(raw, mean, std), labels)

    def checksum(self, *more: Samples) -> str:
        digest = hashlib.sha256()
        tensors = [
            t for split in (self.train, self.test, *more) for t in (split.inputs, split.labels)
        ]
        for tensor in tensors if self.owners is None else [*tensors, self.owners]:
            digest.update(tensor.contiguous().numpy().data)
        return digest.hexdigest()


def strata(labels: Tensor) -> Tensor:
    """What samples are grouped by when they are dealt out: the class, or a target's decile."""
    if not labels.is_floating_point():
        return labels
    return labels.argsort(stable=True).argsort() * min(10, max(1, len(labels) // 10)) // len(labels)


def _standardised(raw: Tensor, mean: Tensor, std: Tensor) -> Tensor:
    return (raw - mean).div_(std).nan_to_num_(0).float().contiguous()


def _scaling(divisor: int, mean: Tensor, std: Tensor) -> dict[str, Any]:
    return {"divisor": divisor, "mean": mean.flatten().tolist(), "std": std.flatten().tolist()}
