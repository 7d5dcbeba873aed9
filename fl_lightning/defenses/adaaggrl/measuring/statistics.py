"""Small statistics that the cues share. Each works on a cohort's rows at once."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

Cues = dict[str, Tensor]
TINY = 1e-20


def centred(values: Tensor, dim: int) -> Tensor:
    return values - values.mean(dim, keepdim=True)


def log_norms(rows: Tensor) -> Tensor:
    return (rows.flatten(1).norm(dim=1) + TINY).log()


def cosines(rows: Tensor, others: Tensor) -> Tensor:
    """Of `[n, ...]` with `[n or 1, ...]`; 0 with a row of zeros."""
    return (normalize(rows.flatten(1), eps=TINY) * normalize(others.flatten(1), eps=TINY)).sum(1)


def with_peers(rows: Tensor) -> Tensor:
    """Each row's cosine with the sum of the others' directions."""
    directions = normalize(rows.flatten(1), eps=TINY)
    return cosines(directions, directions.sum(0) - directions)


def above_median(values: Tensor) -> Tensor:
    """For the logarithm of something that has a unit."""
    return values - torch.nanquantile(values, 0.5, dim=0)


def signal_to_noise(samples: Tensor) -> Tensor:
    """The mean of each row over its standard deviation, with large values compressed."""
    return (samples.mean(1) / (samples.std(1, correction=0) + TINY)).asinh()
