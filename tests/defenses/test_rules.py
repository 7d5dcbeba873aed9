"""Each rule against values worked by hand."""

import math

import numpy as np
import pytest
import torch
from helpers import assembled, column, theta_of
from pytest import approx

from fl_lightning import FederatedData, UserError
from fl_lightning import defenses as D
from fl_lightning.core import geometry
from fl_lightning.defenses import Round
from fl_lightning.defenses.fedval import fedval_scores
from fl_lightning.defenses.fldetector import hessian_products, suspects

T = torch.tensor


def test_fedavg_weighs_by_shard_size():
    result = D.FedAvg()(column(1, 5), Round(sizes=[3, 1]))
    assert result.update.item() == 2
    assert result.weights.tolist() == [0.75, 0.25]


def test_long_updates_are_averaged_and_screened_too():
    updates = column(1, 5, math.inf).repeat(1, 2**21 + 3)
    assert D.FedAvg()(updates, Round(sizes=[3, 1, 1])).update.unique().tolist() == [2]


def test_oracle_averages_the_honest_and_skips_a_round_without_any():
    updates = column(1, 100, 3)
    assert D.Oracle()(updates, Round(malicious=[False, True, False])).update.item() == 2
    assert D.Oracle()(updates, Round(malicious=[True] * 3)).update.item() == 0


def test_median_of_an_even_count_is_symmetric():
    assert D.Median()(column(1, 2, 3, 10)).update.item() == 2.5
    assert D.Median()(-column(1, 2, 3, 10)).update.item() == -2.5


def test_krum_sums_squared_distances_to_n_minus_f_minus_2_neighbours():
    updates = column(2, 6, 7, 8, 9, 10, 16, 28)
    result = D.Krum(f=1)(updates)
    assert result.update.item() == 7
    assert result.weights.tolist() == [0, 0, 1, 0, 0, 0, 0, 0]
    assert D.MultiKrum(f=1)(updates).update.item() == approx(58 / 7)


def test_ties_go_to_the_lowest_index():
    assert D.Krum(f=1)(torch.ones(5, 3)).weights.tolist() == [1, 0, 0, 0, 0]


def test_trimmed_mean_does_not_cancel():
    assert D.TrimmedMean(f=1)(column(1, 2, 3, 4, 1e10)).update.item() == approx(3)


def test_distances_between_close_rows_far_from_zero():
    rows = 1000 + 0.01 * torch.randn(30, 500, generator=torch.Generator().manual_seed(0))
    exact = (rows.double()[:, None] - rows.double()).square().sum(-1)
    assert torch.allclose(geometry.squared_distances(geometry.gram(rows)), exact, 1e-4, 1e-9)


def test_clipping():
    updates = T([[3.0, 4], [0, 1], [0, 0]])
    assert D.Clipping(2)(updates).update.tolist() == approx([0.4, 2.6 / 3])
    assert D.ClippedMedian(2)(T([[3.0, 4], [30, 40], [0, 0]])).update.tolist() == approx([1.2, 1.6])


def test_fltrust_rescales_and_gives_an_opposite_update_nothing():
    result = D.FLTrust()(T([[10.0, 0], [3, 4], [-1, 0]]), Round(reference=T([2.0, 0])))
    assert result.weights.tolist() == approx([1 / 1.6, 0.6 / 1.6, 0])
    assert result.update.tolist() == approx([(2 + 0.6 * 1.2) / 1.6, 0.6 * 1.6 / 1.6])


def test_fltrust_without_any_trust_leaves_the_model():
    result = D.FLTrust()(column(-1, -2), Round(reference=T([1.0])))
    assert result.update.item() == 0
    assert result.weights.tolist() == [0, 0]


@pytest.mark.parametrize("rule", [D.FLTrust, D.FedVal, D.AdaAggRLPaper])
def test_rules_that_need_server_data_refuse_to_run_without(rule):
    with pytest.raises(UserError, match=r"data\.holdout is 0"):
        assembled(rule(), data=FederatedData(holdout=0))


def test_fedval_scores():
    # Class means 2 and 6, overall 4; the first client leads by one mean deviation throughout.
    points = fedval_scores(T([[1.0, 5], [3, 7]]), exponent=3)
    assert points.tolist() == approx([10 + 2 + 13 + 10 + 3 * 1.5**3, 10 - 2 + 7 + 10 - 3 * 1.5**3])


def test_fedval_prefers_the_update_that_lowers_the_loss():
    loop = assembled(D.FedVal())
    server, theta = loop.defense.server, theta_of(loop)
    good = server.train(theta, server.holdout, 0)
    weights = loop.defense(torch.stack([good, -50 * good]), Round(theta=theta)).weights
    assert weights[0] > weights[1]


def test_geometric_median_steps_from_the_central_majority():
    # From 3/2, the mean of 1 and 2, the distances are 1/2, 1/2 and 5/2.
    first = (1 * 2 + 2 * 2 + 4 * 0.4) / 4.4
    assert D.GeometricMedian(steps=1)(column(1, 2, 4)).update.item() == approx(first)


@pytest.mark.parametrize("lone", [0, 1e-9, -1e30])
def test_one_update_cannot_hold_the_geometric_median(lone):
    assert 13 <= D.GeometricMedian()(column(lone, *range(10, 19))).update.item() <= 14


def test_the_geometric_median_of_a_triangle_is_its_fermat_point():
    result = D.GeometricMedian()(T([[-1.0, 0], [1, 0], [0, 5]]))
    assert result.update.tolist() == approx([0, 3**-0.5], abs=1e-4)


@pytest.mark.parametrize("unit", [1e-4, 1, 1e4])
@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        (D.Clipping, (1 + 2 + 2 - 2) / 4),
        (D.CenteredClipping, (1 + 2 + 2 - 2) / 4),
        (D.ClippedMedian, 1.5),
        (lambda: D.Chain([D.Clip()], D.FedAvg()), (1 + 2 + 2 - 2) / 4),
    ],
)
def test_the_default_limit_is_the_rounds_median_length(rule, expected, unit):
    assert rule()(unit * column(1, 2, 3, -50)).update.item() == approx(unit * expected)


def test_bulyan():
    # Krum takes 4, 2, 7, 0 and 11 in turn; the three nearest their median, 4, are 2, 4 and 7.
    result = D.Bulyan(f=1)(column(0, 2, 4, 7, 11, 16, 100))
    assert result.update.item() == approx(13 / 3)
    assert result.weights.tolist() == approx([0.2] * 5 + [0, 0])


def test_centered_clipping_starts_from_its_last_result():
    rule = D.CenteredClipping(tau=2)
    assert rule(column(1, 10)).update.item() == approx(1.5)
    assert rule(column(1, 10)).update.item() == approx(1.5 + (-0.5 + 2) / 2)


def test_dnc_drops_the_farthest_along_the_main_axis():
    result = D.DnC(f=1)(T([[0.0, 1], [0, -1], [1, 0], [20, 0]]))
    assert result.update.tolist() == approx([1 / 3, 0])


def test_signguard_filters_by_length_and_by_signs():
    usual = T([1.0, 1, 1, -1])
    nearly = T([1.0, 1, -1, -1])
    updates = torch.stack([usual, usual, 2 * usual, 50 * usual, nearly, -usual.abs()])
    result = D.SignGuard(share=1)(updates)
    assert result.weights.tolist() == approx([1 / 3] * 3 + [0] * 3)
    assert result.update.tolist() == approx(usual.tolist())


def test_flame_keeps_the_majority_clips_and_adds_noise():
    updates = T([[0.0, 1], [0, 1.1], [0, 1.2], [-30, 0], [-10, -20]])
    result = D.FLAME(noise=0)(updates, Round(theta=T([10.0, 0])))
    assert result.weights.tolist() == approx([1 / 3] * 3 + [0, 0])
    assert result.update.tolist() == approx([0, 1.1])
    wide = torch.full((1, 40_000), 0.01)  # of length 2
    noisy = D.FLAME(noise=0.5)(wide, Round(theta=torch.zeros(40_000)))
    assert noisy.update.std().item() == approx(1, rel=0.02)


def test_foolsgold_cuts_off_sybils_and_remembers():
    rule = D.FoolsGold()
    result = rule(T([[1.0, 0, 0], [1, 0, 0], [0, 1, 0]]))
    assert result.update.tolist() == approx([0, 1 / 3, 0])
    # The sums are now (1, 0, 1), (1, 0, -1) and (0, 2, 0): no two alike.
    assert rule(T([[0.0, 0, 1], [0, 0, -1], [0, 1, 0]])).weights.tolist() == approx([1 / 3] * 3)


def test_foolsgold_pardons_and_takes_the_logit():
    # Cosines: 0.6 between the first two; the third is 0.28 from the first, pardoned by 0.28/0.6.
    weights = D.FoolsGold()(T([[1.0, 0, 0], [0.6, 0.8, 0], [0.28, 0, 0.96]])).weights
    share = 0.4 / (1 - 0.28 * 0.28 / 0.6)
    score = math.log(share / (1 - share)) + 0.5
    assert weights.tolist() == approx([v / (2 * score + 1) for v in (score, score, 1)], rel=1e-4)


def test_compact_lbfgs_equals_the_bfgs_recursion():
    draw = torch.Generator().manual_seed(0)
    s, root = torch.randn(3, 6, generator=draw).double(), torch.randn(6, 6, generator=draw).double()
    y = s @ (root @ root.T)
    matrix = torch.eye(6).double() * (y[-1] @ s[-1]) / (s[-1] @ s[-1])
    for step, change in zip(s, y, strict=True):
        image = matrix @ step
        matrix += change.outer(change) / (change @ step) - image.outer(image) / (step @ image)
    assert torch.allclose(hessian_products(s, y, torch.eye(6)), matrix)


def test_the_gap_statistic_flags_only_a_clear_second_cluster():
    assert suspects(np.array([0.1, 0.11, 0.12, 0.1, 0.9, 0.91]), 0).tolist() == [0] * 4 + [1] * 2
    assert not suspects(np.full(6, 0.3), 0).any()
    assert not suspects(np.random.default_rng(0).normal(size=60), 0).any()


def test_fldetector_excludes_clients_that_do_not_follow_a_quadratic_loss():
    draw = torch.Generator().manual_seed(0)
    optima, theta = torch.randn(10, 20, generator=draw), torch.full((20,), 5.0)
    rule = D.FLDetector(start=2, window=3)
    for index in range(8):
        updates = 0.1 * (optima - theta)
        updates[:2] = torch.randn(2, 20, generator=draw)
        result = rule(updates, Round(theta=theta, index=index))
        theta = theta + result.update
    assert result.weights.tolist() == approx([0, 0] + [1 / 8] * 8)


def test_preaggregators():
    updates = column(1, 2, 4, 100)
    assert D.NNM(f=1)(updates)[0].flatten().tolist() == approx([7 / 3] * 3 + [106 / 3])
    assert D.ARC(f=1)(updates)[0].flatten().tolist() == approx([1, 2, 4, 4])
    assert D.Clip(3)(updates)[0].flatten().tolist() == approx([1, 2, 3, 3])
    means, mixing = D.Bucketing(2)(column(1, 2, 4, 8, 16))
    assert (mixing > 0).sum(0).tolist() == [1] * 5
    assert (means.flatten() @ T([2.0, 2, 1])).item() == 31


def test_a_chain_traces_the_weights_back_to_the_clients():
    result = D.Chain([D.NNM(f=1)], D.Krum(f=0))(column(1, 2, 4, 100))
    assert result.update.item() == approx(7 / 3)
    assert result.weights.tolist() == approx([1 / 3] * 3 + [0])


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (D.Krum(f=4), r"n > 2f \+ 2.* at most 3"),
        (D.Bulyan(f=2), r"n ≥ 4f \+ 3.* at most 1"),
        (D.Chain([D.Bucketing()], D.Krum(f=2)), "n = 5"),
        (D.Chain([D.Bucketing()], D.FoolsGold()), "follows each client"),
    ],
)
def test_broken_bounds_are_refused_before_the_first_round(rule, message):
    with pytest.raises(UserError, match=message):
        assembled(rule, clients_per_round=10)


def test_f_is_lowered_when_dropped_updates_break_the_bound():
    result = D.TrimmedMean(f=2)(column(1, 2, 9, math.nan, math.inf))
    assert result.update.item() == 2
