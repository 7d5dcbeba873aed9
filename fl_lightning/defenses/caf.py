"""Covariance-bound agnostic filter: Allouah, Guerraoui and Stephan, ICML 2025."""

import math

import torch
from torch import Tensor

from fl_lightning.core import geometry
from fl_lightning.defenses.base import Aggregate, Defense
from fl_lightning.defenses.server import Round
from fl_lightning.defenses.tolerance import Tolerant


class CAF(Tolerant, Defense):
    """Keeps lowering the weights of those who lie far out along the covariance's top eigenvector,
    and returns the mean at which its eigenvalue was least."""

    bound = "n > 2f"

    def max_f(self, n: int) -> int:
        return (n - 1) // 2

    def aggregate(self, updates: Tensor, round: Round) -> Aggregate:
        products = geometry.gram(updates).cpu()
        weights = products.new_ones(len(updates))
        best = weights.clone()
        least = math.inf
        while weights.sum() > len(updates) - 2 * self.effective_f(len(updates)):
            left = weights > 0
            shares = geometry.shares(weights[left])
            centred = geometry.centred(products[left][:, left], shares)
            roots = shares.sqrt()
            values, vectors = torch.linalg.eigh(centred * roots.outer(roots))
            if values[-1] < least:
                least = values[-1].item()
                best = weights.clone()
            projections = (centred @ (roots * vectors[:, -1])).square()
            if not projections.any():
                break
            weights[left] *= 1 - projections / projections.max()
        return Aggregate.mean(updates, best)
