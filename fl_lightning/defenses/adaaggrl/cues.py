"""The paper's four cues: how well an update inverts, and how steady what it inverts to is."""

import torch
from torch import Tensor

from fl_lightning.defenses.adaaggrl.features import Features
from fl_lightning.defenses.adaaggrl.inversion import Inverter
from fl_lightning.defenses.adaaggrl.mmd import mmd, similarity
from fl_lightning.layout import moved
from fl_lightning.server import Round
from fl_lightning.state import Stateful

INVERSION_CUES = ("S_R", "S_cl", "S_cg", "S_lg")


class InversionCues(Stateful):
    """S_R is the inversion's cosine. The others compare feature distributions: the client's
    current one (c), its last one (l), and the cohort's mean (g)."""

    stateful = ("features", "history")

    def __init__(self, inverter: Inverter, features: Features) -> None:
        self.inverter, self.features = inverter, features
        self.history: dict[int, Tensor] = {}

    def __call__(self, updates: Tensor, round: Round, seeds: list[int]) -> tuple[Tensor, Tensor]:
        """The cues `[n, 4]` on the CPU, and the reconstructions.

        At a client's first visit S_cl and S_lg are NaN.
        """
        with round.stopwatch("invert"):
            # An update points against the gradient.
            found = self.inverter(moved(round.model, updates), -updates, seeds)
        with round.stopwatch("compare"):
            vectors = self.features(found.inputs.flatten(0, 1)).unflatten(0, (len(updates), -1))
            compared = self.compare(vectors, round.clients)
        return torch.cat([found.similarity[:, None], compared], dim=1).cpu(), found.inputs

    def compare(self, current: Tensor, clients: list[int]) -> Tensor:
        """S_cl, S_cg and S_lg from features `[n, samples, features]`, which become the history."""
        pairs = list(zip(clients, current, strict=True))
        last = torch.stack([self.history.get(k, now).to(now.device) for k, now in pairs])
        mean = current.mean(0).expand_as(current)
        cues = similarity(
            mmd(torch.stack([current, current, last]), torch.stack([last, mean, mean]))
        )
        cues[::2, [row for row, k in enumerate(clients) if k not in self.history]] = torch.nan
        self.history |= {k: now.clone() for k, now in pairs}
        return cues.T
