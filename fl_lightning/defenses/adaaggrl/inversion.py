"""From the updates to samples, and from those to features."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from fl_lightning.core.geometry import sketch
from fl_lightning.core.layout import apply_update
from fl_lightning.defenses.adaaggrl.features import Features
from fl_lightning.execution.chunks import in_slices
from fl_lightning.inversion.inverter import Inverter

MOST_FEATURES = 1024  # of a sample, that a client's history keeps
_MOST_SAMPLES = 256  # of an update, that are compared; the cost grows with their square
_MOST_PIXELS = 80  # along a side of the pictures that are kept, to be looked at
_INPUTS_AT_ONCE = 2**18  # numbers, for the feature network


@dataclass(frozen=True)
class Inverted:
    """The inversion's cosines `[n]`, its samples' features `[n, samples, features]`, and the
    samples themselves if they are pictures."""

    similarity: Tensor
    features: Tensor
    images: Tensor | None = None


def invert(
    inverter: Inverter, features: Features, theta: Tensor, updates: Tensor, seeds: list[int]
) -> Inverted:
    def inverted(some: slice) -> dict[str, Tensor]:
        # An update points against the gradient.
        found = inverter(apply_update(theta, updates[some]), -updates[some], seeds[some])
        inputs = found.inputs[:, :_MOST_SAMPLES]
        parts = inputs.flatten(0, 1).split(max(1, _INPUTS_AT_ONCE // inputs[0, 0].numel()))
        vectors = torch.cat([sketch(features(part), MOST_FEATURES) for part in parts])
        result = {
            "similarity": found.similarity,
            "features": vectors.unflatten(0, inputs.shape[:2]),
        }
        if inverter.pixels:
            stride = math.ceil(max(inputs.shape[-2:]) / _MOST_PIXELS)
            result["images"] = inverter.pixels.restore(inputs[..., ::stride, ::stride])
        return result

    return Inverted(**in_slices(inverted, updates, max(len(theta), inverter.match.start.numel())))
