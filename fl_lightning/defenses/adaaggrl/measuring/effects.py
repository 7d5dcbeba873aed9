"""What an update does to the model's outputs.

A client with few classes mostly raises those classes for every input, which says nothing about its
labels. So a change of the outputs is split into each class's mean *shift* and the *residual*,
which varies between samples.
"""

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from fl_lightning.defenses.adaaggrl.measuring.statistics import (
    TINY,
    Cues,
    centred,
    cosines,
    log_norms,
    signal_to_noise,
)


def _logits(outputs: Tensor) -> Tensor:
    """Without what is common to all classes, which changes no answer."""
    return centred(outputs, -1) if outputs.shape[-1] > 1 else outputs


def split(before: Tensor, after: Tensor) -> tuple[Tensor, Tensor]:
    """The shifts `[n, 1, outputs]` and the residuals `[n, samples, outputs]`."""
    change = _logits(after - before)
    return change.mean(1, keepdim=True), centred(change, 1)


def unlabelled(before: Tensor, after: Tensor) -> Cues:
    """From outputs `[samples, outputs]` and `[n, samples, outputs]`, on any inputs."""
    shift, residual = split(before, after)
    known = centred(_logits(before), 0)
    standard_shift = shift / (shift.square().mean(2, keepdim=True).sqrt() + TINY)
    return {
        "effect": log_norms(shift + residual) - before.new_tensor(before.numel()).log() / 2,
        "shift": (log_norms(shift.expand_as(residual)) - log_norms(residual)).asinh(),
        "focus": standard_shift.pow(3).flatten(1).mean(1).tanh(),
        "reinforcement": cosines(residual, known[None]),
        "upheaval": log_norms(residual) - log_norms(known[None]),
    }


def _truth(labels: Tensor, like: Tensor) -> Tensor:
    if labels.is_floating_point():
        return labels[:, None].to(like)
    return one_hot(labels, like.shape[-1]).to(like)


def _losses(outputs: Tensor, labels: Tensor) -> Tensor:
    truth = _truth(labels, outputs)
    if labels.is_floating_point():
        return (outputs - truth).square().sum(-1)
    return -(outputs.log_softmax(-1) * truth).sum(-1)


def skill(outputs: Tensor, labels: Tensor) -> Tensor:
    """How well each of `[n, samples, outputs]` tells the samples apart, whatever its biases."""
    return cosines(centred(_logits(outputs), 1), centred(_truth(labels, outputs), 0)[None])


def labelled(before: Tensor, after: Tensor, labels: Tensor) -> Cues:
    """The same on the server's samples, against their labels."""
    shift, residual = split(before, after)
    truth = _truth(labels, before)
    errors = truth - (before if labels.is_floating_point() else before.softmax(-1))
    spread = residual.square().mean((1, 2), keepdim=True).sqrt() + TINY
    rises = _losses(after, labels) - _losses(before, labels)
    # For each true class, how far each other output has gained on that class's own.
    seen = labels.new_zeros(1, dtype=torch.long) if labels.is_floating_point() else labels.unique()
    members = truth.T[seen]
    by_class = members @ (residual / spread) / (members.abs().sum(1, keepdim=True) + 1)
    confusions = by_class - by_class.take_along_dim(seen[None, :, None], 2)
    return {
        "loss": signal_to_noise(rises),
        "worst_loss": (rises.amax(1) / (rises.std(1, correction=0) + TINY)).asinh(),
        "descent": signal_to_noise(((shift + residual) * errors).sum(2)),
        "fit": signal_to_noise((residual * centred(errors, 0)).sum(2)),
        "aim": signal_to_noise((residual * shift.relu() * centred(truth, 0)).sum(2)),
        "separation": cosines(residual, centred(truth, 0)[None]),
        "skill_gain": skill(after, labels) - skill(before[None], labels),
        "confusion": confusions.flatten(1).amax(1).asinh(),
    }
