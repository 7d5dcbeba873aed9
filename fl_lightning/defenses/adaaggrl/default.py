"""AdaAggRL with more cues, a fitted scorer and a bound on length."""

from pathlib import Path
from typing import Any, Literal

import torch
from lightning.pytorch.utilities import rank_zero_only
from torch import Tensor

from fl_lightning.core import geometry
from fl_lightning.core.layout import apply_update
from fl_lightning.core.seeding import generator, seeded
from fl_lightning.defenses.adaaggrl.cues import INVERSION_CUES
from fl_lightning.defenses.adaaggrl.features import Features
from fl_lightning.defenses.adaaggrl.measured import MeasuringDefense
from fl_lightning.defenses.adaaggrl.measuring import CUES
from fl_lightning.defenses.adaaggrl.policy import SHIPPED_POLICY, Policy
from fl_lightning.defenses.adaaggrl.records import Records
from fl_lightning.defenses.adaaggrl.scorer import scorer_inputs
from fl_lightning.defenses.adaaggrl.settings import Settings
from fl_lightning.defenses.adaaggrl.weighting import ACTIONS, WeightingEnv
from fl_lightning.defenses.base import Aggregate
from fl_lightning.defenses.server import Round, Server

_LITTLE = 0.25  # of its weight under FedAvg, below which a client is told why
_SHARES = tuple(4.0**-power for power in range(1, 7))  # of a ruinous step, that are tried in turn


class AdaAggRL(MeasuringDefense):
    """Measures each update, scores it by a network that was fitted on many federations, and has a
    TD3 agent turn the scores into weights.

    Args:
        images: Samples reconstructed from each update.
        steps: Steps of inversion.
        features: The feature extractor; by default `HoldoutFeatures`.
        without: Cues to switch off, such as S_R.
        policy: A file that `train-policy` wrote, or a checkpoint; by default the shipped one.
        action: `frozen` is the agent's. `fixed` takes 0.5 throughout and `random` draws an action
            each round, for ablations.
        vet: Whether a client's earlier scores and strikes count against it.
        settings: The numbers that are set by hand.
    """

    stateful = ("features", "history", "measurer", "records", "standing", "policy")

    def __init__(
        self,
        images: int = 16,
        steps: int = 3,
        features: Features | None = None,
        without: tuple[str, ...] = (),
        policy: str | None = None,
        action: Literal["frozen", "fixed", "random"] = "frozen",
        vet: bool = True,
        settings: Settings = Settings(),  # noqa: B008
    ) -> None:
        super().__init__(images, steps, features, without, settings)
        self.policy_file = policy
        self.action = action
        self.vet = vet
        self.settings = settings
        self.records = Records(settings.memory)

    def setup(self, server: Server) -> None:
        super().setup(server)
        own = self.policy_file and not server.resumed
        with seeded("policy"):
            self.policy = Policy().load(Path(str(self.policy_file)) if own else SHIPPED_POLICY)
        self.env = WeightingEnv(self.settings, self.vet)
        self.standing = self.env.standing

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if notice := state.get("notice"):
            rank_zero_only(print)(notice)
        super().load_state_dict(self.state_dict() | state)

    @torch.no_grad()
    def _act(self, round: Round) -> Any:
        """The environment's step, for the cohort that was posed."""
        state = self.policy.actor(self.env.reset())
        if self.action == "fixed":
            state["action"].fill_(0.5)
        elif self.action == "random":
            state["action"].uniform_(generator=generator(round.seed, "action"))
        return self.env.step(state)

    def aggregate(self, updates: Tensor, round: Round) -> Aggregate:
        cues, images = self.measure(updates, round)
        with round.stopwatch("agent"):
            inputs = scorer_inputs(cues, round.clients, self.records)
            cues["score"] = self.policy.scorer(inputs).detach()
            cues["norm"] = geometry.norms(updates).cpu()
            cues["samples"] = torch.tensor(round.sizes, dtype=torch.float64)
            self.env.pose(round.clients, cues)
            step = self._act(round)
        weights = step["next", "weights"]
        update = geometry.combine(weights * step["next", "factors"], updates)
        share = self._bearable_share(update, round)
        actions = zip(ACTIONS, step["action"].tolist(), strict=True)
        return Aggregate(
            share * update,
            weights.float().to(updates.device),
            cues={name: cues[name] for name in ("score", *INVERSION_CUES, *CUES)},
            scalars={f"action/{name}": value for name, value in actions} | {"step_share": share},
            images=images,
            reasons=self._reasons(
                inputs, cues["score"], weights < _LITTLE * geometry.shares(cues["samples"])
            ),
        )

    def _bearable_share(self, update: Tensor, round: Round) -> float:
        """In a cohort without an honest client, no update looks odd beside the others."""
        samples = self.server.holdout[: self.settings.samples]
        if not samples:
            return 1.0

        def loss(share: float) -> float:
            return self.server.executor.loss(apply_update(round.model, share * update), samples)

        before = loss(0)
        if loss(1) <= self.settings.ruin * before:
            return 1.0
        return next(
            (share for share in _SHARES if loss(share) <= self.settings.setback * before), 0
        )

    def _reasons(self, inputs: Tensor, scores: Tensor, excluded: Tensor) -> list[str]:
        if not excluded.any():
            return []
        now = self.policy.scorer.reasons(inputs)
        earlier = self.env.evidence > scores + self.settings.margin / 2
        return [
            ("its earlier updates looked poisoned" if before else f"its update {reason}") * out
            for reason, before, out in zip(now, earlier.tolist(), excluded.tolist(), strict=True)
        ]
