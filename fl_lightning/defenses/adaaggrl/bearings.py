"""The added cues: where an update points, and how far."""

import math

import torch
from torch import Tensor

from fl_lightning import geometry
from fl_lightning.state import Stateful

ADDED_CUES = ("direction", "trend", "progress", "agreement", "peers", "focus", "length")


def focus(before: Tensor, after: Tensor) -> Tensor:
    """From logits `[samples, classes]` and `[n, samples, classes]`: the skewness, squashed into
    [−1, 1], of how far each update raises each class. Training on a few classes raises those few.
    """
    rises = (after.double() - before).mean(-2)
    rises = rises - rises.mean(-1, keepdim=True)
    skewness = rises.pow(3).mean(-1) / rises.square().mean(-1).clamp_min(1e-20).pow(1.5)
    return skewness.tanh().nan_to_num(-1).float()


class Bearings(Stateful):
    """Measures updates against the anchor u₀ and against what the model has learnt, θ + u₀ − θ₀.

    - direction: the cosine with u₀.
    - trend: the cosine with a running mean of u₀'s direction.
    - progress: the cosine with what has been learnt. Honest training goes on reinforcing it.
    - agreement: the same between the signs, which a few large coordinates cannot sway.
    - peers: the median cosine with the cohort's other plausible updates.
    - focus: whether a few classes are raised above the rest, or pushed below them.
    - length: log(‖u‖/‖u₀‖).
    """

    stateful = ("origin", "trend", "unit")

    def __init__(self) -> None:
        self.origin: Tensor | None = None
        self.trend, self.unit = torch.zeros(()), math.inf

    def advance(self, theta: Tensor, anchor: Tensor, lopsided: float = 0) -> None:
        """Begin a round. `lopsided` is the length of an honest update from one class alone."""
        theta = theta[: len(anchor)]
        self.origin = theta.clone() if self.origin is None else self.origin.to(theta.device)
        self.learnt = theta - self.origin + anchor
        self.trend = self.trend.to(anchor).lerp(geometry.unit(anchor), 0.1)
        self.references = anchor, self.trend, self.learnt
        self.unit = max(geometry.norms(anchor).item(), 1e-12)
        self._reach = math.log(max(3, 2 * lopsided / self.unit))

    def stand_in(self, updates: Tensor) -> Tensor:
        """An anchor for a server without data: the median, at a length that cannot leap."""
        length = min(geometry.norms(updates).median().item(), 2 * self.unit)
        return geometry.unit(geometry.median(updates)) * length

    def _cosines(self, updates: Tensor) -> Tensor:
        columns = [geometry.cosines(updates, reference) for reference in self.references]
        return torch.stack([*columns, geometry.cosines(updates.sign(), self.learnt.sign())], 1)

    def cues(self, updates: Tensor, products: Tensor, focus: Tensor) -> tuple[Tensor, Tensor]:
        """The cues `[n, 7]` and who is plausible, on the CPU, from updates and inner products."""
        cosines = self._cosines(updates)
        # What has been learnt includes whatever attackers got in, so to follow it more closely
        # than the anchor does is no merit: the excess is taken off.
        ceiling = self._cosines(self.references[0][None]).clamp_min(0) + 0.1
        cosines[:, 2:] = torch.minimum(cosines, 2 * ceiling - cosines)[:, 2:]
        length = (products.diagonal().sqrt() / self.unit).log().clamp(-20, 100)
        cues = torch.column_stack([cosines, torch.zeros_like(length), focus, length]).float().cpu()
        plausible = self._plausible(cues)
        others = plausible & ~torch.eye(len(cues), dtype=torch.bool)
        between = geometry.all_cosines(products).float().cpu().where(others, torch.nan)
        cues[:, ADDED_CUES.index("peers")] = between.nanquantile(0.5, dim=1)
        return cues, plausible

    def _plausible(self, cues: Tensor) -> Tensor:
        """Which updates point forward and have a usual length. No peer has a say in it."""
        direction, trend, progress, agreement, _, focus, length = cues.T
        learnt = (progress + agreement).clamp_max(0.1)
        forward = direction + trend + learnt + focus.nan_to_num(0) ** 3 / 4 > 0
        return forward & (length > -math.log(3)) & (length < self._reach)
