"""Text as rows of word numbers."""

import string
import sys
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, repeat

import numpy as np
import torch

from fl_lightning.core import memory
from fl_lightning.core.errors import UserError, check_range
from fl_lightning.data.samples import DataSplits, Samples

PAD = "<pad>"
UNKNOWN = "<unknown>"
_BREAKS = str.maketrans(
    dict.fromkeys(string.punctuation.replace("'", "") + "“”„«»–—", " ") | {"’": "'", "‘": "'"}
)

Labelled = tuple[Sequence[str], Sequence[int]]


@dataclass(frozen=True)
class Texts(Samples):
    """A whole split, which keeps its texts for a network that has a tokenizer of its own."""

    texts: Sequence[str] = ()


def check_text(words: int, length: int) -> None:
    check_range("data.dataset.words", words, 1)
    check_range("data.dataset.length", length, 5, 100_000)


def tokens(text: str, length: int) -> list[str]:
    """The first `length` words, in lower case."""
    plain = unicodedata.normalize("NFKC", text).lower().replace("<br />", " ")
    words = plain.translate(_BREAKS).split(None, length)[:length]
    return list(map(sys.intern, words))  # so that each is in memory once


def text_splits(
    train: Labelled, test: Labelled, classes: list[str], words: int, length: int
) -> DataSplits:
    """The vocabulary is padding, unknown, and the commonest words of the training split."""
    size = 9 * length * (len(train[0]) + len(test[0]))
    memory.require(size, "the texts", "lower --data.dataset.length")
    parts = [[tokens(text, length) for text in texts] for texts, _ in (train, test)]
    common = Counter(chain.from_iterable(parts[0])).most_common(words)
    if not common:
        raise UserError("the training texts are all blank")
    vocabulary = [PAD, UNKNOWN, *(word for word, _ in common)]
    encoded = [
        Texts(encode(split, vocabulary, length), torch.tensor(labels), texts=texts)
        for split, (texts, labels) in zip(parts, (train, test), strict=True)
    ]
    return DataSplits(encoded[0], encoded[1], classes, {"length": length, "vocabulary": vocabulary})


def encode(texts: list[list[str]], vocabulary: list[str], length: int) -> torch.Tensor:
    numbers = {word: number for number, word in enumerate(vocabulary)}
    rows = np.zeros((len(texts), length), dtype=np.int64)
    filled = np.arange(length) < np.array([len(text) for text in texts])[:, None]
    rows[filled] = np.fromiter(map(numbers.get, chain.from_iterable(texts), repeat(1)), np.int64)
    return torch.from_numpy(rows)
