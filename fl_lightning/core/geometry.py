"""Lengths, angles, distances and order statistics of the rows of an `[n, d]` tensor.

All of them stay right for rows as large as 1e38 and for rows that differ by very little.
"""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from fl_lightning.core import memory
from fl_lightning.core.seeding import generator

_PAIR_BYTES = 48  # that a rule holds for each pair of updates, in a few tables of float64


def blocks(rows: Tensor) -> tuple[Tensor, ...]:
    """Blocks of columns, on a CPU small enough to stay in its cache."""
    numbers = 2**19 if rows.is_cpu else 2**25
    return rows.split(max(256, numbers // max(1, len(rows))), dim=1)


def finite(rows: Tensor) -> Tensor:
    """Which rows hold neither NaN nor infinity."""
    fine = rows.sum(1).isfinite()
    # A sum also overflows on a row that is huge but finite.
    return fine if fine.all() else rows.isfinite().all(1)


def norms(rows: Tensor) -> Tensor:
    """Euclidean lengths, in float64."""
    lengths = torch.linalg.vector_norm(rows, dim=-1)
    if lengths.isfinite().all():
        return lengths.double()
    return torch.linalg.vector_norm(rows, dim=-1, dtype=torch.float64)


def gram(rows: Tensor) -> Tensor:
    """All inner products, in float64."""
    pairs = f"comparing every pair of {len(rows):,} updates"
    memory.require(_PAIR_BYTES * len(rows) ** 2, pairs, "draw fewer clients a round", rows.device)
    products = rows.new_zeros(len(rows), len(rows), dtype=torch.float64)
    for block in blocks(rows):
        wide = block.double()
        products.addmm_(wide, wide.T)
    return products


def gram_of_models(updates: Tensor, theta: Tensor) -> Tensor:
    """All inner products of the models θ + u, in float64."""
    products = gram(torch.cat([updates, theta[None, : updates.shape[1]]]))
    along = products[-1, :-1]
    return products[:-1, :-1] + along + along[:, None] + products[-1, -1]


def centred(products: Tensor, weights: Tensor) -> Tensor:
    """The inner products of the rows less their mean, whose `weights` sum to 1."""
    means = products @ weights
    return products - means[..., None] - means[..., None, :] + (means @ weights)[..., None, None]


def squared_distances(products: Tensor) -> Tensor:
    """All squared distances, from the rows' inner products."""
    squares = products.diagonal(dim1=-2, dim2=-1)
    return (squares[..., :, None] + squares[..., None, :] - 2 * products).clamp_min(0)


def all_cosines(products: Tensor) -> Tensor:
    """All cosines, from the rows' inner products. A cosine with a zero row is 0."""
    lengths = products.diagonal().sqrt()
    return ratio(products, lengths.outer(lengths))


def cosines(rows: Tensor, reference: Tensor) -> Tensor:
    """Each row's cosine with one vector, in float64. A cosine with a zero vector is 0."""
    direction = unit(reference)
    along = rows @ direction
    if not along.isfinite().all():
        along = rows.double() @ direction.double()
    return ratio(along.double(), norms(rows))


def unit(rows: Tensor) -> Tensor:
    """Rows scaled to length 1; a zero row stays zero."""
    lengths = norms(rows)[..., None]
    return rows * ratio(1, lengths).to(rows.dtype)


def ratio(above: Tensor | float, below: Tensor) -> Tensor:
    """A quotient that is 0 where the divisor is."""
    return torch.where(below != 0, above / below, 0)


def shares(scores: Tensor) -> Tensor:
    """Non-negative scores scaled to sum to 1, or all 0."""
    return ratio(scores, scores.sum(-1, keepdim=True))


def clip_factors(lengths: Tensor, limit: float | Tensor | None) -> Tensor:
    """What each row is multiplied by to be no longer than `limit`, or else the median length.

    Of two middle lengths the lower counts, so half of the rows cannot raise it.
    """
    limit = lengths.median() if limit is None else limit
    return torch.where(lengths > limit, limit / lengths, 1)


def _empty_like(tensor: Tensor) -> Tensor:
    """NumPy asks for huge pages, which makes a large array several times faster to fill."""
    if tensor.is_cpu:
        return torch.from_numpy(np.empty_like(tensor.numpy(), order="C"))
    return torch.empty_like(tensor)


def scaled(rows: Tensor, factors: Tensor) -> Tensor:
    """Each row times its factor."""
    return torch.mul(rows, factors.to(rows)[:, None], out=_empty_like(rows))


def clip(rows: Tensor, limit: float | None) -> Tensor:
    return scaled(rows, clip_factors(norms(rows), limit))


def combine(coefficients: Tensor, rows: Tensor) -> Tensor:
    """Σ coefficient · row."""
    return coefficients.to(rows) @ rows


def middle_mean(rows: Tensor, trim: int) -> Tensor:
    """For each column, the mean without its `trim` smallest and `trim` largest values."""
    kept = len(rows) - 2 * trim
    equal = rows.new_full((kept,), 1 / kept)
    return torch.cat([equal @ sort(block)[trim : trim + kept] for block in blocks(rows)])


def median(rows: Tensor) -> Tensor:
    """Each column's median; for an even count, the mean of the two middle values."""
    columns = rows.reshape(len(rows), -1)
    return middle_mean(columns, (len(rows) - 1) // 2).view(rows.shape[1:])


def sort(rows: Tensor) -> Tensor:
    """Each column in ascending order."""
    if rows.is_cpu:  # NumPy sorts with vector instructions, several times faster than torch
        return torch.from_numpy(np.sort(rows.detach().numpy(), axis=0))
    return rows.sort(0).values


def lowest(scores: Tensor, count: int) -> Tensor:
    """Marks the `count` lowest scores along the last axis; ties go to the lowest index."""
    return scores.argsort(stable=True).argsort() < count


def sketch(rows: Tensor, width: int) -> Tensor:
    """At most `width` columns, with the same distances to within about 1/√width (a count sketch).

    The map is linear and always the same, and leaves rows that are narrow enough as they are.
    """
    if rows.shape[-1] <= width:
        return rows
    signed = rows * _signs(rows.shape[-1], rows.device)
    whole, rest = signed.tensor_split([rows.shape[-1] // width * width], -1)
    sums = whole.unflatten(-1, (-1, width)).sum(-2)
    sums[..., : rest.shape[-1]] += rest
    return sums


@lru_cache(16)
def _signs(count: int, device: torch.device) -> Tensor:
    bits = torch.randint(2, (count,), generator=generator("sketch"), dtype=torch.int8)
    return (2 * bits - 1).to(device)


def median_scores(values: Tensor) -> Tensor:
    """Signed distances from each column's median, in its standard deviations; 0 if it has none."""
    values = values.double()
    return ratio(values - median(values), values.std(0, correction=0))
