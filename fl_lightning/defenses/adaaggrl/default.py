"""AdaAggRL with safeguards."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from fl_lightning import geometry
from fl_lightning.defenses.adaaggrl.agent import Agent
from fl_lightning.defenses.adaaggrl.features import Features
from fl_lightning.defenses.adaaggrl.shared import AgentDefense
from fl_lightning.defenses.adaaggrl.trust import CUES, Trust, weigh
from fl_lightning.defenses.base import Aggregate
from fl_lightning.rl import TD3Settings
from fl_lightning.server import Round, Server


class AdaAggRL(AgentDefense):
    cue_names = CUES
    stateful = ("inversion", "agent", "trust", "trend")

    def __init__(
        self,
        images: int = 16,
        steps: int = 10,
        inversion_lr: float = 0.05,
        features: Features | None = None,
        without: tuple[str, ...] = (),
    ) -> None:
        super().__init__(images, steps, inversion_lr, features, without)
        self.trust = Trust()
        self.trend = torch.zeros(())

    def setup(self, server: Server) -> None:
        super().setup(server)
        self.agent = Agent(4 * len(CUES), len(CUES) + 1, TD3Settings(random_steps=0), server.seed)

    def aggregate(self, updates: Tensor, round: Round) -> Aggregate:
        with round.stopwatch("anchor"):
            anchor = self.server.train(round.model, self.server.holdout, round.seed)
        self.trend = 0.9 * self.trend.to(anchor.device) + 0.1 * geometry.unit(anchor)
        inverted, images = self.invert(updates, round, [round.seed] * len(updates))
        lengths, unit = geometry.norms(updates), geometry.norms(anchor)
        added = [
            geometry.cosines(updates, anchor),
            geometry.cosines(updates, self.trend),
            (lengths / unit).log().nan_to_num(0).clamp(-20, 20),
        ]
        cues = torch.cat([inverted, torch.stack(added, 1).float().cpu()], 1)
        standing = self.trust(cues, round.clients)
        factors = geometry.clip_factors(lengths, 1.2 * unit * math.exp(standing.length))

        def result(action: Tensor) -> Aggregate:
            return Aggregate.mean(
                updates, weigh(standing, action) * torch.tensor(round.sizes), factors
            )

        observation = torch.cat(
            [
                standing.now.mean(0),
                standing.now.amin(0),
                standing.usual.mean(0),
                standing.usual.amin(0),
            ]
        )
        with round.stopwatch("agent"):
            _, figures = self.agent.explore(
                observation, self.reward(round, lambda a: result(a).update)
            )
            action = self.agent.decide(observation)
        self.trust.note(round.clients, weigh(standing, action) > 0)
        return replace(
            result(action),
            cues=dict(zip(CUES, cues.T, strict=True)),
            scalars=figures | self.describe(action),
            images=images,
        )
