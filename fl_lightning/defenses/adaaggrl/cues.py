"""The paper's four cues: how well an update inverts, and how steady what it inverts to is."""

import torch
from torch import Tensor

from fl_lightning.core.geometry import sketch
from fl_lightning.core.state import Stateful
from fl_lightning.defenses.adaaggrl.inversion import MOST_FEATURES, Inverted
from fl_lightning.execution.chunks import in_slices
from fl_lightning.inversion.mmd import mmd, similarity

INVERSION_CUES = ("S_R", "S_cl", "S_cg", "S_lg")
_COPIES = 6  # of a client's features, in its three comparisons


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
        mean = current.mean(0)

        def compared(some: slice) -> dict[str, Tensor]:
            now = current[some]
            last = torch.stack(
                [sketch(self.last.get(k, own).to(own), MOST_FEATURES) for k, own in pairs[some]]
            )
            cohort = mean.expand_as(now)
            return {
                "apart": mmd(
                    torch.stack([now, now, last], 1), torch.stack([last, cohort, cohort], 1)
                )
            }

        apart = in_slices(compared, current, _COPIES * mean.numel())["apart"]
        cues = torch.column_stack([inverted.similarity, similarity(apart)]).cpu()
        cues[[row for row, k in enumerate(clients) if k not in self.last], 1::2] = torch.nan
        self.last |= {k: now.clone() for k, now in pairs}
        return cues
