"""Federations that are hard on a defence even when nobody attacks."""

from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from fl_lightning.core.errors import check_range
from fl_lightning.core.seeding import generator
from fl_lightning.data.dataset import Dataset
from fl_lightning.data.mnist import FashionMNIST
from fl_lightning.data.samples import Batch, DataSplits

_COLUMNS = 20
_SIGNAL = 2.5  # the standard deviation of a row's log-odds
_TEST_ROWS = 20_000


class Sites(Dataset):
    """A generated table with two classes. One logistic rule gives the labels at every site.

    Args:
        sizes: Each site's rows.
        bias: Added to the log-odds; −4.5 makes about one row in twelve positive.
        shift: How far the sites' means lie apart, in standard deviations of a column.
    """

    public = True

    def __init__(
        self, sizes: tuple[int, ...] = (1000,) * 8, bias: float = 0.0, shift: float = 0.0
    ) -> None:
        check_range("data.dataset.sizes", min(sizes, default=0), 1)
        self.sizes = sizes
        self.bias = bias
        self.shift = shift

    def read(self, root: Path) -> DataSplits:
        draw = generator("sites")
        rule = _SIGNAL * torch.randn(_COLUMNS, generator=draw) / _COLUMNS**0.5
        means = self.shift * torch.randn(len(self.sizes), _COLUMNS, generator=draw)

        def rows(sites: Tensor) -> Batch:
            inputs = means[sites] + torch.randn(len(sites), _COLUMNS, generator=draw)
            return inputs, (inputs @ rule + self.bias).sigmoid().bernoulli(generator=draw)

        owners = torch.repeat_interleave(torch.tensor(self.sizes))
        tested = owners[torch.randint(len(owners), (_TEST_ROWS,), generator=draw)]
        splits = DataSplits.of_numbers(rows(owners), rows(tested), ["negative", "positive"])
        return replace(splits, owners=owners)


class Imbalanced(FashionMNIST):
    """Fashion-MNIST with rare classes.

    Args:
        positive: A class that is to be told from all the others.
        rarest: The share of the last class that is kept for training. The first is kept whole, and
            the shares fall geometrically between them.
    """

    def __init__(self, positive: int | None = None, rarest: float = 1.0) -> None:
        check_range("data.dataset.positive", positive or 0, 0, len(self.classes) - 1)
        check_range("data.dataset.rarest", rarest, 0, 1)
        self.positive = positive
        self.rarest = rarest

    def read(self, root: Path) -> DataSplits:
        splits = super().read(root)
        chances = self.rarest ** (splits.train.labels / (len(self.classes) - 1))
        kept = chances.bernoulli(generator=generator("tail")).nonzero().flatten()
        splits = replace(splits, train=splits.train[kept])
        if self.positive is None:
            return splits
        train, test = (
            replace(split, labels=(split.labels == self.positive).long())
            for split in (splits.train, splits.test)
        )
        return replace(
            splits, train=train, test=test, classes=["other", self.classes[self.positive]]
        )
