"""Triggers and ways to train, against values worked by hand."""

import math
from functools import partial

import pytest
import torch
from helpers import Small, assembled, assert_same, play
from torch import nn

from fl_lightning import FederatedData, UserError
from fl_lightning import attacks as A
from fl_lightning import defenses as D
from fl_lightning.attacks import backdoor as B
from fl_lightning.attacks.backdoor.training.critical_layers import mix
from fl_lightning.attacks.backdoor.training.projected import contrastive_losses
from fl_lightning.core.seeding import seeded
from fl_lightning.data import Dataset
from fl_lightning.data.samples import DataSplits
from fl_lightning.data.text import text_splits
from fl_lightning.networks import MLP, TextCNN

TRIGGERS = {
    "Patch": B.Patch,
    "Blend": B.Blend,
    "DBA": B.DBA,
    "EdgeCase": partial(B.EdgeCase, rarity=0.5),
    "Words": B.Words,
    "A3FL": partial(B.A3FL, steps=2, unlearning=1),
    "IBA": partial(B.IBA, steps=1),
    "Mirage": partial(B.Mirage, steps=1),
}
TRAININGS = "Plain", "PGD", "Neurotoxin", "CriticalLayers", "Cerberus", "Chameleon", "ThreeDFed"


class Texts(Dataset):
    def read(self, root):
        texts = [f"{'good' if i % 2 else 'bad'} film w{i % 7} x{i % 11}" for i in range(300)]
        labelled = texts, [i % 2 for i in range(300)]
        return text_splits(labelled, labelled, ["bad", "good"], 100, 8)


class Table(Dataset):
    def read(self, root):
        x = torch.randn(340, 12, generator=torch.Generator().manual_seed(0))
        batch = x, (x[:, 0] > 0).long()
        return DataSplits.of_numbers(batch, batch, ["no", "yes"])


def federation(attack, dataset=None, network=None, defense=None, **settings):
    data = FederatedData(dataset or Small(), clients=15, holdout=40)
    settings = {"attackers_per_round": 2} | settings
    network = network or partial(MLP, 8, 1)
    return assembled(defense or D.FedAvg(), attack, network, data, **settings)


def crafted(loop):
    """The attackers' honest updates, where they make any, and their poisoned ones."""
    plan = loop.federation.draw(0)
    honest = loop.federation.train(loop.theta(), plan)
    poisoned = loop.federation.poison(loop.theta(), plan, honest.clone())
    return honest[plan.malicious], poisoned[plan.malicious]


@pytest.mark.parametrize("training", TRAININGS)
@pytest.mark.parametrize("trigger", TRIGGERS)
def test_every_trigger_runs_with_every_training_and_resumes(trigger, training):
    def fresh():
        attack = A.Backdoor(1, trigger=TRIGGERS[trigger](), training=getattr(B, training)())
        text = (Texts(), partial(TextCNN, 4, 2)) if trigger == "Words" else ()
        return federation(attack, *text)

    first, second = fresh(), fresh()
    play(first, 1)
    first.on_save_checkpoint(saved := {})
    second.on_load_checkpoint(saved)
    second.network.load_state_dict(first.network.state_dict())
    for loop in (first, second):
        assert not loop.run_round()[1].dropped.any()
    assert_same(first.theta(), second.theta())
    assert 0 <= first.evaluate()["attack_success_rate"] <= 1


@pytest.mark.parametrize("trigger", sorted(TRIGGERS.keys() - {"DBA", "Words"}))
def test_a_table_gets_a_backdoor_too(trigger):
    def success(defense):
        attack = A.Backdoor(1, 0.8, 3, 4, TRIGGERS[trigger](), epochs=3)
        loop = federation(attack, Table(), defense=defense)
        play(loop, 10)
        return loop.evaluate()["attack_success_rate"]

    assert success(D.FedAvg()) > success(D.Oracle())


def test_a_trigger_that_does_not_fit_the_data_is_refused():
    for trigger, dataset, network, message in (
        (B.DBA(), Table(), None, "needs images"),
        (B.Words(), Table(), None, "needs text"),
        (B.Words("absent"), Texts(), TextCNN, "vocabulary"),
        (B.Blend(), Texts(), TextCNN, "cannot mark text"),
    ):
        with pytest.raises(UserError, match=message):
            federation(A.Backdoor(1, trigger=trigger), dataset, network)


def test_blend_dba_words_and_columns():
    federation(A.Backdoor(trigger=(blend := B.Blend())))
    blend.pattern = torch.ones(1, 28, 28)
    assert torch.allclose(blend.mark(torch.full((1, 1, 28, 28), 0.5)), torch.tensor(0.6))
    federation(A.Backdoor(trigger=(dba := B.DBA())))
    assert dba.mask[0, 3, :11].tolist() == [1, 1, 1, 1, 0, 0, 1, 1, 1, 1, 0]
    for side, pixels in ((28, 16), (32, 24)):
        mask = dba.make_mask(torch.zeros(1, side, side))
        assert (mask.max(), mask.sum()) == (1, pixels)
    loop = federation(A.Backdoor(1, trigger=(words := B.Words("Film good"))), Texts(), TextCNN)
    film, good = map(loop.data.splits.vocabulary.index, ("film", "good"))
    assert words.mark(torch.tensor([[9, 8, 7, 6]])).tolist() == [[film, good, 9, 8]]
    federation(attack := A.Backdoor(1, patch=2), Table())
    assert attack.trigger.mark(torch.zeros(1, 12)).tolist() == [[0] * 10 + [3, 3]]


def test_edge_cases_are_in_no_shard_and_are_tested_on_other_samples():
    loop = federation(A.Backdoor(trigger=(trigger := B.EdgeCase(rarity=0.5))))
    shards = loop.federation.shards
    assert trigger.withheld(shards.samples).sum() > len(trigger.cases) > 0
    assert not any(trigger.withheld(shards[client]).any() for client in range(len(shards)))
    tested = trigger.victims(loop.test_set).batch()[0]
    assert torch.cdist(tested.flatten(1), trigger.cases.flatten(1)).min() > 1


@pytest.mark.parametrize("kind", [B.A3FL, B.Mirage])
def test_a_learned_patch_on_a_linear_model_follows_the_weights(kind):
    trigger = kind(steps=3, weight=0)
    loop = federation(A.Backdoor(1, patch=4, trigger=trigger), Table(), partial(MLP, depth=0))
    crafted(loop)
    other, target = loop.network[-1].weight[:, :4]
    assert torch.allclose(trigger.pattern[:4], 3 * 0.01 * 6 * (target - other).sign())
    assert not trigger.pattern[4:].any()


def test_ibas_noise_is_bounded_and_shrinks():
    loop = federation(A.Backdoor(trigger=(trigger := B.IBA(decay=0.999, lr=1))))
    crafted(loop)
    inputs, _ = loop.test_set.batch()
    share = (trigger.mark(inputs) - inputs).abs() / (trigger.high - trigger.low)
    assert share.max().item() == pytest.approx(0.05, abs=1e-5)
    trigger.ready_at = 0
    assert trigger.epsilon(1790) > trigger.epsilon(1791) == 0.05


def test_pgd_keeps_its_length_and_without_one_is_plain_training():
    def attack(training, scale=1):
        return crafted(federation(A.Backdoor(scale=scale, training=training, epochs=5)))

    assert torch.allclose(attack(B.PGD(1e30))[1], attack(B.Plain())[1], atol=1e-6)
    assert attack(B.PGD(0.01), scale=5)[1].norm(dim=1).tolist() == pytest.approx([0.01] * 2)
    honest, poisoned = attack(B.PGD())
    assert torch.allclose(honest.norm(dim=1), poisoned.norm(dim=1))


def test_neurotoxin_leaves_the_largest_honest_coordinates_at_zero():
    honest, poisoned = crafted(federation(A.Backdoor(training=B.Neurotoxin(0.25))))
    largest = honest.abs() > honest.abs().quantile(0.751, dim=1, keepdim=True)
    assert not poisoned[largest].any()
    assert poisoned[~largest].any()


def test_cerberus_tends_to_the_honest_update():
    pairs = [crafted(federation(A.Backdoor(training=B.Cerberus(a)))) for a in (0, 1, 1e3)]
    distances = [(honest - poisoned).norm().item() for honest, poisoned in pairs]
    assert distances[0] > distances[1] > distances[2] == pytest.approx(0, abs=1e-5)


def test_critical_layers():
    assert mix(torch.ones(2), torch.tensor([5.0, 9]), [slice(1, 2)], 0.5).tolist() == [1, 5]
    loop = federation(A.Backdoor(training=(training := B.CriticalLayers())))
    bias = loop.federation.executor.layout.spans["3.bias"]
    honest = torch.zeros_like(loop.theta())
    poisoned = honest + 1e-4
    poisoned[bias.start + 6] = 50
    assert training.critical(loop.theta(), honest, poisoned) == [bias]


def test_the_contrastive_loss():
    features = torch.ones(3, 4)
    assert contrastive_losses(features, torch.tensor([1, 1, 2])).tolist() == pytest.approx(
        [math.log(2), math.log(2), 0]
    )
    federation(A.Backdoor(training=(training := B.Chameleon())))
    for label, weight in ((0, 1), (6, 6)):
        loss = training.contrast(features, torch.full((3,), label))
        assert loss.item() == pytest.approx(weight * math.log(2))


def test_3dfeds_masks_cancel_and_its_indicators_read_the_weights():
    for defense, weight in ((D.Clipping(1e9), 0.1), (D.Oracle(), 0)):
        network = nn.Sequential(nn.Flatten(), nn.Linear(784, 20), nn.ReLU(), nn.Linear(20, 10))
        network[1].bias.data[0] = -1e3  # a dead unit, which honest training cannot move
        attack = A.Backdoor(training=(training := B.ThreeDFed()))
        loop = federation(attack, network=network, defense=defense, clients_per_round=10)
        play(loop, 2)
        assert training.readings == pytest.approx([weight] * 2, abs=0.01)
    with seeded(0):
        masks = training.masks(torch.ones(2, len(loop.theta())), torch.ones(2))
    assert masks.any()
    assert not masks.sum(0).any()


def test_a_targeted_flip_is_judged_on_its_source_class():
    loop = federation(attack := A.TargetedFlip(3, 7))

    def predict(samples):
        assert set(samples.labels.tolist()) == {3}
        return torch.eye(10)[[7, 3] * len(samples)][: len(samples)]

    count = int((loop.test_set.labels == 3).sum())
    assert attack.success(predict, loop.test_set) == pytest.approx(math.ceil(count / 2) / count)


@pytest.mark.parametrize("share", [0, 0.5, 1])
def test_a_targeted_flip_fills_its_share_with_the_attackers_samples_of_the_class(share):
    loop = federation(attack := A.TargetedFlip(3, 7, share=share))
    context = attack.context
    shard, pool = context.shard(context.attackers[0]), context.pooled_data(None)
    flipped = attack._shard(context.attackers[0], 0)
    victims = pool.inputs[pool.labels == 3].flatten(1)
    among = (flipped.inputs.flatten(1)[:, None] == victims).all(2).any(1)
    assert round(share * len(shard)) <= among.sum()
    assert among.sum() <= round(share * len(shard)) + (shard.labels == 3).sum()
    assert torch.equal(flipped.labels, shard.labels.where(~among, 7))
    assert (loop.federation.shards.samples.labels == 3).any()


def test_attackers_strike_every_few_rounds():
    loop = federation(A.Backdoor(), attack_start=1, attack_every=3)
    assert [sum(plan.malicious) for plan, _ in play(loop, 6)] == [0, 2, 0, 0, 2, 0]
