"""What the default defence's agent sees, and what its action does."""

import torch
from torch import Tensor

from fl_lightning.defenses.adaaggrl.scale import CUES, WORST
from fl_lightning.defenses.adaaggrl.trust import Standing

OBSERVATIONS = 4 * len(CUES) + 2
ACTIONS = len(CUES) + 1


def observe(standing: Standing, enabled: Tensor) -> Tensor:
    """Each cue's least and mean value over the cohort, so order and size do not matter."""
    cues = torch.cat([standing.now * enabled, standing.usual * enabled], 1)
    pooled = (torch.cat([cues.amin(0), cues.mean(0)]) / 4).tanh()
    context = torch.stack([standing.trusted.float().mean(), (1 / standing.visits).mean()])
    return torch.cat([pooled, context])


def shortfalls(standing: Standing, enabled: Tensor) -> Tensor:
    """`[n, cues]`: by how many spreads a client falls short, now or usually."""
    short = -torch.minimum(standing.now, standing.usual).clamp_max(0) * enabled
    return short.masked_fill(standing.barred[:, None], WORST)


def admit(shortfalls: Tensor, action: Tensor) -> Tensor:
    """From 1 for a client 2 within the threshold down to 0 for one at it.

    The action weighs each cue between 0.4 and 1.6 and sets the threshold between 7.5 and 3.5. The
    scale is absolute, so a clean round excludes nobody and a wholly bad one everybody, and no
    action switches a cue off. Leading dimensions are rounds.
    """
    gains = 0.4 + 1.2 * action[..., None, :-1]
    threshold = 7.5 - 4 * action[..., -1:]
    return ((threshold - (shortfalls * gains).norm(dim=-1)) / 2).clamp(0, 1)


def boldness(admitted: Tensor) -> Tensor:
    """What the step is scaled by, so that clients who add up to less than one get less of it."""
    return admitted.sum(-1, keepdim=True).clamp_max(1)
