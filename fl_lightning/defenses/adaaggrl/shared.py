"""The parts that the published defence and the default one share."""

import math
from collections.abc import Callable, Sequence
from typing import ClassVar

import torch
from torch import Tensor

from fl_lightning.core.errors import UserError, check_range
from fl_lightning.core.layout import apply_update
from fl_lightning.defenses.adaaggrl.agent import Agent
from fl_lightning.defenses.adaaggrl.cues import History
from fl_lightning.defenses.adaaggrl.features import Features, HoldoutFeatures
from fl_lightning.defenses.adaaggrl.inversion import Inverted, invert
from fl_lightning.defenses.base import Defense
from fl_lightning.defenses.server import Round, Server
from fl_lightning.inversion.inverter import Inverter


class AgentDefense(Defense):
    """Inverts the updates, and has an agent choose a weight for each cue and a threshold."""

    cue_names: ClassVar[tuple[str, ...]]
    follows_clients = True
    agent: Agent

    def __init__(
        self, images: int, steps: int, features: Features | None, without: Sequence[str]
    ) -> None:
        check_range("defense.images", images, 1, 4096)
        check_range("defense.steps", steps, 1)
        if not set(without) < set(self.cue_names):
            raise UserError(
                f"defense.without is {list(without)}, but must name some, not all, of "
                f"{', '.join(self.cue_names)}"
            )
        self.images = images
        self.steps = steps
        self.features = features or HoldoutFeatures()
        self.history = History()
        self.enabled = torch.tensor([name not in without for name in self.cue_names])

    def setup(self, server: Server) -> None:
        super().setup(server)
        self.features.setup(server)
        self.inverter = Inverter(server.executor, server.holdout.pixels, self.images, self.steps)

    def invert(self, updates: Tensor, round: Round, seeds: list[int]) -> Inverted:
        with round.stopwatch("invert"):
            return invert(self.inverter, self.features, round.model, updates, seeds)

    def reward(self, round: Round, update: Callable[[Tensor], Tensor]) -> Callable[[Tensor], float]:
        """The paper's reward of an action: how far its update lowers the loss on the holdout."""
        executor = self.server.executor
        holdout = self.server.holdout
        before = executor.loss(round.model, holdout)

        def fall(action: Tensor) -> float:
            after = executor.loss(apply_update(round.model, update(action)), holdout)
            return -math.inf if math.isnan(after) else before - after

        return fall

    def describe(self, action: Tensor) -> dict[str, float]:
        names = (*self.cue_names, "threshold")
        return {f"action/{name}": value for name, value in zip(names, action.tolist(), strict=True)}
