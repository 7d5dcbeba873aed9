"""Divide and conquer: Shejwalkar and Houmansadr, NDSS 2021."""

import numpy as np
import torch
from torch import Tensor

from fl_lightning.core import geometry
from fl_lightning.core.errors import check_range
from fl_lightning.core.seeding import derive
from fl_lightning.defenses.base import Aggregate, Defense
from fl_lightning.defenses.server import Round
from fl_lightning.defenses.tolerance import Tolerant


class DnC(Tolerant, Defense):
    """Drops the f updates that lie farthest along the top singular vector of some coordinates.

    Args:
        f: Attackers assumed in a round; by default a fifth of the cohort.
        coordinates: How many are drawn.
        draws: An update must survive this many draws.
    """

    bound = "n > f"

    def __init__(self, f: int | None = None, coordinates: int = 1000, draws: int = 1) -> None:
        super().__init__(f)
        check_range("defense.coordinates", coordinates, 1)
        check_range("defense.draws", draws, 1)
        self.coordinates = coordinates
        self.draws = draws

    def max_f(self, n: int) -> int:
        return n - 1

    def aggregate(self, updates: Tensor, round: Round) -> Aggregate:
        n, d = updates.shape
        rng = np.random.default_rng(derive(round.seed, "dnc"))
        kept = updates.new_ones(n, dtype=torch.bool)
        for _ in range(self.draws):
            columns = torch.from_numpy(rng.choice(d, min(d, self.coordinates), replace=False))
            sample = updates[:, columns].double()
            left, values, _ = torch.linalg.svd(sample - sample.mean(0), full_matrices=False)
            kept &= geometry.lowest((left[:, 0] * values[0]) ** 2, n - self.effective_f(n))
        return Aggregate.mean(updates, kept)
