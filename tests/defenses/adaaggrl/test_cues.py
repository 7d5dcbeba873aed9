"""The default's cues, against values worked by hand or plain formulas."""

import math
from functools import partial

import pytest
import torch
from helpers import assembled, play
from pytest import approx
from torch.nn.functional import unfold

from fl_lightning import defenses as D
from fl_lightning.core import geometry
from fl_lightning.core.seeding import generator
from fl_lightning.defenses.adaaggrl.measuring import effects, foreign
from fl_lightning.defenses.adaaggrl.measuring.directions import Directions
from fl_lightning.networks import MLP

T = torch.tensor


def test_focus_is_the_skewness_of_the_classes_shifts():
    before = torch.zeros(2, 4)
    after = T([[3.0, 0, 0, 0], [-3, 0, 0, 0]])[:, None].expand(-1, 2, -1)
    skewness = 2 / 3**0.5
    focus = effects.unlabelled(before, after)["focus"]
    assert focus.tolist() == approx([math.tanh(skewness), -math.tanh(skewness)])


def test_true_labels_are_told_from_wrong_ones_whatever_the_classes_shifts():
    labels = T([0, 0, 1, 1])
    truth = torch.eye(2)[labels]
    after = torch.stack([truth, -truth]) + T([5.0, 0])
    assert effects.labelled(0 * truth, after, labels)["separation"].tolist() == approx([1, -1])
    known = effects.unlabelled(truth, truth + after)["reinforcement"]
    assert known.tolist() == approx([1, -1])


@pytest.mark.parametrize("shape", [(40, 6), (6, 40)])
def test_the_foreign_part_is_what_a_ridge_regression_leaves(shape):
    rows = torch.randn(shape, generator=generator(0)).double()
    ridge = 0.1 * rows.square().sum() / 6
    eye = torch.eye(shape[1]).double()
    basis = foreign._basis(rows, 0.1)
    assert torch.allclose(eye - basis.T @ basis, ridge * (rows.T @ rows + ridge * eye).inverse())


def test_an_embeddings_foreign_part_is_that_of_a_linear_layer_on_one_hot_words():
    words = T([0, 0, 0, 1, 2, 2, 3])
    change = torch.randn(2, 4, 3, generator=generator(0))
    basis = foreign._basis(torch.eye(4)[words], 0.1)
    part, _ = foreign._of_rare_words(words.bincount(), 0.1, change)
    assert torch.allclose(part.mT, foreign._outside(basis, 3, change.mT)[0], atol=1e-5)


def test_an_update_of_one_unseen_word_is_more_concentrated_than_one_of_four():
    change = T([[9.0, 0, 0, 0, 1], [0, 1, 1, 1, 1]])[..., None]
    _, concentration = foreign._of_rare_words(T([1000, 0, 0, 0, 0]), 1e-6, change)
    assert concentration.exp().tolist() == approx([1, 0.5], abs=1e-3)


def test_a_convolutions_rows_are_its_patches():
    inputs = torch.randn(2, 3, 7, 6, generator=generator(0))
    rows = foreign._rows(torch.nn.Conv2d(3, 1, (3, 2), 2, (1, 0)), inputs, 1000, generator(0))
    patches = unfold(inputs, (3, 2), padding=(1, 0), stride=2).mT.flatten(0, 1)
    assert torch.equal(rows.unique(dim=0), patches.unique(dim=0))


def test_a_client_who_descends_pushes_back_and_one_who_climbs_does_not():
    directions = Directions(recent=8, memory=10)
    goals = T([[5.0, 0], [0, -7]])
    for theta in (T([0.0, 0]), T([1.0, 2])):
        updates = (goals - theta) * T([[1], [-1]])
        cues = directions.cues(updates, updates, theta, [3, 4])
    assert cues["restoring"].tolist() == approx([-1, 1])
    assert cues["twin"].tolist() == [0, 0]  # they point apart


def test_what_two_clients_always_add_builds_up_while_the_rest_cancels():
    directions = Directions(recent=8, memory=10)
    for sign in (1, -1):
        foreign = T([[0.6, 0.8 * sign, 0], [0.6, 0, 0.8 * sign]])
        cues = directions.cues(foreign, foreign, torch.zeros(3), [3, 4])
    assert cues["foreign_twin"].tolist() == approx([0.36] * 2, abs=0.01)
    assert cues["lasting_twin"].tolist() == approx([1.14**2 / (1.14**2 + 0.08**2)] * 2, abs=1e-3)


def test_a_sketch_keeps_distances():
    rows = torch.randn(4, 10_000, generator=generator(0)) + 1
    assert torch.allclose(torch.pdist(geometry.sketch(rows, 1024)), torch.pdist(rows), rtol=0.1)
    assert geometry.sketch(rows, 10_000) is rows


def test_every_cue_is_measured_and_is_the_same_in_chunks(monkeypatch):
    def cues():
        loop = assembled(D.AdaAggRL(), network=partial(MLP, 8), clients_per_round=15)
        return torch.stack([*play(loop, 2)[1][1].cues.values()]), loop

    whole, loop = cues()
    assert all(cue.isfinite().all() for cue in play(loop, 1)[0][1].cues.values())
    monkeypatch.setattr(
        "fl_lightning.execution.chunks.slices", lambda *_: [slice(4), slice(4, None)]
    )
    assert torch.allclose(cues()[0], whole, atol=1e-2)
