"""How far an update looks like honest training, by a measure that needs no trusted clients."""

import math

import torch
from torch import Tensor

PLAUSIBLE = 0.5  # the plausibility above which an update counts as plausible


def _chance(log_odds: Tensor) -> Tensor:
    """The logistic function's tangent at 0, which reaches 0 and 1."""
    return (0.5 + log_odds / 4).clamp(0, 1)


def vet(cues: Tensor, effects: Tensor, lopsided: float, index: int) -> Tensor:
    """Each update's plausibility in round `index`, from its added cues and its effects.

    `lopsided` is the length of an honest update from one class, in lengths of the anchor. The
    weights are rounded from a logistic regression on recorded rounds.
    """
    direction, trend, progress, agreement, _, _, length = cues.T
    focus, erasure, fit, aim = effects.T
    youth = 3 / (3 + index)
    evidence = [
        3.5 * (direction + trend),
        12 * (progress + agreement).clamp_max(0.1) * (1 - youth),
        -4 * (length - math.log(max(2, lopsided))).relu(),
        9 * fit.clamp(-0.2, 0.6),
        # Honest training erases less on noise than on real samples.
        torch.where(fit.isnan(), 24, 6) * erasure,
        # To push a few classes down is wrong. To raise a few is right only on their samples.
        focus**2 * torch.where(focus < 0, -3.5, 20 * aim.clamp(-0.12, 0.12)),
    ]
    usual = (length > -math.log(3)) & (length < math.log(max(3, 2 * lopsided)))
    log_odds = (2.3 + torch.stack(evidence).nansum(0)).where(usual, -torch.inf)
    # At first the evidence is weak, so a mostly implausible cohort gets no benefit of the doubt.
    alarm = (2 - 2.5 * _chance(log_odds).mean()).clamp(0, 1)
    return _chance(log_odds - 2.7 * youth * alarm)


def credence(record: Tensor, visits: Tensor) -> Tensor:
    """The share of a weight that a mean plausibility earns. A newcomer's may be bad luck."""
    return (2 * (record - 0.35 + 0.25 / visits)).clamp(0, 1)
