"""AdaAggRL with safeguards."""

import math
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Literal

import torch
from torch import Tensor

from fl_lightning.core import geometry
from fl_lightning.core.seeding import generator
from fl_lightning.defenses.adaaggrl import weighting
from fl_lightning.defenses.adaaggrl.agent import Agent
from fl_lightning.defenses.adaaggrl.bearings import Bearings
from fl_lightning.defenses.adaaggrl.cues import INVERSION_CUES, History, Inverted
from fl_lightning.defenses.adaaggrl.effects import try_out
from fl_lightning.defenses.adaaggrl.features import Features
from fl_lightning.defenses.adaaggrl.scale import CUES
from fl_lightning.defenses.adaaggrl.shared import AgentDefense
from fl_lightning.defenses.adaaggrl.trust import QUORUM, Trust
from fl_lightning.defenses.adaaggrl.vetting import PLAUSIBLE
from fl_lightning.defenses.base import Aggregate
from fl_lightning.defenses.server import Round, Server
from fl_lightning.rl import TD3Settings

SHIPPED_POLICY = Path(__file__).with_name("policy.pt")

# An action changes no later cue, so each round stands alone and nothing is discounted.
SETTINGS = TD3Settings(hidden=(64, 64), gamma=0, random_steps=0)
# How far learning in a run may take an action. Its reward sees one round, and misses slow poison.
LEEWAY = 0.05


def all_cues(
    added: Tensor,
    plausibility: Tensor,
    inverted: Inverted | None,
    history: History,
    clients: list[int],
) -> Tensor:
    """The paper's cues, then the added ones. The cohort's mean is that of its plausible updates,
    and with fewer than three of them nothing is compared with it."""
    if inverted is None:
        return torch.nn.functional.pad(added, (len(INVERSION_CUES), 0), value=torch.nan)
    plausible = plausibility > PLAUSIBLE
    published = history.cues(inverted, clients, plausible)
    if plausible.sum() < QUORUM:
        published[:, INVERSION_CUES.index("S_cg") :] = torch.nan
    return torch.cat([published, added], 1)


class AdaAggRL(AgentDefense):
    """The published parts, judged against the server's own update and trusted clients, with memory
    and a bound on length.

    Args:
        images: Samples reconstructed from each update.
        steps: Steps of inversion.
        features: The feature extractor; by default `HoldoutFeatures`.
        without: Cues to switch off, among S_R, S_cl, S_cg, S_lg, direction, trend, progress,
            agreement, peers, focus, length and originality.
        policy: A file that `train-policy` wrote, or a checkpoint; by default the shipped one.
        action: `learning` goes on learning from the holdout, if there is one. `frozen` does not.
            `fixed` takes 0.5 throughout and `random` draws an action each round, for ablations.
        vet: Whether a record of implausible updates costs a client weight, whatever the action.
    """

    cue_names = CUES
    stateful = ("features", "history", "bearings", "trust", "agent", "prior")

    def __init__(
        self,
        images: int = 16,
        steps: int = 3,
        features: Features | None = None,
        without: tuple[str, ...] = (),
        policy: str | None = None,
        action: Literal["learning", "frozen", "fixed", "random"] = "learning",
        vet: bool = True,
    ) -> None:
        super().__init__(images, steps, features, without)
        self.policy = Path(policy or SHIPPED_POLICY)
        self.action = action
        self.vet = vet
        self.bearings = Bearings()
        self.trust = Trust()

    def setup(self, server: Server) -> None:
        super().setup(server)
        self.agent = Agent(weighting.OBSERVATIONS, weighting.ACTIONS, SETTINGS, server.seed)
        if self.action in ("learning", "frozen") and not server.resumed:
            self.agent.learner.load_policy(self.policy, "defense", "agent")
        self.prior = deepcopy(self.agent.learner.actor.module)

    def take_bearings(self, updates: Tensor, round: Round) -> None:
        """Train the server's own updates. They are references, and never added to the model.

        A client with few classes steps many times farther than the balanced holdout does, most of
        all early on. An update from one class of the holdout shows how far that can honestly be.
        """
        holdout = self.server.holdout
        if not len(holdout):
            reputable = self.trust.reputable(round.clients)
            peers = updates[reputable] if reputable.any() else updates
            self.bearings.advance(round.model, self.bearings.stand_in(peers), round.index)
            return
        label = holdout.labels[round.index % len(holdout)]
        one_class = holdout[(holdout.labels == label).nonzero().flatten()]
        one_class = one_class if self.server.executor.task.has_classes else holdout
        anchor, lopsided = (
            self.server.train(round.model, samples, round.seed, round.index).nan_to_num(0, 0, 0)
            for samples in (holdout, one_class)
        )
        self.bearings.advance(round.model, anchor, round.index, geometry.norms(lopsided).item())

    def aggregate(self, updates: Tensor, round: Round) -> Aggregate:
        with round.stopwatch("anchor"):
            self.take_bearings(updates, round)
        products = geometry.gram(updates)
        inverted = None
        if self.enabled[: len(INVERSION_CUES)].any():
            # One start for all, so that the reconstructions differ only by the updates.
            inverted = self.invert(updates, round, [round.seed] * len(updates))
        effects = try_out(self.server, updates, round)
        added, plausibility = self.bearings.cues(updates, products, effects)
        cues = all_cues(added, plausibility, inverted, self.history, round.clients)
        cosines = geometry.all_cosines(products).cpu()
        standing = self.trust.judge(cues, plausibility, cosines, round.clients)
        shortfalls = weighting.shortfalls(standing, self.enabled)
        claims = standing.claims if self.vet else standing.originality
        sizes = torch.tensor(round.sizes)
        limit = self.bearings.unit * math.exp(standing.longest)
        factors = geometry.clip_factors(products.diagonal().sqrt(), limit)

        def result(action: Tensor) -> Aggregate:
            admitted = weighting.admit(shortfalls, action) * claims
            return Aggregate.mean(
                updates, admitted * sizes, factors * weighting.boldness(admitted).item()
            )

        observation = weighting.observe(standing, self.enabled)
        metrics: dict[str, float] = {}
        with round.stopwatch("agent"):
            if self.action == "learning" and len(self.server.holdout):
                # The noisy action is scored on the holdout only; the model never gets it.
                reward = self.reward(round, lambda action: result(action).update)
                _, metrics = self.agent.explore(observation, reward)
            prior = self.prior(observation).detach()
            action = self.agent.decide(observation).clamp(prior - LEEWAY, prior + LEEWAY)
            if self.action == "random":
                action.uniform_(generator=generator(round.seed, "action"))
        logged = [*cues.T, standing.originality, plausibility]
        return replace(
            result(action),
            cues=dict(zip((*CUES, "plausibility"), logged, strict=True)),
            scalars=metrics | self.describe(action),
            images=inverted.images if inverted else None,
        )
