"""From a cohort's cues to each update's log-odds of being poisoned."""

import torch
from tensordict import TensorDict
from torch import Tensor, nn

from fl_lightning.defenses.adaaggrl.measuring import CUES, FACTS, GROUPS
from fl_lightning.defenses.adaaggrl.records import Records

MEMBERS = 5
_HIDDEN = 64
_FARTHEST = 20.0  # that any cue counts


def scorer_inputs(cues: TensorDict, clients: list[int], records: Records) -> Tensor:
    """`[n, inputs]`: the cues, their means over the client's visits, the facts, and the visits.

    The cues go into the records. One that was not measured stays NaN, and is remembered as 0.
    """
    now = torch.stack([cues[name] for name in CUES], 1).clamp(-_FARTHEST, _FARTHEST)
    visits, means = records.add(clients, now.nan_to_num(0))
    means = means.where(~now.isnan(), torch.nan)
    return torch.column_stack([now, means, *(cues[name] for name in FACTS), visits.log()])


class Member(nn.Module):
    """Looks at each update alone, and then beside those of the others that looked honest."""

    def __init__(self) -> None:
        super().__init__()
        compared = 2 * len(CUES)
        self.alone = nn.Sequential(nn.Linear(compared + len(FACTS) + 1, _HIDDEN), nn.SiLU())
        self.first_look = nn.Linear(_HIDDEN, 1)
        self.least_spread = nn.Parameter(torch.full((compared,), 0.3))
        self.beside = nn.Sequential(
            nn.Linear(compared + 2 * _HIDDEN + 1, _HIDDEN), nn.SiLU(), nn.Linear(_HIDDEN, 1)
        )

    def forward(self, inputs: Tensor, present: Tensor) -> tuple[Tensor, Tensor]:
        """The log-odds and the first look's, `[..., n]`. `present` is 0 for padding."""
        hidden = self.alone(inputs)
        first = self.first_look(hidden)
        trust = (-first).sigmoid() * present[..., None]
        others = trust.sum(-2, keepdim=True) - trust

        def among_others(values: Tensor) -> Tensor:
            return ((trust * values).sum(-2, keepdim=True) - trust * values) / (others + 0.1)

        cues = inputs[..., : len(self.least_spread)]
        mean = among_others(cues)
        variance = (among_others(cues.square()) - mean.square()).clamp_min(0)
        scores = (cues - mean) * (variance + self.least_spread.square() + 1e-3).rsqrt()
        trusted_share = others / present.sum(-1)[..., None, None]
        seen = torch.cat([scores.asinh(), hidden, among_others(hidden), trusted_share], -1)
        return (first + self.beside(seen))[..., 0], first[..., 0]


class Scorer(nn.Module):
    """The mean of a few members, each fitted without another part of the recordings."""

    centre: Tensor
    spread: Tensor

    def __init__(self) -> None:
        super().__init__()
        inputs = 2 * len(CUES) + len(FACTS) + 1
        self.register_buffer("centre", torch.zeros(inputs))
        self.register_buffer("spread", torch.ones(inputs))
        self.members = nn.ModuleList(Member() for _ in range(MEMBERS))

    def standardise(self, inputs: Tensor) -> Tensor:
        return ((inputs - self.centre) / self.spread).asinh().nan_to_num(0)

    def _mean(self, standard: Tensor) -> Tensor:
        present = torch.ones(len(standard))
        return torch.stack([member(standard, present)[0] for member in self.members]).mean(0)

    def forward(self, inputs: Tensor) -> Tensor:
        return self._mean(self.standardise(inputs))

    @torch.enable_grad()
    def reasons(self, inputs: Tensor) -> list[str]:
        """For each update, the group of cues that has raised its log-odds most."""
        standard = self.standardise(inputs).requires_grad_()
        gradient = torch.autograd.grad(self._mean(standard / 2).sum(), standard)[0]
        by_cue = (gradient * standard)[:, : 2 * len(CUES)].unflatten(1, (2, -1)).sum(1)
        groups = by_cue.split([len(names.split()) for names in GROUPS.values()], 1)
        most = torch.stack([group.sum(1) for group in groups]).argmax(0)
        return [list(GROUPS)[place] for place in most.tolist()]
