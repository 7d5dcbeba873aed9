"""Models and buffers that the server must not adopt, and the way back from a bad round."""

from functools import partial

import pytest
import torch
from helpers import RULES, Masked, Stateful, assembled, assert_same, play, theta_of

from fl_lightning import attacks as A
from fl_lightning import defenses as D
from fl_lightning.federation.record import Skip
from fl_lightning.networks import MLP


class Once(A.Attack):
    """Sends ±`size` in the second round, and is honest otherwise."""

    needs_own_updates = True

    def __init__(self, size):
        self.size = size

    def craft(self, known):
        return self.size * torch.randn_like(known.own).sign() if known.index == 1 else known.own


def struck(rule, size):
    return assembled(rule, Once(size), partial(MLP, 16), attackers_per_round=1)


@pytest.mark.parametrize("size", [1e6, 1e38])
@pytest.mark.parametrize("rule", RULES)
def test_every_rule_trains_on_after_one_wild_update(rule, size):
    loop = struck(RULES[rule](), size)
    play(loop, 4)
    before = theta_of(loop)
    play(loop, 2)
    assert loop.evaluate()["test_loss"] < 3
    assert not torch.equal(theta_of(loop), before)


def test_a_model_whose_outputs_overflow_is_discarded():
    loop = struck(D.FedAvg(), 1e15)
    play(loop, 1)
    before = theta_of(loop)
    play(loop, 1)
    assert torch.equal(theta_of(loop), before)
    assert loop.record.skip is Skip.DISCARDED
    assert loop.record.metrics().items() >= {"skipped": 1, "discarded": 1}.items()


def test_a_finite_model_that_cannot_be_trained_is_rolled_back_also_after_a_resume():
    loop, resumed = struck(D.FedAvg(), 1e5), struck(D.FedAvg(), 1e5)
    play(loop, 1)
    sound = theta_of(loop)
    play(loop, 1)
    assert loop.record.skip is None
    assert theta_of(loop).abs().max() > 1e4
    loop.on_save_checkpoint(saved := {})
    resumed.on_load_checkpoint(saved)
    resumed.network.load_state_dict(loop.network.state_dict())
    play(resumed, 1)
    assert resumed.record.rolled_back
    assert torch.equal(theta_of(resumed), sound)


def test_a_majority_that_sends_nan_cannot_roll_a_sound_model_back():
    loop = assembled(D.FedAvg(), Once(torch.nan), malicious_fraction=0.5, attackers_per_round=5)
    play(loop, 2)
    assert (sum(loop.record.dropped), loop.record.skip) == (5, None)


@pytest.mark.parametrize("batched", [True, False])
def test_a_mask_of_infinities_changes_nothing(batched):
    masked, finite = (
        assembled(D.Median(), network=partial(Masked, fill), batched=batched)
        for fill in (-torch.inf, -1e9)
    )
    start = masked.network.head.weight.clone()
    play(masked, 2)
    play(finite, 2)
    assert not torch.equal(masked.network.head.weight, start)
    assert_same(masked.network.head.state_dict(), finite.network.head.state_dict())


def aggregate_variances(rule, changes):
    """Client 0 sends the most central parameters. Each adds its change to a variance of 1."""
    loop = assembled(rule, network=Stateful, clients_per_round=len(changes))
    layout = loop.federation.executor.layout
    updates = torch.zeros(len(changes), layout.size)
    updates[1:, 1 : len(changes)] = 0.01 * torch.eye(len(changes) - 1)
    layout.views(updates)["1.running_var"][:, 0] = torch.tensor(changes)
    result = loop.federation.aggregate(theta_of(loop), loop.federation.draw(0), updates)
    return result, layout.views(result.update)["1.running_var"][0].item()


@pytest.mark.parametrize("impossible", [-1.5, torch.nan, torch.inf])
@pytest.mark.parametrize("rule", [D.Krum, D.FedAvg])
def test_impossible_buffers_cost_their_sender_its_weight(rule, impossible):
    result, change = aggregate_variances(rule(), [impossible] * 5 + [0.25] * 5)
    assert result.dropped.tolist() == [True] * 5 + [False] * 5
    assert not result.weights[:5].any()
    assert change == pytest.approx(0.25)


def test_the_client_that_krum_picks_does_not_set_the_buffers():
    result, change = aggregate_variances(D.Krum(), [1e9] + [0.25] * 6)
    assert (result.weights[0], change) == (1, 0.25)


def test_half_of_the_cohort_does_not_set_the_buffers():
    assert aggregate_variances(D.Median(), [1e9] * 5 + [0.25] * 5)[1] == 0.25
