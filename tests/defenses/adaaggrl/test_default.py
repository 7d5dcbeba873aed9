"""The default's weights, and how it fares on small federations as they come."""

import pytest
import torch
from helpers import assembled, fit, play, rows
from pytest import approx
from tensordict import TensorDict

from fl_lightning import defenses as D
from fl_lightning.defenses.adaaggrl.measuring import FACTS
from fl_lightning.defenses.adaaggrl.records import Records
from fl_lightning.defenses.adaaggrl.settings import Settings
from fl_lightning.defenses.adaaggrl.weighting import WeightingEnv

T = torch.tensor


def step(env, scores, clients=None, norms=None, samples=None, action=(0.5, 1.0, 0.0)):
    ones = [1.0] * len(scores)
    cohort = TensorDict({name: T(ones) for name in FACTS}, len(scores))
    cohort["score"] = T(scores).float()
    cohort["norm"] = T(norms or ones).double()
    cohort["samples"] = T(samples or ones).double()
    env.pose(clients or list(range(len(scores))), cohort)
    result = env.step(env.reset().set("action", T(action)))["next"]
    return result["weights"].tolist(), result["factors"].tolist()


def test_weights_fall_over_the_margin_and_follow_the_sizes():
    weights, _ = step(WeightingEnv(Settings()), [-9, -2, 0], samples=[1, 8, 8])
    assert weights == approx([1 / 3, 2 / 3, 0])


@pytest.mark.parametrize(("score", "expected"), [(-30, [1, 2, 3, 3]), (-4, [1, 2**0.5, 2, 2**1.5])])
def test_a_large_site_earns_its_weight_as_far_as_it_looks_clearly_honest(score, expected):
    env = WeightingEnv(Settings())
    rounds = [step(env, [-9, -9, score], samples=[1, 1, 3])[0] for _ in range(4)]
    assert [weights[2] / weights[0] for weights in rounds] == approx(expected)


def test_a_new_giant_weighs_as_a_quarter_of_a_cohort_of_median_clients():
    weights, _ = step(WeightingEnv(Settings()), [-9] * 12, samples=[1] * 10 + [2, 100])
    assert weights == approx([1 / 15] * 10 + [2 / 15, 3 / 15])


def test_a_length_is_judged_by_the_shards_size_and_by_admitted_clients():
    env = WeightingEnv(Settings())
    scores = [-9, -9, -9, -9, 9, 9, 9]
    norms = [1, 1, 10, 4, 99, 99, 99]
    _, factors = step(env, scores, norms=norms, samples=[1, 1, 100, 1, 1, 1, 1])
    assert factors[:4] == approx([1, 1, 1, 0.25])
    assert step(env, [-9], [8], norms=[30])[1] == approx([0.1])


def test_a_bad_record_lasts_and_a_new_name_is_no_advantage():
    env = WeightingEnv(Settings())
    step(env, [-9, 19])
    weights, _ = step(env, [-9, -9, -9])
    assert weights == approx([4 / 7, 0, 3 / 7])


def test_strikes_cost_weight_later():
    env = WeightingEnv(Settings())
    step(env, [-9, -2])
    weights, _ = step(env, [-9, -9], action=(0.5, 1, 1))
    assert weights[1] / weights[0] == approx(1 - 0.75 * 0.9)


def test_a_record_is_a_mean_that_forgets():
    records = Records(memory=2)
    means = [records.add([7], T([[value]]))[1].item() for value in (4.0, 2.0, 7.0)]
    assert means == [4, 3, 5]


def test_the_weights_that_are_applied_are_the_environments():
    loop = assembled(defense := D.AdaAggRL())
    steps = []
    real = defense.env.step
    defense.env.step = lambda state: steps.append(real(state)) or steps[-1]
    ((_, result),) = play(loop, 1)
    assert result.weights.tolist() == approx(steps[0]["next", "weights"].tolist())
    assert list(result.scalars.values()) == [*steps[0]["action"].tolist(), 1]  # the whole step


def test_every_exclusion_has_a_reason(tmp_path):
    fit(tmp_path, 3, "--attack=LMP", "--model.attackers_per_round=2")
    visits = rows(tmp_path, "clients.csv")
    assert all(v["reason"].startswith("its ") for v in visits if v["weight"] == "0")
    assert not any(v["reason"] for v in visits if float(v["weight"]) > 0.05)
    assert any(visit["reason"] for visit in visits)
