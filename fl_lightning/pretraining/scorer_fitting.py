"""Fits the scorer to tell poisoned updates from honest ones."""

import torch
from tensordict import TensorDict
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from fl_lightning.core.seeding import seeded
from fl_lightning.defenses.adaaggrl.measuring import CUES
from fl_lightning.defenses.adaaggrl.scorer import MEMBERS, Member, Scorer
from fl_lightning.pretraining.episodes import padded

BATCH = 64  # rounds
LR = 5e-3
WEIGHT_DECAY = 0.3
FIRST_LOOK = 0.3  # the weight of its loss
# The rounds of one federation are much alike, so each is changed anew whenever it is drawn.
HIDDEN_CUES = 0.15  # the share that is hidden
OFFSET = 0.3  # added to a cue of the whole cohort, in standard deviations
ABSENT = 0.15  # the share of clients who are left out


def _varied(inputs: Tensor, present: Tensor) -> tuple[Tensor, Tensor]:
    shape = len(inputs), 1, len(CUES)
    shown = (torch.rand(shape) >= 2 * HIDDEN_CUES * torch.rand(len(inputs), 1, 1)).repeat(1, 1, 2)
    cues, facts = inputs.tensor_split([2 * len(CUES)], 2)
    cues = (cues + OFFSET * torch.randn(shape).repeat(1, 1, 2) * (cues != 0)) * shown
    facts = facts + OFFSET * torch.randn_like(facts[:, :1])
    stays = torch.rand_like(present) >= ABSENT
    stays[:, 0] = True
    return torch.cat([cues, facts], 2), present * stays


def _fit(member: Member, inputs: Tensor, malicious: Tensor, present: Tensor, steps: int) -> None:
    optimizer = torch.optim.AdamW(member.parameters(), LR, weight_decay=WEIGHT_DECAY, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, LR, total_steps=steps + 1)
    for rows in torch.randint(len(inputs), (steps, BATCH)):
        varied, there = _varied(inputs[rows], present[rows])
        final, first = (
            binary_cross_entropy_with_logits(scores, malicious[rows], there)
            for scores in member(varied, there)
        )
        optimizer.zero_grad()
        (final + FIRST_LOOK * first).backward()
        optimizer.step()
        schedule.step()


def fit_scorer(episodes: list[list[TensorDict]], steps: int, seed: int) -> Scorer:
    """Each round gets a `score` from the member that has not seen its episode."""
    rounds = [cohort for episode in episodes for cohort in episode]
    inputs, malicious, present = padded(rounds)
    with seeded(seed, "scorer"):
        folds = torch.randperm(len(episodes)) % MEMBERS
        folds = folds.repeat_interleave(torch.tensor([len(episode) for episode in episodes]))
        scorer = Scorer()
        honest = inputs[(present > 0) & (malicious == 0)]
        scorer.centre = honest.nanmedian(0).values.nan_to_num(0)
        scorer.spread = (honest - scorer.centre).abs().nanmean(0).nan_to_num(1).clamp_min(1e-2)
        inputs = scorer.standardise(inputs)
        scores = torch.zeros_like(malicious)
        for fold, member in enumerate(scorer.members):
            assert isinstance(member, Member)
            seen = folds != fold
            _fit(member, inputs[seen], malicious[seen], present[seen], steps)
            scores[~seen] = member(inputs[~seen], present[~seen])[0].detach()
    for cohort, own in zip(rounds, scores, strict=True):
        cohort["score"] = own[: len(cohort)]
    return scorer
