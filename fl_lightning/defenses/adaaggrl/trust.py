"""Who has earned a say in the cues' scale, and each client's record on it."""

from dataclasses import dataclass

import torch
from torch import Tensor

from fl_lightning.core.state import Stateful
from fl_lightning.defenses.adaaggrl.scale import CUES, Scale
from fl_lightning.defenses.adaaggrl.vetting import PLAUSIBLE, credence

_MEMORY = 10  # visits
_CREDIT = 0.6  # the mean plausibility that earns trust
QUORUM = 3  # the fewest clients in a round that others can be judged against
_PERSONAL = 0.3  # the share of a cue's variance that goes with the client, not the visit


@dataclass(frozen=True)
class Standing:
    """How a cohort stands, in spreads from the trusted centre; below 0 is worse.

    Attributes:
        now: `[n, cues]`, this round.
        usual: `[n, cues]`, over each client's visits.
        originality: `[n]`, 1 for an update unlike the others, and 1/k for each of k alike.
        credence: `[n]`, from 0 to 1, by how plausible each client's updates have been.
        trusted: `[n]`, who set the scale.
        barred: `[n]`, who is excluded whatever the action.
        visits: `[n]`, this one included.
        longest: The log length, relative to the anchor's, that updates are clipped to.
    """

    now: Tensor
    usual: Tensor
    originality: Tensor
    credence: Tensor
    trusted: Tensor
    barred: Tensor
    visits: Tensor
    longest: float

    @property
    def claims(self) -> Tensor:
        """`[n]`: how much of a whole weight each client gets if the agent admits it."""
        return self.originality * self.credence


class Trust(Stateful):
    """Nothing here depends on the agent's action, so a bad action leaves no trace."""

    stateful = ("records", "scale")

    def __init__(self) -> None:
        # For each client seen: counts, then running means, of each cue's z and of plausibility.
        self.records: dict[int, Tensor] = {}
        self.scale = Scale()

    def _records(self, clients: list[int]) -> Tensor:
        blank = torch.zeros(2, len(CUES) + 1)
        return torch.stack([self.records.get(client, blank) for client in clients], dim=1)

    def reputable(self, clients: list[int]) -> Tensor:
        """Who is new, or has mostly been plausible."""
        counts, means = self._records(clients)[..., -1]
        return (counts == 0) | (means >= _CREDIT)

    def judge(
        self, cues: Tensor, plausibility: Tensor, cosines: Tensor, clients: list[int]
    ) -> Standing:
        """Take in a round's cues but the last, NaN where unknown, the plausibility, and the
        cosines between the updates."""
        plausible = plausibility > PLAUSIBLE
        originality = self._originality(cues, cosines.float())
        cues = torch.column_stack([cues, originality.log()])
        counts, means = self._records(clients)
        known = torch.cat([~cues.isnan(), torch.ones_like(plausible)[:, None]], 1)
        counts += known
        rates = known / counts.clamp(1, _MEMORY)
        means[:, -1].lerp_(plausibility, rates[:, -1])
        # An honest update that just misses being plausible still belongs in the spread.
        ordinary = self.scale.standardise(cues).amin(1) > -3
        trusted = (means[:, -1] >= _CREDIT) & (plausible | ordinary)
        doubt = means[:, :-1].clamp_max(0).square().sum(1) * (counts[:, -1] - 1).clamp_max(3) / 3
        voices = originality / (1 + (doubt / 3**2) ** 2)
        self.scale.follow(cues[trusted], voices[trusted])
        now = self.scale.standardise(cues)
        means[:, :-1].lerp_(now.clamp(-6, 2), rates[:, :-1])
        self.records |= {k: torch.stack([counts[i], means[i]]) for i, k in enumerate(clients)}
        # A mean over more visits varies less among honest clients, so it counts for more.
        variance = _PERSONAL + (1 - _PERSONAL) / counts[:, :-1].clamp(1, _MEMORY)
        # So few cannot vouch for the scale, so being implausible as a rule is enough.
        barred = ~plausible & (means[:, -1] < 0.5) & (trusted.sum() < QUORUM)
        usual = means[:, :-1] / variance.sqrt()
        visits = counts[:, -1]
        longest = self.scale.longest
        earned = credence(means[:, -1], visits)
        return Standing(now, usual, originality, earned, trusted, barred, visits, longest)

    def _originality(self, cues: Tensor, cosines: Tensor) -> Tensor:
        """Two updates may be as alike as both are to the anchor, or as trusted ones usually are."""
        direction = cues[:, CUES.index("direction")]
        usual = self.scale.centre[CUES.index("peers")].nan_to_num(0)
        allowed = torch.minimum(direction, direction[:, None]).maximum(usual).clamp(0, 0.98)
        excess = (cosines - allowed) / (1 - allowed)
        return 1 / (4 * excess - 2).clamp(0, 1).fill_diagonal_(1).sum(1)
