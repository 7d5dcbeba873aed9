"""The paper's four cues: how well an update inverts, and how steady what it inverts to is."""

import torch
from torch import Tensor

from fl_lightning.core.geometry import sketch
from fl_lightning.core.state import Stateful
from fl_lightning.defenses.adaaggrl.inversion import MOST_FEATURES, Inverted
from fl_lightning.inversion.mmd import mmd, similarity

INVERSION_CUES = ("S_R", "S_cl", "S_cg", "S_lg")


class History(Stateful):
    """Each client's features at its last visit."""

    stateful = ("last",)

    def __init__(self) -> None:
        self.last: dict[int, Tensor] = {}

    def cues(self, inverted: Inverted, clients: list[int]) -> Tensor:
        """The four cues `[n, 4]` on the CPU. The features become the clients' history.

        S_R is the inversion's cosine. The others compare distributions: the client's current one
        (c), its last one (l), and the mean (g) of the cohort.
        At a first visit S_cl and S_lg are NaN.
        """
        current = inverted.features
        pairs = list(zip(clients, current, strict=True))
        last = torch.stack(
            [sketch(self.last.get(k, now).to(now), MOST_FEATURES) for k, now in pairs]
        )
        mean = current.mean(0).expand_as(current)
        apart = mmd(torch.stack([current, current, last]), torch.stack([last, mean, mean]))
        cues = torch.cat([inverted.similarity[None], similarity(apart)]).T.cpu()
        cues[[row for row, k in enumerate(clients) if k not in self.last], 1::2] = torch.nan
        self.last |= {k: now.clone() for k, now in pairs}
        return cues
