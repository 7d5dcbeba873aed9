"""Cues on a scale set by the clients that have earned trust, and each client's record on it."""

from dataclasses import dataclass

import torch
from torch import Tensor

from fl_lightning.defenses.adaaggrl.bearings import ADDED_CUES
from fl_lightning.defenses.adaaggrl.cues import INVERSION_CUES
from fl_lightning.state import Stateful

CUES = (*INVERSION_CUES, *ADDED_CUES)
WORST = 20  # spreads; this many on one cue exclude, whatever the action

# The least spread of each cue, and its spread before any has been seen.
_FLOOR = torch.tensor([0.02] * 4 + [0.02, 0.02, 0.01, 0.01, 0.05, 0.05])
_PRIOR = torch.tensor([0.1] * 9 + [0.25])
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
        trusted: `[n]`, who set the scale.
        barred: `[n]`, who is excluded whatever the action.
        visits: `[n]`, this one included.
        longest: The log length, relative to the anchor's, that updates are clipped to.
    """

    now: Tensor
    usual: Tensor
    trusted: Tensor
    barred: Tensor
    visits: Tensor
    longest: float


class Trust(Stateful):
    """Nothing here depends on the agent's action, so a bad action leaves no trace."""

    stateful = ("records", "centre", "residuals")

    def __init__(self) -> None:
        # For each client seen: counts, then running means, of each cue's z and of plausibility.
        self.records: dict[int, Tensor] = {}
        self.centre = torch.full((len(CUES),), torch.nan)
        self.residuals = torch.full((1, len(CUES)), torch.nan)

    def _records(self, clients: list[int]) -> Tensor:
        blank = torch.zeros(2, len(CUES) + 1)
        return torch.stack([self.records.get(client, blank) for client in clients], dim=1)

    def reputable(self, clients: list[int]) -> Tensor:
        """Who is new, or has mostly been plausible."""
        counts, means = self._records(clients)[..., -1]
        return (counts == 0) | (means >= _CREDIT)

    def judge(self, cues: Tensor, plausible: Tensor, clients: list[int]) -> Standing:
        """Take in a round's cues `[n, cues]`, NaN where unknown, and who is plausible."""
        counts, means = self._records(clients)
        known = torch.cat([~cues.isnan(), torch.ones_like(plausible)[:, None]], 1)
        counts += known
        rates = known / counts.clamp(1, _MEMORY)
        means[:, -1].lerp_(plausible.float(), rates[:, -1])
        trusted = (means[:, -1] >= _CREDIT) & (plausible | self._ordinary(cues))
        self._rescale(cues[trusted])
        now = self._standardise(cues)
        means[:, :-1].lerp_(now.clamp(-6, 2), rates[:, :-1])
        self.records |= {k: torch.stack([counts[i], means[i]]) for i, k in enumerate(clients)}
        # A mean over more visits varies less among honest clients, so it counts for more.
        variance = _PERSONAL + (1 - _PERSONAL) / counts[:, :-1].clamp(1, _MEMORY)
        # So few cannot vouch for the scale, so being implausible as a rule is enough.
        barred = ~plausible & (means[:, -1] < 0.5) & (trusted.sum() < _QUORUM)
        longest = self.centre[-1].nan_to_num(0) + 2.5 * self.spread[-1]
        return Standing(
            now, means[:, :-1] / variance.sqrt(), trusted, barred, counts[:, -1], longest.item()
        )

    def _ordinary(self, cues: Tensor) -> Tensor:
        """An honest update that just misses being plausible still belongs in the spread."""
        return self._standardise(cues).amin(1) > -3

    @property
    def spread(self) -> Tensor:
        seen = (~self.residuals.isnan()).sum(0)
        measured = 1.48 * self.residuals.abs().nanquantile(0.5, dim=0).nan_to_num(0)
        return measured.lerp(_PRIOR, 4 / (4 + seen) * (1 - seen / _RESIDUALS)).hypot(_FLOOR)

    def _rescale(self, trusted: Tensor) -> None:
        """Move the centre towards the trusted clients' median, the further the more there are."""
        if len(trusted):
            count, median = (~trusted.isnan()).sum(0), trusted.nanquantile(0.5, dim=0)
            moved = self.centre.lerp(median.nan_to_num(0), count / (count + 1.5))
            self.centre = torch.where(self.centre.isnan(), median, moved)
            # The centre has moved towards these very values, which shrinks their residuals.
            residuals = (trusted - self.centre) * (1 + 1 / count.clamp_min(1))
            self.residuals = torch.cat([self.residuals, residuals])[-_RESIDUALS:]

    def _standardise(self, cues: Tensor) -> Tensor:
        z = (cues - self.centre.nan_to_num(0)) / self.spread
        z[:, -1] = torch.minimum(
            -z[:, -1], z[:, -1] * 0.7
        )  # too short does less harm than too long
        return z.nan_to_num(0).clamp(-WORST, 3)
