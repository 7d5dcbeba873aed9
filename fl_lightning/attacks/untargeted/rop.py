"""Relocated orthogonal perturbation: Özfatura et al., IEEE TIFS 2024."""

import math

from torch import Tensor

from fl_lightning.attacks.base import Knowledge
from fl_lightning.attacks.watching import Watching
from fl_lightning.core import geometry
from fl_lightning.core.errors import check_positive, check_range

_OF_THE_MEAN = 0.1  # the honest mean's share of the reference


class ROP(Watching):
    """A step sideways from the last aggregate, which centred clipping lets through.

    Args:
        radius: The step's length; by default the honest updates' median distance from there.
        angle: Between the step and the way that training goes, in degrees.
    """

    def __init__(self, radius: float | None = None, angle: float = 270.0) -> None:
        check_positive("attack.radius", radius)
        check_range("attack.angle", angle, -360, 360)
        self.radius = radius
        self.angle = math.radians(angle)

    def craft(self, known: Knowledge) -> Tensor:
        reference = geometry.unit(self.change.lerp(known.benign.mean(0), _OF_THE_MEAN))
        sideways = geometry.unit(1 - reference.sum() * reference)
        radius = self.radius or geometry.norms(known.benign - self.change).median().item()
        step = math.sin(self.angle) * sideways + math.cos(self.angle) * reference
        return self.change + radius * step
