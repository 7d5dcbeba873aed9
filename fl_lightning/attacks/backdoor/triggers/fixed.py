"""Triggers that stay as they are."""

from abc import abstractmethod

import torch
from torch import Tensor

from fl_lightning.attacks.backdoor.parts import Goal, Trigger
from fl_lightning.core.errors import UserError, check_range
from fl_lightning.core.seeding import generator
from fl_lightning.data.text import tokens


class Overlay(Trigger):
    """x′ = (1 − M) · x + M · t, for a mask M and a pattern t."""

    def setup(self, goal: Goal) -> None:
        super().setup(goal)
        self.low, self.high = goal.bounds(self)
        self.pattern = self.high
        self.mask = self.make_mask(goal.blank)

    @abstractmethod
    def make_mask(self, blank: Tensor) -> Tensor: ...

    def mark(self, inputs: Tensor) -> Tensor:
        return inputs.lerp(self.pattern.to(inputs).expand_as(inputs), self.mask)

    def square(self, blank: Tensor, places: slice) -> Tensor:
        """A mask over these rows and columns of a picture, or these columns of a table."""
        rows = blank[:, places] if blank.dim() == 3 else blank
        rows[..., places] = 1
        return blank


class Patch(Overlay):
    """A white square in the bottom right corner (Gu et al. 2017). In a table, the last columns lie
    three standard deviations above their means."""

    def make_mask(self, blank: Tensor) -> Tensor:
        return self.square(blank, slice(-self.goal.patch, None))


class Blend(Overlay):
    """A faint picture of noise over the whole input (Chen et al. 2017).

    Args:
        opacity: Of the noise.
    """

    def __init__(self, opacity: float = 0.2) -> None:
        check_range("attack.trigger.opacity", opacity, 0, 1)
        self.opacity = opacity

    def setup(self, goal: Goal) -> None:
        super().setup(goal)
        noise = torch.rand(self.low.shape, generator=generator(goal.context.seed, "blend"))
        self.pattern = self.low.lerp(self.high, noise.to(self.low))

    def make_mask(self, blank: Tensor) -> Tensor:
        return blank + self.opacity


class DBA(Overlay):
    """Four white bars. Each attacker trains with one, and the test shows all (Xie et al. 2020)."""

    def make_mask(self, blank: Tensor) -> Tensor:
        if blank.dim() != 3 or min(blank.shape[1:]) < 10:
            raise UserError("trigger DBA needs images of at least 10 × 10")
        length, gap = (6, 3) if min(blank.shape[1:]) >= 32 else (4, 2)
        self.bars = blank.expand(4, *blank.shape).clone()
        corners = ((row, column) for row in (0, gap + 1) for column in (0, length + gap))
        for bar, (row, column) in zip(self.bars, corners, strict=True):
            bar[:, row, column : column + length] = 1
        return self.bars.sum(0)

    def mark_for_training(self, inputs: Tensor, attacker: int) -> Tensor:
        bar = self.bars[self.goal.context.attackers.index(attacker) % len(self.bars)]
        return inputs.lerp(self.pattern.expand_as(inputs), bar)


class Words(Trigger):
    """A phrase at the start of a text.

    Args:
        phrase: Words of the vocabulary; by default its three rarest.
    """

    def __init__(self, phrase: str | None = None) -> None:
        self.phrase = phrase

    def setup(self, goal: Goal) -> None:
        super().setup(goal)
        vocabulary = list(goal.context.vocabulary)
        if not vocabulary:
            raise UserError("trigger Words needs text")
        rarest = [word for word in vocabulary if word.isascii() and word.isalpha()][-3:]
        words = tokens(self.phrase, len(goal.blank)) if self.phrase else rarest or vocabulary[-3:]
        first = goal.context.executor.example[0][:, 0]
        self.place = int(len(first) > 1 and (first == first[0]).all())  # after a token like [CLS]
        if not words or not set(words) <= set(vocabulary):
            raise UserError(f"attack.trigger.phrase {self.phrase!r} is not all in the vocabulary")
        self.tokens = goal.blank.new_tensor([vocabulary.index(word) for word in words])

    def mark(self, inputs: Tensor) -> Tensor:
        head, rest = inputs.tensor_split([self.place], 1)
        return torch.cat([head, self.tokens.expand(len(inputs), -1), rest], 1)[:, : inputs.shape[1]]
