"""The default on the quickest of the study `federations`."""

import pytest
import torch
from helpers import assembled, make, play

from fl_lightning import FederatedData
from fl_lightning import defenses as D
from fl_lightning.data import Sites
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
