"""FLDetector: Zhang et al., KDD 2022, for cohorts that change from round to round."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fl_lightning.core import geometry
from fl_lightning.core.errors import check_range
from fl_lightning.core.seeding import derive
from fl_lightning.defenses.base import Aggregate, Defense
from fl_lightning.defenses.median import Median
from fl_lightning.defenses.server import Round, Server

_MOST_NUMBERS = 2**27  # in all clients' last updates
_NARROWEST = 1024  # sketch


def hessian_products(steps: Tensor, changes: Tensor, vectors: Tensor) -> Tensor:
    """L-BFGS's B times each of `vectors`, from rows s and y, oldest first (compact form)."""
    s = steps.double()
    y = changes.double()
    v = vectors.double()
    sigma = geometry.ratio(y[-1] @ s[-1], s[-1] @ s[-1])
    sy = s @ y.T
    lower = sy.tril(-1)
    middle = torch.cat(
        [torch.cat([sigma * s @ s.T, lower], 1), torch.cat([lower.T, -sy.diag().diag()], 1)]
    )
    outer = torch.cat([sigma * s, y])
    return sigma * v - v @ outer.T @ torch.linalg.pinv(middle) @ outer


def suspects(scores: np.ndarray, seed: int) -> np.ndarray:
    """The higher of two clusters, if the gap statistic prefers two to one."""
    from sklearn.cluster import KMeans  # slow to import

    if len(scores) < 3 or np.ptp(scores) < 1e-12:
        return np.zeros(len(scores), dtype=bool)
    scaled = (scores - scores.min()) / np.ptp(scores)
    samples = [scaled, *np.random.default_rng(seed).random((10, len(scores)))]
    fits = [KMeans(2, init=[[x.min()], [x.max()]]).fit(x[:, None]) for x in samples]
    one = np.array([x.var() * len(x) for x in samples])
    two = np.array([fit.inertia_ for fit in fits]).clip(1e-12)
    gap_one, gap_two = (np.log(w[1:].mean() / w[0]) for w in (one, two))
    return (fits[0].labels_ == 1) & (gap_one < gap_two - 1.1**0.5 * np.log(two[1:]).std())


class FLDetector(Defense):
    """Excludes clients whose updates keep differing from what their last one predicts.

    It keeps each client's last update and the model that it was made from. Where all clients'
    would take over 0.5 GB, it works on sketches of them.

    Args:
        rule: Aggregates the others; by default `Median`.
        start: Rounds before scoring begins.
        window: Rounds behind the Hessian's estimate and behind a client's score.
    """

    stateful = ("rule", "models", "results", "last", "errors", "scored")
    follows_clients = True

    def __init__(self, rule: Defense | None = None, start: int = 50, window: int = 10) -> None:
        check_range("defense.start", start, 0)
        check_range("defense.window", window, 1)
        self.rule = rule or Median()
        self.start = start
        self.window = window
        self.models: list[Tensor] = []
        self.results: list[Tensor] = []
        self.last: dict[int, tuple[Tensor, Tensor]] = {}
        self.errors: dict[int, list[float]] = {}
        self.scored = 0
        self._width = _MOST_NUMBERS

    def setup(self, server: Server) -> None:
        super().setup(server)
        self.rule.setup(server)
        clients = server.cohort / server.executor.client.participation
        self._width = max(_NARROWEST, int(_MOST_NUMBERS / clients))

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.models = [*map(self._sketch, self.models)]
        self.results = [*map(self._sketch, self.results)]
        self.last = {k: (self._sketch(u), self._sketch(w)) for k, (u, w) in self.last.items()}

    def _sketch(self, rows: Tensor) -> Tensor:
        return geometry.sketch(rows, self._width).cpu()

    def aggregate(self, updates: Tensor, round: Round) -> Aggregate:
        theta = self._sketch(round.model[: updates.shape[1]]).clone()
        rows = self._sketch(updates)
        if round.index >= self.start and len(self.models) > 1:
            self._score(theta, rows, round.clients)
        self.last |= {k: (row.clone(), theta) for k, row in zip(round.clients, rows, strict=True)}
        scores = {k: sum(errors) / len(errors) for k, errors in self.errors.items()}
        flagged = {}
        if self.scored >= self.window:
            found = suspects(np.array(list(scores.values())), derive(round.seed, "gap"))
            flagged = dict(zip(scores, found.tolist(), strict=True))
        kept = torch.tensor([not flagged.get(k) for k in round.clients], device=updates.device)
        result = self.rule.aggregate_some(updates, round, kept)
        self.models = [*self.models[-self.window :], theta]
        self.results = [*self.results[-self.window :], self._sketch(result.update)]
        suspicion = torch.tensor([scores.get(k, torch.nan) for k in round.clients])
        weights = geometry.shares(kept.float()) if result.weights is None else result.weights
        return replace(result, weights=weights, cues=result.cues | {"suspicion": suspicion})

    def _score(self, theta: Tensor, updates: Tensor, clients: list[int]) -> None:
        if not (rows := [row for row, k in enumerate(clients) if k in self.last]):
            return
        earlier = zip(*(self.last[clients[row]] for row in rows), strict=True)
        last, models = map(torch.stack, earlier)
        steps = torch.stack(self.models).diff(dim=0)
        changes = -torch.stack(self.results).diff(dim=0)
        predicted = last - hessian_products(steps, changes, theta - models)
        errors = geometry.norms(predicted - updates[rows])
        errors = geometry.ratio(errors, errors.median())  # a share would vary with their number
        for row, error in zip(rows, errors.tolist(), strict=True):
            self.errors[clients[row]] = [*self.errors.get(clients[row], []), error][-self.window :]
        self.scored += 1
