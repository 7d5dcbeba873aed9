"""A defence that has measured its cues."""

from collections.abc import Sequence

import torch
from tensordict import TensorDict
from torch import Tensor

from fl_lightning.defenses.adaaggrl.cues import INVERSION_CUES
from fl_lightning.defenses.adaaggrl.features import Features
from fl_lightning.defenses.adaaggrl.measuring import CUES, Measurer
from fl_lightning.defenses.adaaggrl.settings import Settings
from fl_lightning.defenses.adaaggrl.shared import AgentDefense
from fl_lightning.defenses.server import Round


class MeasuringDefense(AgentDefense):
    """What the default shares with the recorder that its scorer is fitted from."""

    cue_names = CUES

    def __init__(
        self,
        images: int,
        steps: int,
        features: Features | None,
        without: Sequence[str],
        settings: Settings,
    ) -> None:
        super().__init__(images, steps, features, without)
        self.measurer = Measurer(settings)

    def measure(self, updates: Tensor, round: Round) -> tuple[TensorDict, Tensor | None]:
        """Each update's cues and facts, and its reconstructions if they are pictures."""
        with round.stopwatch("measure"):
            cues = self.measurer(self.server, updates, round)
        images = None
        if not set(INVERSION_CUES) <= set(self.without):
            # One start for all, so that the reconstructions differ only by the updates.
            inverted = self.invert(updates, round, [round.seed] * len(updates))
            published = self.history.cues(inverted, round.clients)
            cues.update(dict(zip(INVERSION_CUES, published.T, strict=True)))
            images = inverted.images
        cues.update({name: torch.full_like(cues[name], torch.nan) for name in self.without})
        return cues, images
