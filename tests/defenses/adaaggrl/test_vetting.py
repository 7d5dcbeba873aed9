"""An update's effects on the logits, its plausibility, and the weight that this earns."""

import math
from functools import partial

import pytest
import torch
from helpers import assembled, play
from pytest import approx

from fl_lightning import FederatedData
from fl_lightning import attacks as A
from fl_lightning import defenses as D
from fl_lightning.core.seeding import generator
from fl_lightning.data import Skew
from fl_lightning.defenses.adaaggrl.cues import History, Inverted
from fl_lightning.defenses.adaaggrl.default import all_cues
from fl_lightning.defenses.adaaggrl.effects import EFFECTS, effects
from fl_lightning.defenses.adaaggrl.vetting import PLAUSIBLE, credence, vet
from fl_lightning.networks import CNN, MLP

T, NAN = torch.tensor, math.nan


def effect(name, before, changes, labels):
    return effects(before, before + changes, labels)[:, EFFECTS.index(name)].tolist()


def test_focus_is_the_skewness_of_the_classes_rises():
    rises = T([[3.0, 0, 0], [-3, 0, 0], [1, 2, 3], [5, 5, 5], [math.inf, 0, 0]])
    before = torch.randn(4, 3, generator=generator(0)).round()
    one_class = math.tanh(0.5**0.5)  # the deviations 2, −1 and −1 have the moments 2 and 2
    found = effect("focus", before, rises[:, None], T([0, 1, 2, 0]))
    assert found == approx([one_class, -one_class, 0, 0, -1])


@pytest.mark.parametrize(("classes", "purity"), [(2, 0), (5, 0.75)])
def test_erasure_is_the_share_of_the_logits_that_is_undone(classes, purity):
    before = torch.randn(6, classes, generator=generator(0))
    changes = T([-0.4, -3, 0.5])[:, None, None] * before + torch.arange(classes)
    found = effect("erasure", before, changes, torch.arange(6) % classes)
    assert found == approx([-0.4 * purity, -purity, 0], abs=1e-6)


def test_fit_and_aim_tell_true_labels_from_wrong_ones_whatever_the_classes_rises():
    before, labels, changes = torch.zeros(3, 3), torch.arange(3), torch.zeros(3, 3, 3)
    changes[0, 0, 0] = changes[1, 1, 0] = 1  # class 0 rises on its own sample, or on another
    changes[2] = changes[0] + T([7.0, 0, 0])
    # The samples gain in the ratios 4 : 1 : 1 and 1 : −2 : −2, or −2 : −2 : 1.
    right, wrong = 2 / 2**0.5, -1 / 2**0.5
    assert effect("fit", before, changes, labels) == approx([right, wrong, right])
    assert effect("aim", before, changes, labels) == approx([right, wrong, right])


def cues(direction=0.0, learnt=0.0, length=0.0):
    return [direction, direction, learnt / 2, learnt / 2, 0, 0, length]


def plausibility(added, measured=(0, 0, 0, 0), index=3, others=None):
    """Of one update in a cohort of nine more. An update from one class is 4 anchors long."""
    all_added = T([added] + [others or cues()] * 9)
    return vet(all_added, T([list(measured)] + [[0.0] * 4] * 9), 4, index)[0].item()


@pytest.mark.parametrize(
    "evidence",
    [
        lambda x: (cues(-x), [0, 0, 0, 0]),
        lambda x: (cues(learnt=-x), [0, 0, 0, 0]),
        lambda x: (cues(length=math.log(4) + x), [0, 0, 0, 0]),
        lambda x: (cues(), [0, 0, -x / 3, 0]),
        lambda x: (cues(), [0, -x, 0, 0]),
        lambda x: (cues(), [-1.5 * x, 0, 0, 0.1]),
        lambda x: (cues(), [1, 0, 0, -x / 5]),
        lambda x: (cues(), [1, -x / 4, NAN, NAN]),
        lambda x: (cues(-x), [NAN] * 4),
    ],
)
def test_each_piece_of_evidence_lowers_the_plausibility(evidence):
    none, some, more = (plausibility(*evidence(amount)) for amount in (0, 0.3, 0.5))
    assert none == 1 > some > more


@pytest.mark.parametrize("length", [100, 0.01])
def test_nothing_makes_up_for_a_wild_length(length):
    assert plausibility(cues(0.9, length=math.log(length)), [0, 0, 0.5, 0]) == 0


def test_an_implausible_cohort_ends_the_benefit_of_the_doubt_only_at_first():
    def lost(index):
        alone = plausibility(cues(-0.1), index=index)
        return alone - plausibility(cues(-0.1), index=index, others=cues(-0.9))

    assert lost(0) > 0.4
    assert 0 < lost(100) < 0.05


def test_more_is_asked_of_a_longer_record():
    middling = credence(T([0.5] * 3), T([1, 5, 50])).tolist()
    assert 1 > middling[0] > middling[1] > middling[2] > 0
    assert credence(T([0.0, 1, 0, 1]), T([1, 1, 50, 50])).tolist() == [0, 1, 0, 1]


@pytest.mark.parametrize("attack", [A.SignFlip, A.IPM, A.Gaussian])
def test_real_honest_updates_are_plausible_and_poisoned_ones_are_not(attack):
    data = FederatedData(clients=20)
    loop = assembled(D.AdaAggRL(), attack(), partial(MLP, 16), data, attackers_per_round=2)
    for plan, result in play(loop, 3):
        assert (result.cues["plausibility"] < PLAUSIBLE).tolist() == plan.malicious


def test_too_few_plausible_updates_give_no_mean_to_compare_with():
    inverted = Inverted(torch.ones(4), torch.randn(4, 3, 2, generator=generator(0)))
    for plausible, known in ((2, False), (3, True)):
        plausibility = (torch.arange(4) < plausible).float()
        found = all_cues(torch.zeros(4, 7), plausibility, inverted, History(), [0, 1, 2, 3])
        assert found[:, 2].isfinite().tolist() == [known] * 4


@pytest.mark.parametrize("holdout", [200, 0])
def test_a_lone_alie_attacker_is_held_back_before_anyone_has_a_record(holdout):
    def share(vet):
        loop = assembled(
            D.AdaAggRL(action="frozen", vet=vet),
            A.ALIE(),
            network=partial(CNN, 4),
            data=FederatedData(clients=20, holdout=holdout, partition=Skew(0.9)),
            attackers_per_round=1,
        )
        return sum(result.weights[plan.malicious].sum() for plan, result in play(loop, 4)) / 4

    assert share(True) < 0.5 * share(False)
