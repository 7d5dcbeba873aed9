"""Rules against backdoors, and spectral and validating ones, on values worked by hand."""

from functools import partial
from types import SimpleNamespace

import pytest
import torch
from helpers import Stateful, assembled, column, play

from fl_lightning import UserError
from fl_lightning import defenses as D
from fl_lightning.core import geometry
from fl_lightning.defenses import Round
from fl_lightning.defenses.deepsight import class_shares
from fl_lightning.defenses.lasa import usual_rows
from fl_lightning.defenses.mars import calmer_group, wasserstein
from fl_lightning.defenses.multi_metrics import divergences, whitened_scores
from fl_lightning.networks import MLP


def rows(*values):
    return torch.tensor(values, dtype=torch.float32)


def test_median_scores():
    scores = geometry.median_scores(rows(1, 2, 3, 4, 10)).abs()
    assert scores.tolist() == pytest.approx([0.63, 0.32, 0, 0.32, 2.21], abs=0.01)
    assert not geometry.median_scores(rows(2, 2)).any()


def test_alignins():
    updates = torch.nn.functional.pad(rows((2, 1), (1, 2), (2, 2), (4, 4), (-2, -1)), (0, 2))
    result = D.AlignIns(share=0.5)(updates, Round(theta=torch.ones(4)))
    assert result.weights.tolist() == [0.25] * 4 + [0]
    assert result.update.tolist() == pytest.approx([1.541, 1.541, 0, 0], abs=1e-3)


def test_multi_metrics():
    assert divergences(column(0, 1, 3), torch.ones(1))[:, 2].tolist() == [4, 3, 5]
    x = torch.rand(6, 3, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    expected = (x @ x.T.cov().inverse() * x).sum(1)
    assert torch.allclose(whitened_scores(x * rows(1e-9, 1, 1e6)), expected)


def test_rlr():
    assert D.RLR(3)(rows((1, 1), (1, -1), (1, 2), (1, -1))).update.tolist() == [1, -0.25]


def test_lasa_drops_a_client_from_one_tensor_only():
    assert usual_rows(column(1, 2, 3, 4, 10), 1).tolist() == [True] * 4 + [False]
    loop = assembled(rule := D.LASA(sparsity=0), network=partial(MLP, depth=0))
    updates = torch.ones(5, len(loop.theta()))
    updates[4, -10:] = -1
    result = rule(updates)
    assert torch.allclose(result.update, torch.tensor(1.0))
    assert result.weights[4].item() == pytest.approx(0.2 * 7840 / 7850)


@pytest.mark.parametrize(("rule", "result"), [(D.CAF, 1.545), (D.SMEA, 1.5), (D.MDA, 1.5)])
def test_spectral_and_subset_rules(rule, result):
    updates = column(0, 1, 2, 3, 20)
    assert rule(1)(updates).update.item() == pytest.approx(result, abs=1e-3)
    assert rule(0)(updates).update.item() == pytest.approx(5.2)


def test_too_many_subsets_are_refused():
    with pytest.raises(UserError, match="too many"):
        D.SMEA(10).check(50)


@pytest.mark.parametrize(("losses", "kept"), [((1, 2, 3, 4, 10), 4), ((-4, 2, 3, 4, 5), 5)])
def test_masa_excludes_high_losses_only(losses, kept):
    loop = assembled(rule := D.MASA())
    assert rule.unlearning_loss(loop.theta(), 0) > 5 * loop.federation.executor.loss(
        loop.theta(), rule.server.holdout
    )
    each = iter(rows(*losses))
    rule.unlearning_loss = lambda theta, seed: next(each)
    result = rule(torch.zeros(5, len(loop.theta())), Round(theta=loop.theta()))
    assert (result.weights > 0).tolist() == [True] * kept + [False] * (5 - kept)


def test_mars():
    energies = rows((1, 2, 3, 4, 5), (5, 5, 3, 2, 2), (1, 1, 1, 1, 1)).double()
    assert wasserstein(energies)[0].tolist() == pytest.approx([0, 0.4, 2])
    assert calmer_group(energies, 0.03).tolist() == [False, False, True]
    assert calmer_group(energies, 3).all()
    loop = assembled(rule := D.MARS(), network=Stateful)
    loop.network[0].weight.data.fill_(0.5)  # a kernel of length 2
    loop.network[1].weight.data = rows(1, -6, 2)
    loop.network[1].running_var.fill_(4)
    assert rule.energies(loop.theta()).tolist() == pytest.approx([6], rel=1e-4)


def test_weak_dp():
    updates = torch.rand(3, 10_000, generator=torch.Generator().manual_seed(0))
    clipped = D.Clipping(2)(updates).update
    assert torch.equal(D.WeakDP(2, 0)(updates).update, clipped)
    assert (D.WeakDP(2, 0.025)(updates).update - clipped).norm() == pytest.approx(2.5, rel=0.03)


def test_deepsight():
    shares, counts = class_shares(rows((3, 1, 0), (1, 1, 1)))
    assert shares[0].tolist() == pytest.approx([0.9, 0.1, 0])
    assert counts.tolist() == [1, 3]
    loop = assembled(rule := D.DeepSight(), network=partial(MLP, depth=0))
    updates = 1e-3 * torch.randn(7, 7850, generator=torch.Generator().manual_seed(0))
    updates[:2] *= 0.1
    updates[:2, :784] = 0.01  # all on one class
    assert (rule(updates, Round(theta=loop.theta())).weights > 0).tolist() == [False] * 2 + [
        True
    ] * 5


def test_foundationfl():
    assert D.FoundationFL(2)(column(1, 2, 4, 7, 20)).update.item() == 7


def test_zeno():
    rule = D.Zeno(1, penalty=0.1)
    executor = SimpleNamespace(loss=lambda theta, samples: theta.item() ** 2)
    rule.setup(D.Server(executor, [0], 3, 1))
    result = rule(column(-0.5, -1, 1), Round(theta=torch.ones(1)))
    assert result.cues["descent"].tolist() == pytest.approx([0.725, 0.9, -3.1])
    assert result.update.item() == -0.75


def test_the_indicator_excludes_a_client_who_returns_the_model_unchanged():
    rule = D.BackdoorIndicator(start=0, samples=40, lr=0.02, penalty=0)
    loop = assembled(rule, network=partial(MLP, 16, 1))
    untrained = loop.theta()
    play(loop, 1)
    updates = torch.stack([0 * untrained, untrained - loop.theta()])
    assert rule(updates, Round(theta=loop.theta())).weights.tolist() == [0, 1]


def test_fine_tuning():
    def loss(defense, rounds):
        loop = assembled(defense, network=partial(MLP, 16))
        play(loop, rounds)
        return loop.federation.executor.loss(loop.theta(), defense.server.holdout)

    assert loss(D.FineTuning(D.Median(), every=1, epochs=0), 1) == loss(D.Median(), 1)
    assert loss(D.FineTuning(D.Median(), every=2), 1) == loss(D.Median(), 1)
    assert loss(D.FineTuning(D.Median(), every=2, epochs=16), 2) < loss(D.Median(), 2) - 0.5
    rates = [D.FineTuning().rate(step / 80) for step in range(80)]
    assert (rates[0], max(rates[:40]), max(rates[40:])) == pytest.approx((3e-4, 0.1, 1e-3))
