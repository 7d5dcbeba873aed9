"""From the updates to samples, and from those to features."""

from dataclasses import dataclass
from typing import Self

from torch import Tensor

from fl_lightning.core.layout import apply_update
from fl_lightning.defenses.adaaggrl.features import Features
from fl_lightning.inversion.inverter import Inverter


@dataclass(frozen=True)
class Inverted:
    """The inversion's cosines `[n]`, its samples' features `[n, samples, features]`, and the
    samples themselves if they are pictures."""

    similarity: Tensor
    features: Tensor
    images: Tensor | None = None

    def __getitem__(self, rows: list[int]) -> Self:
        return type(self)(self.similarity[rows], self.features[rows])


def invert(
    inverter: Inverter, features: Features, theta: Tensor, updates: Tensor, seeds: list[int]
) -> Inverted:
    # An update points against the gradient.
    found = inverter(apply_update(theta, updates), -updates, seeds)
    vectors = features(found.inputs.flatten(0, 1)).unflatten(0, (len(updates), -1))
    images = inverter.pixels.restore(found.inputs) if inverter.pixels else None
    return Inverted(found.similarity, vectors, images)
