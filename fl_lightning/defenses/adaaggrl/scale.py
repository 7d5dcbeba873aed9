"""The centre and spread of each cue among trusted clients."""

import torch
from torch import Tensor

from fl_lightning.core.state import Stateful
from fl_lightning.defenses.adaaggrl.bearings import ADDED_CUES
from fl_lightning.defenses.adaaggrl.cues import INVERSION_CUES

CUES = (*INVERSION_CUES, *ADDED_CUES, "originality")
WORST = 20  # spreads; this many on one cue exclude, whatever the action

# For each cue: its least spread, its least spread as a share of its centre (half as far forward is
# still forward), and its spread before any has been seen.
_SPREADS = dict.fromkeys(INVERSION_CUES, (0.02, 0.0, 0.1)) | {
    "direction": (0.02, 0.15, 0.1),
    "trend": (0.02, 0.15, 0.1),
    "progress": (0.01, 0.15, 0.1),
    "agreement": (0.01, 0.15, 0.1),
    "peers": (0.05, 0.15, 0.1),
    "focus": (0.3, 0.0, 0.2),
    "length": (0.05, 0.0, 0.25),
    "originality": (0.45, 0.0, 0.0),
}
_FLOOR, _SLACK, _PRIOR = torch.tensor([_SPREADS[name] for name in CUES]).T
_LENGTH = CUES.index("length")
_RESIDUALS = 64  # that the spread is taken from


def _weighted_median(values: Tensor, weights: Tensor) -> Tensor:
    """Of each column, passing over NaN; the mean of the two values between which it may lie."""
    ordered, order = values.sort(0)
    below = (weights[:, None] * ~values.isnan()).gather(0, order).cumsum(0)
    sides = [(below < share * below[-1]).sum(0) for share in (0.4999, 0.5001)]
    return ordered.gather(0, torch.stack(sides)).mean(0)


class Scale(Stateful):
    stateful = ("centre", "residuals", "voices")

    def __init__(self) -> None:
        self.centre = torch.full((len(CUES),), torch.nan)
        self.residuals = torch.full((1, len(CUES)), torch.nan)
        self.voices = torch.zeros(1)

    @property
    def spread(self) -> Tensor:
        known = ~self.residuals.isnan()
        measured = 1.48 * _weighted_median(self.residuals.abs(), self.voices).nan_to_num(0)
        prior = 4 / (4 + self.voices @ known.float()) * (1 - known.sum(0) / _RESIDUALS)
        floor = _FLOOR.maximum(_SLACK * self.centre.nan_to_num(0))
        return measured.lerp(_PRIOR, prior).hypot(floor)

    @property
    def longest(self) -> float:
        """The log length, relative to the anchor's, that updates are clipped to."""
        return (self.centre[_LENGTH].nan_to_num(0) + 2.5 * self.spread[_LENGTH]).item()

    def follow(self, cues: Tensor, voices: Tensor) -> None:
        """Move the centre towards these clients' median, the further the more voices they have."""
        if len(cues):
            count = voices @ (~cues.isnan()).float()
            median = _weighted_median(cues, voices)
            moved = self.centre.lerp(median.nan_to_num(0), count / (count + 1.5))
            self.centre = torch.where(self.centre.isnan(), median, moved)
            # The centre has moved towards these very values, which shrinks their residuals.
            residuals = (cues - self.centre) * (1 + 1 / count.clamp_min(1))
            self.residuals = torch.cat([self.residuals, residuals])[-_RESIDUALS:]
            self.voices = torch.cat([self.voices, voices])[-_RESIDUALS:]

    def standardise(self, cues: Tensor) -> Tensor:
        """In spreads from the centre; below 0 is worse, and what is unknown is 0."""
        z = (cues - self.centre.nan_to_num(0)) / self.spread
        # Too short does less harm than too long.
        z[:, _LENGTH] = torch.minimum(-z[:, _LENGTH], z[:, _LENGTH] * 0.7)
        return z.nan_to_num(0).clamp(-WORST, 3)
