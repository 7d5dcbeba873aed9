"""What an update does to the model's logits."""

import math

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from fl_lightning.core.layout import apply_update
from fl_lightning.core.seeding import generator
from fl_lightning.data.samples import Samples
from fl_lightning.defenses.server import Round, Server

EFFECTS = ("focus", "erasure", "fit", "aim")
_SAMPLES = 250  # of the holdout, at most, that each update is tried on
_LOGITS_AT_ONCE = 2**21  # bounds the memory with many clients and classes
_NOISES = 64  # random inputs that stand in for a holdout


def _centred(values: Tensor, dim: int) -> Tensor:
    return values - values.mean(dim, keepdim=True)


def _steadiness(gains: Tensor) -> Tensor:
    """The mean of `[n, samples, classes]` gains over their standard deviation between samples."""
    gains = gains.sum(-1)
    return gains.mean(-1) / (gains.var(-1, correction=0) + 1e-30).sqrt()


def effects(before: Tensor, after: Tensor, labels: Tensor) -> Tensor:
    """`[n, 4]`, from logits `[samples, classes]` and `[n, samples, classes]`; higher is better.

    A client with few classes mostly raises those classes for every input, which says nothing about
    its labels. So a change is split into each class's mean rise and the rest, which varies.

    - focus: the skewness of the rises, squashed into [−1, 1].
    - erasure: minus the share of the logits' variation that the rest undoes, counted as far as it
      does nothing else. With few classes that happens by chance, so with two it is 0.
    - fit: how steadily the rest corrects the model's errors.
    - aim: how steadily the classes that rise do so more on their own samples than on the others.
    """
    before = _centred(before.double(), -1)
    change = _centred(after.double(), -1) - before
    rises = change.mean(-2)
    rest = _centred(change, -2)
    known = _centred(before, -2)
    skewness = rises.pow(3).mean(-1) / rises.square().mean(-1).clamp_min(1e-20).pow(1.5)
    shared = (rest * known).sum((-2, -1))
    slope = shared / (known.square().sum() + 1e-30)
    chance = 1 / max(1, before.shape[-1] - 1)
    purity = (slope * shared / (rest.square().sum((-2, -1)) + 1e-30) - chance).relu()
    truth = one_hot(labels, before.shape[-1]).double()
    fit = _steadiness(rest * _centred(truth - before.softmax(-1), -2))
    aim = _steadiness(rest * rises.relu()[:, None] * _centred(truth, -2))
    measured = torch.stack([skewness.tanh(), slope.clamp(-1, 0) * purity, fit, aim], -1)
    return measured.nan_to_num(-1).float()


def try_out(server: Server, updates: Tensor, round: Round) -> Tensor:
    """Each update's effects on samples drawn from the holdout, each class in its share.

    Without a holdout, noise gives the two that need no labels; text gets none. The others are NaN.
    """
    executor = server.executor
    holdout = server.holdout
    draw = generator(round.seed, "effects")
    if not executor.task.has_classes:
        return updates.new_full((len(updates), len(EFFECTS)), torch.nan)
    if len(holdout):
        order = torch.randperm(len(holdout), generator=draw)
        order = order[holdout.labels.cpu()[order].argsort(stable=True)]
        samples = holdout[order[:: math.ceil(len(holdout) / _SAMPLES)]]
    elif (like := executor.example[0]).is_floating_point():
        noise = torch.randn(_NOISES, *like.shape[1:], generator=draw).to(like)
        samples = Samples(noise, holdout.labels.new_zeros(_NOISES))
    else:
        return updates.new_full((len(updates), len(EFFECTS)), torch.nan)
    before = executor.predict(round.model, samples)
    parts = []
    for some in updates.split(max(1, _LOGITS_AT_ONCE // before.numel())):
        after = [executor.predict(apply_update(round.model, update), samples) for update in some]
        parts.append(effects(before, torch.stack(after), samples.labels))
    measured = torch.cat(parts)
    if not len(holdout):
        measured[:, EFFECTS.index("fit") :] = torch.nan
    return measured
