"""Recorded rounds as an environment in which any action is scored exactly."""

import math
from collections.abc import Iterable

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor
from torch.nn.functional import pad

from fl_lightning.core import geometry
from fl_lightning.defenses.adaaggrl import weighting
from fl_lightning.defenses.adaaggrl.scale import CUES
from fl_lightning.defenses.adaaggrl.trust import Trust
from fl_lightning.pretraining.recording import Recording


def replay(recordings: Iterable[Recording], size: int, without: Iterable[str] = ()) -> TensorDict:
    """Every round up to the agent's decision, padded to cohorts of `size`."""
    rounds = []
    enabled = torch.tensor([name not in without for name in CUES])
    for recording in recordings:
        trust = Trust()
        for round in recording:
            cues = round["cues"]
            products = round["products"]
            cosines = geometry.all_cosines(products)
            standing = trust.judge(cues, round["plausibility"], cosines, round["clients"])
            lengths = products.diagonal().sqrt()
            spare = size - len(products)
            limit = math.exp(standing.longest)
            factors = geometry.clip_factors(lengths, limit)
            by_client = {
                "claims": standing.claims,
                "factors": factors,
                "malicious": round["malicious"],
                "honest": ~round["malicious"],
            }
            rounds.append(
                {
                    "observation": weighting.observe(standing, enabled),
                    "shortfalls": pad(weighting.shortfalls(standing, enabled), (0, 0, 0, spare)),
                    "products": pad(products / limit**2, (0, spare, 0, spare)),
                    **{name: pad(values, (0, spare)) for name, values in by_client.items()},
                }
            )
    return TensorDict({k: torch.stack([r[k] for r in rounds]) for k in rounds[0]}, [len(rounds)])


def outcome(rounds: TensorDictBase, actions: Tensor) -> dict[str, Tensor]:
    """For each round: the result's distance from the honest mean, in lengths of the longest
    update allowed, the attackers' share of the weight, and the honest clients excluded."""
    admitted = weighting.admit(rounds["shortfalls"], actions) * rounds["claims"]
    weights = geometry.shares(admitted) * weighting.boldness(admitted)
    error = weights * rounds["factors"] - geometry.shares(rounds["honest"].double())
    square = torch.einsum("ri,rij,rj->r", error, rounds["products"], error)
    return {
        "distance": square.clamp_min(0).sqrt().float(),
        "attacker_share": (weights * rounds["malicious"]).sum(1),
        "honest_excluded": ((weights == 0) & rounds["honest"]).sum(1),
    }


def cost(rounds: TensorDictBase, actions: Tensor) -> Tensor:
    """What the policy minimises. An attacker's pull adds up over the rounds while a lost honest
    update is mostly noise, so the attackers' share counts for most."""
    result = outcome(rounds, actions)
    wronged = result["honest_excluded"] / rounds["honest"].sum(1).clamp_min(1)
    return result["distance"] + 4 * result["attacker_share"] + 0.4 * wronged
