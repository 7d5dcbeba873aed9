"""Untargeted attacks that watch the model or search the rule, against values worked by hand."""

import pytest
import torch
from helpers import Stateful, assembled, column, play

from fl_lightning import UserError
from fl_lightning import attacks as A
from fl_lightning import defenses as D
from fl_lightning.attacks.untargeted.line_search import search
from fl_lightning.attacks.untargeted.poisonedfl import significant_count


def known(honest, m=1, **more):
    honest = torch.as_tensor(honest, dtype=torch.float32)
    return A.Knowledge(honest, torch.zeros(m, honest.shape[1]), torch.ones(honest.shape[1]), **more)


def test_poisonedfl():
    attack = A.PoisonedFL()
    attack.change = torch.tensor([3.0, 4])
    attack.sent = torch.tensor([1.0, 0])
    attack.signs = torch.tensor([1.0, -1])
    assert attack.craft(known([[0, 0]])).tolist() == pytest.approx([17.89, -35.78], abs=0.01)
    assert int(significant_count(139_960)) == 70_415


@pytest.mark.parametrize(("defense", "scale"), [(D.Oracle(), 8 * 0.7**2), (D.FedAvg(), 8)])
def test_poisonedfl_backs_off_only_if_it_gets_nowhere(defense, scale):
    play(assembled(defense, attack := A.PoisonedFL(period=2), attackers_per_round=2), 5)
    assert attack.scale == pytest.approx(scale)


def test_the_line_search():
    honest = column(1, 2, 3)
    tried = []

    def outcome(crafted):
        return D.Median()(torch.cat([honest, crafted])).update

    def harm(tau):
        tried.append(tau)
        return abs(outcome(column(2 + tau)).item() - 2)

    assert search(harm, 20) == (0.5, 10)
    assert tried[1:5] == pytest.approx([10, 30, 26, 22.8])
    assert A.LineSearch().craft(known(honest, outcome=outcome)).item() == 12


def test_the_line_search_tries_both_signs():
    attack = A.LineSearch(trials=3)
    crafted = attack.craft(known(column(1, 2, 3), outcome=lambda u: u[0].clamp_max(2)))
    assert crafted.item() == 2 - 30


def test_rop():
    attack = A.ROP(radius=1)
    attack.change = torch.tensor([1.0, 0])
    assert attack.craft(known([[1, 0]])).tolist() == pytest.approx([1, -1])


def test_sparse_and_the_authors_signs():
    round = known([[1, 10], [2, 20], [3, 30]])
    assert torch.equal(A.Sparse(0, z=1.5).craft(round), A.ALIE().craft(round))
    assert A.Sparse(0.5).craft(round).tolist() == [1.5, 5]
    assert A.ALIE(sign=1).craft(round).tolist() == [3.5, 35]
    assert A.MinMax("negative_deviation").craft(round).tolist() == pytest.approx([3, 30])
    assert A.MinMax("deviation").craft(round).tolist() == pytest.approx([1, 10])


def test_mimic_copies_the_extreme_client():
    assert A.Mimic("extreme").craft(known([[0, 1], [1, -1], [9, 0]])).tolist() == [9, 0]


def test_a_free_rider_sends_the_last_change():
    loop = assembled(D.Median(), attack := A.FreeRider(noise=0), attackers_per_round=1)
    (_, first), _ = play(loop, 2)
    assert torch.allclose(attack.craft(known(first.update[None]))[0], first.update, atol=1e-7)


def test_false_buffers_move_a_mean_but_not_a_median():
    def means(defense):
        loop = assembled(defense, A.FalseBuffers(shift=70), Stateful, attackers_per_round=1)
        play(loop, 1)
        return loop.network[1].running_mean

    assert means(D.FedAvg()).tolist() == pytest.approx([10] * 3, abs=0.5)
    assert means(D.Median()).abs().max() < 0.5
    with pytest.raises(UserError, match="BatchNorm"):
        assembled(D.Median(), A.FalseBuffers())
