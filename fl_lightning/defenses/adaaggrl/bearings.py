"""The added cues: where an update points, and how far."""

import math

import torch
from torch import Tensor

from fl_lightning.core import geometry
from fl_lightning.core.state import Stateful
from fl_lightning.defenses.adaaggrl.effects import EFFECTS
from fl_lightning.defenses.adaaggrl.vetting import PLAUSIBLE, vet

ADDED_CUES = ("direction", "trend", "progress", "agreement", "peers", "focus", "length")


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
        self.trend = torch.zeros(())
        self.unit = math.inf

    def advance(self, theta: Tensor, anchor: Tensor, index: int, lopsided: float = 0) -> None:
        """Begin round `index`. `lopsided` is the length of an honest update from one class."""
        theta = theta[: len(anchor)]
        self.origin = theta.clone() if self.origin is None else self.origin.to(theta.device)
        self.learnt = theta - self.origin + anchor
        self.trend = self.trend.to(anchor).lerp(geometry.unit(anchor), 0.1)
        self.references = anchor, self.trend, self.learnt
        self.unit = max(geometry.norms(anchor).item(), 1e-12)
        self._lopsided = lopsided / self.unit
        self._index = index

    def stand_in(self, updates: Tensor) -> Tensor:
        """An anchor for a server without data: the median, at a length that cannot leap."""
        length = min(geometry.norms(updates).median().item(), 2 * self.unit)
        return geometry.unit(geometry.median(updates)) * length

    def _cosines(self, updates: Tensor) -> Tensor:
        columns = [geometry.cosines(updates, reference) for reference in self.references]
        return torch.stack([*columns, geometry.cosines(updates.sign(), self.learnt.sign())], 1)

    def cues(self, updates: Tensor, products: Tensor, effects: Tensor) -> tuple[Tensor, Tensor]:
        """The cues `[n, 7]` and the plausibility `[n]`, on the CPU."""
        cosines = self._cosines(updates)
        # What has been learnt includes whatever attackers got in, so to follow it more closely
        # than the anchor does is no merit: the excess is taken off.
        ceiling = self._cosines(self.references[0][None]).clamp_min(0) + 0.1
        cosines[:, 2:] = torch.minimum(cosines, 2 * ceiling - cosines)[:, 2:]
        length = (products.diagonal().sqrt() / self.unit).log().clamp(-20, 100)
        columns = [cosines, torch.zeros_like(length), effects[:, EFFECTS.index("focus")], length]
        cues = torch.column_stack(columns).float().cpu()
        plausibility = vet(cues, effects.cpu(), self._lopsided, self._index)
        others = (plausibility > PLAUSIBLE) & ~torch.eye(len(cues), dtype=torch.bool)
        between = geometry.all_cosines(products).float().cpu().where(others, torch.nan)
        cues[:, ADDED_CUES.index("peers")] = between.nanquantile(0.5, dim=1)
        return cues, plausibility
