"""Cues on a scale set by the clients that have earned trust, and each client's record on it."""

from dataclasses import dataclass

import torch
from torch import Tensor

from fl_lightning.defenses.adaaggrl.bearings import ADDED_CUES
from fl_lightning.defenses.adaaggrl.cues import INVERSION_CUES
from fl_lightning.state import Stateful

CUES = (*INVERSION_CUES, *ADDED_CUES, "originality")
_LENGTH = CUES.index("length")
WORST = 20  # spreads; this many on one cue exclude, whatever the action

# The least spread of each cue, and its spread before any has been seen.
_FLOOR = torch.tensor([0.02] * 4 + [0.02, 0.02, 0.01, 0.01, 0.05, 0.3, 0.05, 0.45])
_PRIOR = torch.tensor([0.1] * 9 + [0.2, 0.25, 0])
# A cosine's least spread is also this share of its centre: half as far forward is still forward.
_SLACK = torch.tensor([0] * 4 + [0.15] * 5 + [0] * 3)
_RESIDUALS = 64  # that the spread is taken from
_MEMORY = 10  # visits
_CREDIT = 0.6  # the share of plausible updates that earns trust
_QUORUM = 3  # trusted clients in a round
_PERSONAL = 0.3  # the share of a cue's variance that goes with the client, not the visit


@dataclass(frozen=True)
class Standing:
    """How a cohort stands, in spreads from the trusted centre; below 0 is worse.

    Attributes:
        now: `[n, cues]`, this round.
        usual: `[n, cues]`, over each client's visits.
        originality: `[n]`, 1 for an update unlike the others, and 1/k for each of k alike.
        trusted: `[n]`, who set the scale.
        barred: `[n]`, who is excluded whatever the action.
        visits: `[n]`, this one included.
        longest: The log length, relative to the anchor's, that updates are clipped to.
    """

    now: Tensor
    usual: Tensor
    originality: Tensor
    trusted: Tensor
    barred: Tensor
    visits: Tensor
    longest: float


def _weighted_median(values: Tensor, weights: Tensor) -> Tensor:
    """Of each column, passing over NaN; the mean of the two values between which it may lie."""
    ordered, order = values.sort(0)
    below = (weights[:, None] * ~values.isnan()).gather(0, order).cumsum(0)
    sides = [(below < share * below[-1]).sum(0) for share in (0.4999, 0.5001)]
    return ordered.gather(0, torch.stack(sides)).mean(0)


class Trust(Stateful):
    """Nothing here depends on the agent's action, so a bad action leaves no trace."""

    stateful = ("records", "centre", "residuals", "voices")

    def __init__(self) -> None:
        # For each client seen: counts, then running means, of each cue's z and of plausibility.
        self.records: dict[int, Tensor] = {}
        self.centre = torch.full((len(CUES),), torch.nan)
        self.residuals, self.voices = torch.full((1, len(CUES)), torch.nan), torch.zeros(1)

    def _records(self, clients: list[int]) -> Tensor:
        blank = torch.zeros(2, len(CUES) + 1)
        return torch.stack([self.records.get(client, blank) for client in clients], dim=1)

    def reputable(self, clients: list[int]) -> Tensor:
        """Who is new, or has mostly been plausible."""
        counts, means = self._records(clients)[..., -1]
        return (counts == 0) | (means >= _CREDIT)

    def judge(
        self, cues: Tensor, plausible: Tensor, cosines: Tensor, clients: list[int]
    ) -> Standing:
        """Take in a round's cues but the last, NaN where unknown, who is plausible, and the
        cosines between the updates."""
        originality = self._originality(cues, cosines.float())
        cues = torch.column_stack([cues, originality.log()])
        counts, means = self._records(clients)
        known = torch.cat([~cues.isnan(), torch.ones_like(plausible)[:, None]], 1)
        counts += known
        rates = known / counts.clamp(1, _MEMORY)
        means[:, -1].lerp_(plausible.float(), rates[:, -1])
        trusted = (means[:, -1] >= _CREDIT) & (plausible | self._ordinary(cues))
        doubt = means[:, :-1].clamp_max(0).square().sum(1) * (counts[:, -1] - 1).clamp_max(3) / 3
        voices = originality / (1 + (doubt / 3**2) ** 2)
        self._rescale(cues[trusted], voices[trusted])
        now = self._standardise(cues)
        means[:, :-1].lerp_(now.clamp(-6, 2), rates[:, :-1])
        self.records |= {k: torch.stack([counts[i], means[i]]) for i, k in enumerate(clients)}
        # A mean over more visits varies less among honest clients, so it counts for more.
        variance = _PERSONAL + (1 - _PERSONAL) / counts[:, :-1].clamp(1, _MEMORY)
        # So few cannot vouch for the scale, so being implausible as a rule is enough.
        barred = ~plausible & (means[:, -1] < 0.5) & (trusted.sum() < _QUORUM)
        longest = self.centre[_LENGTH].nan_to_num(0) + 2.5 * self.spread[_LENGTH]
        usual = means[:, :-1] / variance.sqrt()
        return Standing(now, usual, originality, trusted, barred, counts[:, -1], longest.item())

    def _originality(self, cues: Tensor, cosines: Tensor) -> Tensor:
        """Two updates may be as alike as both are to the anchor, or as trusted ones usually are."""
        direction = cues[:, CUES.index("direction")]
        usual = self.centre[CUES.index("peers")].nan_to_num(0)
        allowed = torch.minimum(direction, direction[:, None]).maximum(usual).clamp(0, 0.98)
        excess = (cosines - allowed) / (1 - allowed)
        return 1 / (4 * excess - 2).clamp(0, 1).fill_diagonal_(1).sum(1)

    def _ordinary(self, cues: Tensor) -> Tensor:
        """An honest update that just misses being plausible still belongs in the spread."""
        return self._standardise(cues).amin(1) > -3

    @property
    def spread(self) -> Tensor:
        known = ~self.residuals.isnan()
        measured = 1.48 * _weighted_median(self.residuals.abs(), self.voices).nan_to_num(0)
        prior = 4 / (4 + self.voices @ known.float()) * (1 - known.sum(0) / _RESIDUALS)
        floor = _FLOOR.maximum(_SLACK * self.centre.nan_to_num(0))
        return measured.lerp(_PRIOR, prior).hypot(floor)

    def _rescale(self, trusted: Tensor, voices: Tensor) -> None:
        """Move the centre towards the trusted clients' median, the further the more there are."""
        if len(trusted):
            count, median = voices @ (~trusted.isnan()).float(), _weighted_median(trusted, voices)
            moved = self.centre.lerp(median.nan_to_num(0), count / (count + 1.5))
            self.centre = torch.where(self.centre.isnan(), median, moved)
            # The centre has moved towards these very values, which shrinks their residuals.
            residuals = (trusted - self.centre) * (1 + 1 / count.clamp_min(1))
            self.residuals = torch.cat([self.residuals, residuals])[-_RESIDUALS:]
            self.voices = torch.cat([self.voices, voices])[-_RESIDUALS:]

    def _standardise(self, cues: Tensor) -> Tensor:
        z = (cues - self.centre.nan_to_num(0)) / self.spread
        # Too short does less harm than too long.
        z[:, _LENGTH] = torch.minimum(-z[:, _LENGTH], z[:, _LENGTH] * 0.7)
        return z.nan_to_num(0).clamp(-WORST, 3)
