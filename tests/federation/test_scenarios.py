"""Server optimisers, and who comes, attacks and leaves."""

import math

import pytest
import torch
from helpers import SMALL, assembled, fit, last, play, refusal, rows
from pytest import approx

from fl_lightning import UserError, cli
from fl_lightning import attacks as A
from fl_lightning import defenses as D
from fl_lightning.federation import FedAdam, FedAvgM, FedYogi
from fl_lightning.federation.sampling import Cohorts, clients_named


@pytest.mark.parametrize(
    ("optimizer", "steps"),
    [
        (FedAvgM(2, 0.5), [6, 2 * (1.5 + 1)]),
        # m is 1.5, then 1.25. From 1, v is 3, then 2.5; or 3.25, then 3.
        (FedAdam(2, 0.5, 0.75, 1), [3 / (3**0.5 + 1), 2.5 / (2.5**0.5 + 1)]),
        (FedYogi(2, 0.5, 0.75, 1), [3 / (3.25**0.5 + 1), 2.5 / (3**0.5 + 1)]),
    ],
)
def test_a_server_optimisers_steps(optimizer, steps):
    first, moments = optimizer.step(torch.tensor([3.0]), {})
    second, _ = optimizer.step(torch.tensor([1.0]), moments)
    assert [first.item(), second.item()] == approx(steps)


@pytest.mark.parametrize("rule", [D.Median, D.AdaAggRL])
def test_fedavgm_is_torchs_sgd_on_the_negated_aggregate(rule):
    loop = assembled(rule(), server_optimizer=FedAvgM(0.5))
    theta = loop.theta()
    sgd = torch.optim.SGD([theta], 0.5, momentum=0.9)
    for _, result in play(loop, 3):
        theta.grad = -result.update
        sgd.step()
    assert torch.allclose(loop.theta(), theta, atol=1e-6)


def test_a_discarded_round_leaves_no_moment():
    loop = assembled(
        D.FedAvg(), A.Gaussian(1e30), server_optimizer=FedAdam(), attackers_per_round=1
    )
    before = loop.theta()
    play(loop, 1)
    assert torch.equal(loop.theta(), before)
    assert loop.federation.guard.moments == {}


def test_an_attack_has_a_window():
    cohorts = Cohorts(10, 10, 0.2, attack_start=2, attack_stop=4)
    assert [sum(cohorts.draw(index).malicious) for index in range(6)] == [0, 0, 2, 2, 0, 0]
    with pytest.raises(UserError, match="attack_stop"):
        Cohorts(10, 10, 0.2, attack_start=2, attack_stop=2)


def test_attackers_are_chosen_by_name_or_else_by_number():
    assert clients_named(["va", 3, 0], ["3", "hill", "va", "west"]) == (2, 0)
    assert clients_named([1], ["3", "hill"]) == (1,)
    with pytest.raises(UserError, match="did you mean hill"):
        clients_named(["hil"], ["hill"])


def test_attackers_return_as_strangers_with_their_own_shards(tmp_path):
    options = "--attack=SignFlip", "--model.attackers=[3, 4]", "--model.clients_per_round=15"
    fit(tmp_path, 3, *options, "--model.new_identities=true")
    visits = rows(tmp_path, "clients.csv")
    attacks = [row for row in visits if row["malicious"] == "1"]
    assert [row["name"] for row in attacks] == ["3", "4"] * 3
    assert len({row["client"] for row in visits}) == 13 + 6
    assert not any(row["S_cl"] for row in attacks)  # which needs an earlier visit


def test_clients_drop_out_of_the_cohort_that_was_drawn():
    whole, thinned = Cohorts(100, 10), Cohorts(100, 10, client_dropout=0.3)
    pairs = [(whole.draw(i).clients, thinned.draw(i).clients) for i in range(300)]
    assert all(set(answered) <= set(drawn) for drawn, answered in pairs)
    assert sum(len(answered) for _, answered in pairs) == approx(2100, abs=3 * math.sqrt(630))
    assert len(Cohorts(100, 10, client_dropout=0.999).draw(0).clients) == 1


@pytest.mark.parametrize("rule", [D.Krum(f=2), D.AdaAggRLPaper(steps=1), D.AdaAggRL()])
def test_a_rule_goes_on_with_those_who_answer(rule):
    played = play(assembled(rule, A.IPM(), client_dropout=0.6), 4)
    assert all(len(result.weights) == len(plan.clients) for plan, result in played)
    assert min(len(plan.clients) for plan, _ in played) < 5


def test_a_new_run_starts_from_a_checkpoint_or_an_export(tmp_path, capsys):
    trained = fit(tmp_path / "first", 3, "--client=SCAFFOLD", "--defense=FedAvg")
    cli.main(["export", f"--ckpt_path={tmp_path / 'first'}", f"--out={tmp_path / 'model.pt'}"])
    for start in (last(tmp_path / "first"), tmp_path / "model.pt"):
        options = f"--model.init_from={start}", "--client.lr=1e-12", "--seed_everything=5"
        result = fit(tmp_path / start.stem, 1, "--defense=FedAvg", *options)
        assert (result["rounds"], result["test_loss"]) == (1, approx(trained["test_loss"]))
    assert "another network" in refusal(capsys, "fit", *SMALL, options[0], "--network.width=3")
