"""Cues on an absolute scale, set by the clients that have earned trust, and remembered."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from fl_lightning import geometry
from fl_lightning.defenses.adaaggrl.cues import INVERSION_CUES
from fl_lightning.state import Stateful

CUES = (*INVERSION_CUES, "direction", "trend", "length")
DIRECTION, LENGTH = CUES.index("direction"), CUES.index("length")
_FLOOR = torch.tensor([0.02] * LENGTH + [0.1])


@dataclass(frozen=True)
class Standing:
    """Each client's standardised cues `[n, cues]`, now and on average, and the usual log length."""

    now: Tensor
    usual: Tensor
    length: float


class Trust(Stateful):
    stateful = ("clients", "centre", "spread")

    def __init__(self) -> None:
        self.clients: dict[int, dict[str, Tensor]] = {}
        self.centre = torch.full((len(CUES),), torch.nan)
        self.spread = torch.full((len(CUES),), torch.nan)

    def __call__(self, cues: Tensor, clients: list[int]) -> Standing:
        blank = {
            "visits": torch.zeros(len(CUES)),
            "usual": torch.zeros(len(CUES)),
            "credit": torch.zeros(()),
            "passed": torch.tensor(True),
        }
        rows = [self.clients.get(k, blank) for k in clients]
        past = {key: torch.stack([row[key] for row in rows]) for key in blank}
        known = ~cues.isnan()
        visits = past["visits"] + known
        rate = known * (1 / visits.clamp_min(1)).clamp_min(0.1)
        excess = (cues[:, LENGTH].abs() - math.log(2)).clamp_min(0)
        credit = past["credit"].lerp(cues[:, DIRECTION] * (-2 * excess).exp(), rate[:, DIRECTION])
        everyone = torch.stack(
            [*credit, *(r["credit"] for k, r in self.clients.items() if k not in clients)]
        )
        best = everyone.topk(min(5, len(everyone))).values.mean()
        trusted = (credit > 0) & (credit > best / 2) & past["passed"]
        peers = cues[trusted]
        count = (~peers.isnan()).sum(0)
        centre = peers.nanquantile(0.5, dim=0) if len(peers) else self.centre
        fresh = (count >= 3) | self.centre.isnan()
        centre = torch.where(fresh, centre, self.centre)
        self.centre = torch.where(self.centre.isnan(), centre, self.centre.lerp(centre, 0.3))
        if len(peers):
            mad = 1.5 * (peers - centre).abs().nanquantile(0.5, dim=0)
            self.spread = torch.where(
                count >= 3,
                torch.where(self.spread.isnan(), mad, self.spread.lerp(mad, 0.1)),
                self.spread,
            )
        z = (cues - centre) / (self.spread.nan_to_num(0.1) + _FLOOR)
        z[:, LENGTH] = 0.8 - z[:, LENGTH].abs()
        z = z.nan_to_num(0).clamp(-6, 2)
        usual = past["usual"].lerp(z, rate)
        for i, k in enumerate(clients):
            self.clients[k] = {
                "visits": visits[i].clone(),
                "usual": usual[i].clone(),
                "credit": credit[i].clone(),
                "passed": past["passed"][i].clone(),
            }
        return Standing(z, usual, float(centre[LENGTH].nan_to_num(0)))

    def note(self, clients: list[int], passed: Tensor) -> None:
        for k, verdict in zip(clients, passed, strict=True):
            self.clients[k]["passed"] = verdict.clone()


def weigh(standing: Standing, action: Tensor) -> Tensor:
    score = (torch.minimum(standing.usual, standing.now / 2.5) * 2 * action[:-1]).amin(1)
    weights = torch.sigmoid(4 * (score + 2.8 - 2 * action[-1]))
    return weights * (weights >= 0.4)
