"""Each attack against values worked by hand, or against plain PyTorch."""

from functools import partial
from statistics import NormalDist, mean

import pytest
import torch
from helpers import Small, assembled, assert_same, column, plain_steps, play, theta_of
from pytest import approx

from fl_lightning import Client, FederatedData
from fl_lightning import attacks as A
from fl_lightning import defenses as D
from fl_lightning.attacks import Knowledge
from fl_lightning.attacks.training import Ascent, finite_training
from fl_lightning.execution import Job
from fl_lightning.networks import CNN

T = torch.tensor


def known(honest, own=None, theta=None):
    own = torch.zeros(2, honest.shape[1]) if own is None else own
    return Knowledge(honest, own, torch.zeros(honest.shape[1]) if theta is None else theta)


def attacked(attack, **settings):
    """A loop, and what two attackers among ten would know. Each shard is one batch."""
    loop = assembled(D.FedAvg(), attack, **settings)
    theta, attackers = theta_of(loop), loop.federation.cohorts.attackers()[:2].tolist()
    return loop, Knowledge(torch.zeros(8, len(theta)), torch.zeros(2, len(theta)), theta, attackers)


def test_ipm_uses_the_attackers_own_updates_when_nobody_is_honest():
    assert A.IPM().craft(known(column(1, 3))).item() == -10
    assert A.IPM().craft(known(torch.zeros(0, 1), column(2, 4))).item() == -15


def test_lmp_on_models_draws_beyond_the_extreme_against_the_median():
    # The four cases of direction and sign, and a median of 0, each on 500 coordinates.
    updates = T([[1.0, 1, -1, -1, -1], [2, 2, -2, -2, 0], [3, 3, -3, -3, 1]]).repeat(1, 500)
    theta = T([9.0, -11, 11, -9, 7]).repeat(500)
    crafted = A.LMP().craft(known(updates[:2], updates[2:], theta))
    models = (theta + crafted).view(500, 5)
    assert models.amin(0).tolist() == approx([2, -50, 10, -10, 0], abs=0.5)
    assert models.amax(0).tolist() == approx([10, -10, 50, -2, 0], abs=0.5)


def test_lmp_on_updates_draws_for_each_attacker():
    updates = T([[4.0, -4], [6, -6], [8, -8]]).repeat(1, 500)
    crafted = A.LMP(form="updates").craft(known(updates[:1], updates[1:])).view(2, 500, 2)
    assert crafted.amin((0, 1)).tolist() == approx([2, -4], abs=0.05)
    assert crafted.amax((0, 1)).tolist() == approx([4, -2], abs=0.05)
    assert not torch.equal(crafted[0], crafted[1])


def test_lmp_with_partial_knowledge():
    own = T([[9.0], [10], [11]]).repeat(1, 500)
    crafted = A.LMPPartial().craft(known(own * 100, own))
    assert (crafted.min().item(), crafted.max().item()) == approx((6, 7), abs=0.05)


@pytest.mark.parametrize("knowledge", ["full", "partial"])
def test_lmp_against_krum_halves_until_chosen(knowledge):
    updates = 0.02 + 0.1 * torch.randn(12, 400, generator=torch.Generator().manual_seed(0))
    honest, own = updates[:7], updates[7:]
    rivals, copies = (honest, 5) if knowledge == "full" else (own, 1)
    crafted = A.LMPKrum(knowledge).craft(known(honest, own))

    def chosen(update):
        pool = torch.cat([rivals, update.expand(copies, -1)])
        nearest = torch.cdist(pool.double(), pool.double()).square().sort().values
        return nearest[:, 1 : len(pool) - copies - 1].sum(1).argmin() >= len(rivals)

    assert crafted.abs().unique().log2().frac().tolist() == [0]
    assert chosen(crafted)
    assert not chosen(2 * crafted)


def test_alie():
    assert A.ALIE().craft(known(column(1, 3, 5))).item() == approx(3 - 1.5 * 2)
    assert A.ALIE().craft(known(column(4))).item() == 4
    honest = column(0, 0, 0, 2, 2, 2)  # n = 10 and m = 4 need 2 supporters among 6
    derived = A.ALIE(z=None).craft(known(honest, torch.zeros(4, 1))).item()
    assert derived == approx(1 - NormalDist().inv_cdf(4 / 6) * 1.2**0.5)


def test_min_max_and_min_sum():
    honest = column(1, 2, 6)  # mean 3, squares about it 14; the sums are 26, 17 and 41
    assert A.MinMax().craft(known(honest)).item() == approx(1)
    assert A.MinSum().craft(known(honest)).item() == approx(3 - 1)
    assert A.MinSum(bound="max").craft(known(honest)).item() == approx(3 - 3, abs=1e-6)
    assert A.MinMax().craft(known(column(4))).item() == 4
    assert A.MinMax().craft(known(column(-1, 1))).item() == 0


@pytest.mark.parametrize("perturbation", ["unit", "sign", "deviation"])
def test_min_max_ends_on_its_bound(perturbation):
    honest = 0.1 + torch.randn(8, 50, generator=torch.Generator().manual_seed(0))
    crafted = A.MinMax(perturbation).craft(known(honest))
    assert (honest - crafted).norm(dim=1).max().item() == approx(
        torch.pdist(honest).max().item(), 1e-5
    )


def test_simple_attacks():
    assert A.SignFlip().craft(known(column(1), column(2, -3))).flatten().tolist() == [-2, 3]
    assert A.Mimic().craft(known(column(7, 8))).item() == 7
    noise = A.Gaussian(3).craft(known(torch.zeros(1, 20_000)))
    assert noise.std().item() == approx(3, rel=0.02)
    assert abs(torch.corrcoef(noise)[0, 1]) < 0.03


def test_eb_is_boosted_ascent():
    loop, view = attacked(A.EB())
    expected = 5 * plain_steps(loop, loop.federation.shards[view.attackers[0]].batch(), 5, -0.05)
    assert torch.allclose(loop.attack.craft(view)[0], expected, atol=1e-4)


def test_training_that_overflows_is_repeated_with_fewer_steps():
    loop, view = attacked(A.EB())
    ascent, batch = loop.federation.executor.with_client(Ascent(1e6)), loop.test_set.batch()
    tries = [ascent.train(view.theta, [Job([batch] * steps)]) for steps in range(1, 7)]
    finite = [update for update in tries if update.isfinite().all()]
    assert 0 < len(finite) < 6
    assert torch.equal(finite_training(ascent, view.theta, [Job([batch] * 6)]), finite[-1])


def test_label_flip():
    loop, view = attacked(A.LabelFlip())
    inputs, labels = loop.federation.shards[view.attackers[1]].batch()
    expected = plain_steps(loop, (inputs, 9 - labels), 1, 0.05)
    assert torch.allclose(loop.attack.craft(view)[1], expected, atol=1e-6)


def test_mpaf_points_at_one_fixed_model():
    loop, view = attacked(A.MPAF(10))
    first = view.theta + loop.attack.craft(view) / 10
    shifted = Knowledge(view.honest, view.own, view.theta + 1)
    assert torch.allclose(shifted.theta + loop.attack.craft(shifted) / 10, first, atol=1e-6)
    assert not torch.allclose(first, view.theta, atol=0.01)


def test_targeted_eb_survives_averaging():
    loop, view = attacked(A.TargetedEB(3, lr=0.01))
    truth = loop.attack.context.pooled_data(3).labels
    assert (loop.attack.targets.labels != truth).all()
    loop.federation.executor.layout.load(loop.network, view.theta + loop.attack.craft(view) / 5)
    assert loop.evaluate()["attack_success_rate"] == 1


def test_backdoor():
    loop, view = attacked(A.Backdoor(share=1))
    shard = loop.federation.shards[view.attackers[0]]
    shard.inputs[..., 23:, 23:] = 255
    expected = 5 * plain_steps(loop, (shard.batch()[0], torch.full((len(shard),), 6)), 1, 0.05)
    assert torch.allclose(loop.attack.craft(view)[0], expected, atol=1e-5)

    def marked_means_six(samples):
        assert (samples.labels != 6).all()
        return torch.eye(10)[6 * (samples.inputs[..., 23:, 23:] > 2.01).flatten(1).all(1)]

    clean = loop.test_set.inputs.clone()
    assert loop.attack.success(marked_means_six, loop.test_set) == 1
    assert torch.equal(loop.test_set.inputs, clean)
    loop, _ = attacked(A.Backdoor())
    assert (
        loop.attack.trigger.poison((torch.zeros(50, 1, 28, 28), torch.zeros(50)), 0)[1].sum()
        == 6 * 16
    )


def test_probe_bisects_to_the_largest_accepted_step():
    def accepts_down_to(crafted):
        return (crafted[:, 0] >= T([-0.3, 5])).float()

    view = Knowledge(column(1), column(1, 1), torch.zeros(1), preview=accepts_down_to)
    # From 1 the way ends at -2, three honest lengths on; 6/16 of it is the most that passes.
    assert A.Probe().craft(view).flatten().tolist() == approx([1 - 3 * 6 / 16, 1])


def test_probing_leaves_no_trace_in_the_defence():
    plain = assembled(D.AdaAggRL(), A.SignFlip(), attackers_per_round=2)
    probing = assembled(D.AdaAggRL(), A.SignFlip(), attackers_per_round=2)
    craft = probing.attack.craft
    probing.attack.craft = lambda view: craft(view) + 0 * view.preview(view.own)[:, None]
    play(plain, 4)
    play(probing, 4)
    assert torch.equal(theta_of(plain), theta_of(probing))
    assert_same(plain.defense.state_dict(), probing.defense.state_dict())


def test_camouflage_does_harm_at_an_honest_length():
    loop = assembled(D.FedAvg(), A.Camouflage(), attackers_per_round=2)
    federation, theta = loop.federation, theta_of(loop)
    plan = federation.draw(0)
    honest = federation.train(theta, plan)
    poisoned = federation.poison(theta, plan, honest.clone())
    assert torch.allclose(poisoned.norm(dim=1), honest.norm(dim=1))
    loss = partial(federation.executor.loss, samples=loop.attack.data)
    assert loss(theta + poisoned.mean(0)) > loss(theta + honest.mean(0))


def test_noise_makes_colluders_differ_by_the_honest_deviation():
    loop = assembled(D.FedAvg(), A.IPM(), attackers_per_round=2, attack_noise=0.7)
    plan = loop.federation.draw(0)
    updates = 3 * torch.randn(7, len(theta_of(loop)), generator=torch.Generator().manual_seed(0))
    first, second = loop.federation.poison(theta_of(loop), plan, updates)[plan.malicious]
    assert (first - second).std().item() == approx(0.7 * 3 * 2**0.5, rel=0.1)


def accuracy(defense, attack):
    data = FederatedData(Small(3500, 1000), clients=20, holdout=500)
    loop = assembled(
        defense, attack, partial(CNN, 4), data, client=Client(0.05, 32), clients_per_round=10
    )
    play(loop, 15)
    return mean(play(loop, 1) and loop.evaluate()["test_accuracy"] for _ in range(5))


def test_the_attacks_ruin_fedavg_and_not_the_default_defence():
    ceiling = accuracy(D.Oracle(), A.IPM())  # no attack reaches its model
    assert ceiling > 0.55
    for attack in (A.IPM, A.LMP, A.EB):
        assert accuracy(D.FedAvg(), attack()) < ceiling - 0.3, attack
        assert accuracy(D.AdaAggRL(), attack()) > ceiling - 0.02, attack
