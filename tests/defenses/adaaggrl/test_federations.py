"""The default on the quickest of the study `federations`, and on cohorts of attackers alone."""

import pytest
import torch
from helpers import assembled, make, play

from fl_lightning import Client, FederatedData
from fl_lightning import defenses as D
from fl_lightning.attacks import EB
from fl_lightning.data import Samples, Sites
from fl_lightning.execution import Executor
from fl_lightning.networks import MLP

UNEQUAL = (1500, 800, 400, 250, 150, 80)
FEDERATIONS = {
    "even": Sites((500,) * 6),
    "rare": Sites((500,) * 6, bias=-4.5),
    "unlike": Sites(UNEQUAL, bias=-4.5, shift=0.5),
}


def run(name, defense, attack=None):
    """The test AUC, and the honest clients' weights."""
    data = FederatedData(FEDERATIONS[name], holdout=100)
    loop = assembled(defense, attack and make(attack), MLP, data, clients_per_round=6)
    weights = [result.weights[~torch.tensor(plan.malicious)] for plan, result in play(loop, 15)]
    return loop.evaluate()["test_auc"], torch.cat(weights)


@pytest.mark.parametrize("name", FEDERATIONS)
def test_without_an_attack_it_is_as_good_as_fedavg(name):
    auc, weights = run(name, D.AdaAggRL())
    assert (weights == 0).float().mean() <= 0.03
    assert auc > run(name, D.FedAvg())[0] - 0.01


@pytest.mark.parametrize("attack", ["SignFlip", "LabelFlip"])
@pytest.mark.parametrize("name", FEDERATIONS)
def test_under_attack_it_is_as_good_as_the_oracle(name, attack):
    assert run(name, D.AdaAggRL(), attack)[0] > run(name, D.Oracle(), attack)[0] - 0.02


def step_on_a_line(weight):
    """Every client adds `weight` · x to the log-odds, which were 0. The class is the sign of x."""
    inputs = torch.tensor([[1.0], [-1.0]] * 10)
    network = torch.nn.Linear(1, 2, bias=False)
    holdout = Samples(inputs, (inputs[:, 0] > 0).long())
    defense = D.AdaAggRL()
    defense.setup(D.Server(Executor(network, Client(), holdout.batch()), holdout, 4, 1, 0))
    return defense._bearable_share(torch.tensor([0, weight]), D.Round(theta=torch.zeros(2)))


@pytest.mark.parametrize(("weight", "share"), [(50, 1), (-1, 1), (-1.2, 1 / 64), (-1e9, 0)])
def test_a_step_that_doubles_the_holdouts_loss_is_shortened(weight, share):
    # The loss goes from log 2 to log(1 + exp(−w)): twice that at w = −1.099, 1.05 times at −0.068.
    assert step_on_a_line(float(weight)) == share


def test_cohorts_of_attackers_alone_do_not_ruin_the_model():
    def loss(defense):
        data = FederatedData(FEDERATIONS["even"], holdout=100)
        settings = {"clients_per_round": 3, "attackers_per_round": 3, "malicious_fraction": 0.5}
        loop = assembled(defense, EB(lr=0.3), MLP, data, **settings)
        play(loop, 1)
        return loop.evaluate()["test_loss"]

    assert loss(D.AdaAggRL()) < 1 < 10 < loss(D.FedAvg())


@pytest.mark.parametrize("holdout", [100, 0])
def test_a_site_with_half_of_the_samples_cannot_win_by_reversing_its_labels(holdout):
    def auc(defense):
        sites = Sites((3000, 1500, 750, 400, 200, 130, 80), bias=-4.5, shift=0.5)
        data = FederatedData(sites, holdout=holdout)
        loop = assembled(defense, make("LabelFlip"), MLP, data, attackers=0)
        play(loop, 20)
        return loop.evaluate()["test_auc"]

    assert auc(D.AdaAggRL()) > auc(D.Oracle()) - 0.03
