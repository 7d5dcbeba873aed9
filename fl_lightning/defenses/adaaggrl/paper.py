"""AdaAggRL as published: Wang, Zhang, Wen, Qiu and Guo, AAAI 2025."""

import math
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Literal

import torch
from torch import Tensor

from fl_lightning.core import geometry
from fl_lightning.core.errors import check_range
from fl_lightning.core.layout import apply_update
from fl_lightning.core.seeding import derive, generator
from fl_lightning.defenses.adaaggrl.agent import Agent
from fl_lightning.defenses.adaaggrl.cues import INVERSION_CUES
from fl_lightning.defenses.adaaggrl.features import Features
from fl_lightning.defenses.adaaggrl.shared import AgentDefense
from fl_lightning.defenses.base import Aggregate
from fl_lightning.defenses.server import Round, Server
from fl_lightning.rl import TD3Settings

FIRST_VISIT = 0.9
ROWS = 10
SHIPPED_POLICY = Path(__file__).with_name("paper_policy.pt")


def weigh(cues: Tensor, action: Tensor, strikes: Tensor, penalty: float) -> tuple[Tensor, Tensor]:
    """Eq. 2 and 3: the weights, and each client's new count of strikes.

    The action is a weight for each cue, then the threshold.
    """
    scores = cues.double() @ geometry.shares(action[:-1].double())
    span = scores.max() - scores.min()
    scaled = geometry.shares((scores - scores.min()) / span if span else torch.ones_like(scores))
    passed = scaled > scaled.max() * action[-1] if span else scaled > 0
    strikes = torch.where(passed, strikes - 1, strikes + 1).clamp_min(0)
    return geometry.shares(scaled * passed * penalty ** -strikes.double()), strikes


class AdaAggRLPaper(AgentDefense):
    """The method as published. It bounds no update's length, so one miss can ruin the model.

    Args:
        images: Samples reconstructed from each update.
        steps: Steps of inversion.
        features: The feature extractor; by default `HoldoutFeatures`.
        without: Cues to switch off, among S_R, S_cl, S_cg and S_lg.
        penalty: λ; a client's weight is divided by it once for each strike.
        agent: TD3's settings.
        policy: A file that `train-paper-policy` wrote, or a checkpoint; by default the shipped one.
        action: `frozen` is the policy's. `learning` explores and goes on learning from the policy,
            and `untrained` does so from nothing. `fixed` takes 0.5 throughout and `random` draws
            an action each round, for ablations.
        rows: Of the agent's state; None for as many as the cohort has. Of another number of
            updates, some are repeated or left out.
    """

    cue_names = INVERSION_CUES
    stateful = ("features", "history", "agent", "strikes")

    def __init__(
        self,
        images: int = 16,
        steps: int = 30,
        features: Features | None = None,
        without: tuple[str, ...] = (),
        penalty: float = 1 / 0.9,
        agent: TD3Settings = TD3Settings(),  # noqa: B008
        policy: str | None = None,
        action: Literal["frozen", "learning", "untrained", "fixed", "random"] = "frozen",
        rows: int | None = ROWS,
    ) -> None:
        super().__init__(images, steps, features, without)
        check_range("defense.penalty", penalty, 1)
        check_range("defense.rows", ROWS if rows is None else rows, 1)
        self.enabled = torch.tensor([name not in without for name in self.cue_names])
        self.penalty = penalty
        self.action = action
        self.rows = rows
        self.policy = policy or SHIPPED_POLICY if action in ("frozen", "learning") else None
        self.settings = replace(agent, random_steps=0) if self.policy else agent
        self.strikes: dict[int, int] = {}

    def setup(self, server: Server) -> None:
        server.require_holdout(self)
        super().setup(server)
        cues = len(self.cue_names)
        self._rows = self.rows or server.cohort
        self.agent = Agent(self._rows * cues, cues + 1, self.settings, server.seed)
        if self.policy and not server.resumed:
            self.agent.learner.load_policy(self.policy, "defense", "agent")

    def aggregate(self, updates: Tensor, round: Round) -> Aggregate:
        inverted = self.invert(updates, round, [derive(round.seed, k) for k in round.clients])
        cues = self.history.cues(inverted, round.clients).nan_to_num(FIRST_VISIT)
        state = cues * self.enabled
        strikes = torch.tensor([self.strikes.get(k, 0) for k in round.clients])

        def update(action: Tensor) -> Tensor:
            return geometry.combine(weigh(state, action, strikes, self.penalty)[0], updates)

        with round.stopwatch("agent"):
            observation = state[torch.arange(self._rows) * len(state) // self._rows].flatten()
            self.agent.env.pose(observation, self.reward(round, update))
            action, metrics = self.act(round)
        weights, strikes = weigh(state, action, strikes, self.penalty)
        self.strikes |= dict(zip(round.clients, strikes.tolist(), strict=True))
        action = torch.cat([geometry.shares(action[:-1] * self.enabled), action[-1:]])
        return replace(
            Aggregate.mean(updates, weights),
            cues=dict(zip(self.cue_names, cues.T, strict=True)),
            scalars=metrics | self.describe(action),
            images=inverted.images,
        )

    def act(self, round: Round) -> tuple[Tensor, dict[str, float]]:
        """The action for the round that was posed, with its reward and any losses."""
        if self.action in ("learning", "untrained"):
            return self.agent.explore()
        action = self.agent.learner.act(self.agent.env.reset())["action"]
        if self.action == "random":
            action.uniform_(generator=generator(round.seed, "action"))
        return action, {"reward": self.agent.reward_of(action)}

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
