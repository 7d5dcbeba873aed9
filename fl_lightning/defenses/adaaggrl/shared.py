"""The parts that the published defence and the default one share."""

from collections.abc import Callable, Sequence
from typing import ClassVar

import torch
from torch import Tensor

from fl_lightning.defenses.adaaggrl.agent import Agent
from fl_lightning.defenses.adaaggrl.cues import INVERSION_CUES, InversionCues
from fl_lightning.defenses.adaaggrl.features import Features, HoldoutFeatures
from fl_lightning.defenses.adaaggrl.inversion import Inverter
from fl_lightning.defenses.base import Defense
from fl_lightning.errors import UserError, positive, within
from fl_lightning.layout import moved
from fl_lightning.server import Round, Server


class AgentDefense(Defense):
    """Inverts the updates, and has an agent choose a weight for each cue and a threshold."""

    cue_names: ClassVar[tuple[str, ...]]
    follows_clients = True
    agent: Agent

    def __init__(
        self, images: int, steps: int, lr: float, features: Features | None, without: Sequence[str]
    ) -> None:
        within("defense.images", images, 1)
        within("defense.steps", steps, 1)
        positive("defense.inversion_lr", lr)
        if not set(without) < set(self.cue_names):
            raise UserError(
                f"defense.without is {list(without)}, but must name some, not all, of "
                f"{', '.join(self.cue_names)}"
            )
        self.images, self.steps, self.inversion_lr = images, steps, lr
        self.features = features or HoldoutFeatures()
        self.enabled = torch.tensor([name not in without for name in self.cue_names])

    def setup(self, server: Server) -> None:
        super().setup(server)
        self.features.setup(server)
        inverter = Inverter(
            server.executor, server.holdout.pixels, self.images, self.steps, self.inversion_lr
        )
        self.inversion = InversionCues(inverter, self.features)

    def invert(
        self, updates: Tensor, round: Round, seeds: list[int]
    ) -> tuple[Tensor, Tensor | None]:
        """The inversion's cues, NaN where unknown, and its reconstructions if they are pictures."""
        pixels = self.server.holdout.pixels
        if not self.enabled[: len(INVERSION_CUES)].any():
            return torch.full((len(updates), len(INVERSION_CUES)), torch.nan), None
        cues, inputs = self.inversion(updates, round, seeds)
        return cues, pixels.restore(inputs) if pixels else None

    def reward(self, round: Round, update: Callable[[Tensor], Tensor]) -> Callable[[Tensor], float]:
        """The paper's reward of an action: how far its update lowers the loss on the holdout."""
        executor, holdout = self.server.executor, self.server.holdout
        before = executor.loss(round.model, holdout)

        def fall(action: Tensor) -> float:
            after = executor.loss(moved(round.model, update(action)), holdout)
            return before - after if after == after else -torch.inf

        return fall

    def describe(self, action: Tensor) -> dict[str, float]:
        names = (*self.cue_names, "threshold")
        return {f"action/{name}": value for name, value in zip(names, action.tolist(), strict=True)}
