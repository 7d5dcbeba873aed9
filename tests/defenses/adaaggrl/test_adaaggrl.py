"""Inversion, MMD, the paper's equations, and the safeguards."""

import math
from copy import deepcopy
from functools import partial

import pytest
import torch
from helpers import Stateful, assembled, play, sample, theta_of
from pytest import approx
from safetensors.torch import save_file
from torch import nn
from torch.nn.functional import cosine_similarity, cross_entropy
from torchrl.envs.utils import check_env_specs
from torchvision.models import resnet18

from fl_lightning import Client, UserError
from fl_lightning import defenses as D
from fl_lightning.core.seeding import generator
from fl_lightning.data import Pixels
from fl_lightning.defenses.adaaggrl import ImageNetFeatures
from fl_lightning.defenses.adaaggrl.cues import History, Inverted
from fl_lightning.defenses.adaaggrl.paper import weigh
from fl_lightning.execution import Executor
from fl_lightning.inversion.inverter import Inverter
from fl_lightning.inversion.matching import total_variation
from fl_lightning.inversion.mmd import mmd, similarity
from fl_lightning.networks import MLP

T = torch.tensor
SIGMAS = [1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 0.1, 1, 5, 10, 15, 20, 25, 30, 35, 1e2, 1e3, 1e4, 1e5, 1e6]


def kernel(distance):
    return sum(math.exp(-(distance**2) / (2 * sigma)) for sigma in SIGMAS)


def test_mmd():
    first, second = T([[0.0, 0], [3, 4]]), T([[0.0, 1]])
    expected = (2 * 19 + 2 * kernel(5)) / 4 + 19 - (kernel(1) + kernel(18**0.5))
    assert mmd(first, second).item() == approx(expected)
    assert mmd(first + 1000, first + 1000).item() == approx(0, abs=1e-3)


def test_mmd_is_the_same_in_pieces():
    first, second = torch.randn(2, 3, 200, 4, generator=generator(0)).double()

    def mean_kernel(a, b):
        squares = (a[:, :, None] - b[:, None]).square().sum(-1)
        return sum((-squares / (2 * sigma)).exp().mean((1, 2)) for sigma in SIGMAS)

    expected = (
        mean_kernel(first, first) + mean_kernel(second, second) - 2 * mean_kernel(first, second)
    )
    assert mmd(first, second).tolist() == approx(expected.tolist())


def test_equation_1():
    assert similarity(T([0, 2, 1e9])).tolist() == approx([1, 0.447475, 0.080605], abs=1e-5)


def test_cues_compare_current_last_and_mean():
    def s(distance):
        return 2 * math.cos(math.tanh(19 - kernel(distance))) - 1

    history = History()
    first = history.cues(Inverted(T([0.5]), T([[[0.0]]])), [7])
    assert first[0].tolist() == approx([0.5, math.nan, 1, math.nan], nan_ok=True)
    second = history.cues(Inverted(T([0.1, 0.2]), T([[[0.001]], [[0.005]]])), [7, 8])
    assert second[0].tolist() == approx([0.1, s(0.001), s(0.002), s(0.003)], abs=1e-5)


def test_equations_2_and_3_and_the_penalty():
    cues = T([[1.0, 1, 0, 0], [0.8, 0.6, 0, 0], [0.4, 0.4, 0, 0], [0.1, 0.3, 1, 1]])
    # Scores 1, 0.7, 0.4 and 0.2 scale to 1, 0.625, 0.25 and 0; the threshold is 0.3 of the best.
    weights, strikes = weigh(cues, T([0.3, 0.3, 0, 0, 0.3]), T([0, 3, 0, 1]), penalty=2)
    assert strikes.tolist() == [0, 2, 1, 2]
    assert weights.tolist() == approx([1 / 1.15625, 0.15625 / 1.15625, 0, 0])


def test_equal_scores_give_equal_weights():
    weights, _ = weigh(torch.ones(4, 4), torch.ones(5), torch.zeros(4, dtype=int), 2)
    assert weights.tolist() == [0.25] * 4


def test_total_variation():
    assert total_variation(T([[[0.0, 1], [3, 7]]])).item() == (1 + 4) / 2 + (3 + 6) / 2


def test_one_sample_is_recovered_through_a_linear_model():
    torch.manual_seed(0)
    network = nn.Sequential(nn.Flatten(), nn.Linear(12, 3))
    sample, label = torch.rand(1, 1, 3, 4), T([2])
    executor = Executor(network, Client(), (sample, label))
    slopes = torch.autograd.grad(cross_entropy(network(sample), label), network.parameters())
    gradient = torch.cat([slope.flatten() for slope in slopes])
    inverter = Inverter(executor, Pixels(T(0.0), T(1.0)), samples=1, steps=400)
    found = inverter(executor.layout.flatten(network)[None], gradient[None], [1])
    assert found.similarity.item() > 0.999
    assert torch.allclose(found.inputs[0], sample, atol=0.02)
    assert found.logits.argmax() == 2


@pytest.mark.parametrize("hidden", [nn.Identity, nn.Tanh])
def test_a_standardised_sample_is_not_recovered_as_its_negative(hidden):
    for row in range(100, 106):
        torch.manual_seed(row)
        network = nn.Sequential(nn.Flatten(), nn.Linear(784, 10), hidden())
        inputs, label = sample().train[row : row + 1].batch()
        slopes = torch.autograd.grad(cross_entropy(network(inputs), label), network.parameters())
        gradient = torch.cat([slope.flatten() for slope in slopes])
        executor = Executor(network, Client(), (inputs, label))
        inverter = Inverter(executor, sample().train.pixels, samples=1, steps=200)
        found = inverter(executor.layout.flatten(network)[None], gradient[None], [row])
        assert cosine_similarity(found.inputs.flatten(), inputs.flatten(), 0) > 0.9


def textbook_inversion(network, target, pixels, seed, steps):
    inputs = torch.zeros(4, 1, 28, 28, dtype=target.dtype, requires_grad=True)
    logits = torch.randn(4, 10, generator=generator(seed, "labels")).to(target).requires_grad_()
    optimizer = torch.optim.Adam([inputs, logits], 0.05)
    schedule = torch.optim.lr_scheduler.MultiStepLR(optimizer, [steps * i // 8 for i in (3, 5, 7)])
    for _ in range(steps):
        loss = cross_entropy(network(inputs), logits.softmax(1))
        slopes = torch.autograd.grad(loss, network.parameters(), create_graph=True)
        cosine = cosine_similarity(torch.cat([s.flatten() for s in slopes]), target, 0)
        variation = inputs.diff(dim=2).abs().mean() + inputs.diff(dim=3).abs().mean()
        optimizer.zero_grad()
        (1 - cosine + 1e-4 * variation).backward()
        inputs.grad.sign_()
        optimizer.step()
        schedule.step()
        inputs.data.clamp_(pixels.black.item(), pixels.white.item())
    return inputs, logits, cosine


@pytest.mark.parametrize(("batched", "native"), [(True, False), (True, True), (False, False)])
@pytest.mark.parametrize("network", [None, Stateful])
def test_inversion_matches_the_textbook_loop(network, batched, native, monkeypatch):
    """In float64, because the sign of a gradient magnifies any rounding."""
    monkeypatch.setattr(Executor, "convolves_one_by_one", native)
    loop = assembled(D.FedAvg(), network=network)
    theta, pixels = theta_of(loop), loop.test_set.pixels
    updates = loop.federation.train(theta, loop.federation.draw(0))[:3].double()
    inputs, labels = loop.test_set.batch()
    executor = Executor(loop.network.double(), Client(), (inputs.double(), labels), batched)
    models, gradients = theta + updates, -updates[:, : executor.layout.trainable]
    inverter = Inverter(executor, pixels, samples=4, steps=8)
    found = inverter(models, gradients, [0, 1, 2])
    assert inverter.match.batched == (batched and not native)
    for i in range(3):
        client = deepcopy(executor.network)
        executor.layout.load(client, models[i])
        expected = textbook_inversion(client, gradients[i], pixels, i, 8)
        for ours, theirs in zip(vars(found).values(), expected, strict=True):
            assert torch.allclose(ours[i], theirs, atol=1e-6)


def test_the_environment_meets_its_specs_and_rewards_the_fall_in_holdout_loss():
    loop = assembled(D.AdaAggRLPaper(steps=2), network=partial(MLP, 16))
    inputs, labels = loop.defense.server.holdout.batch()
    before = cross_entropy(loop.network(inputs), labels).item()
    ((_, result),) = play(loop, 1)
    fall = before - cross_entropy(loop.network(inputs), labels).item()
    assert fall > 0.01
    assert result.scalars["reward"] == approx(fall, abs=1e-6)
    check_env_specs(loop.defense.agent.env)


def test_a_transition_ends_in_the_next_rounds_state():
    loop = assembled(D.AdaAggRLPaper(steps=1, action="untrained", rows=None))
    cues = [torch.stack(list(result.cues.values()), 1).flatten() for _, result in play(loop, 3)]
    stored = loop.defense.agent.learner.buffer[:]
    assert torch.equal(stored["observation"], torch.stack(cues[:2]))
    assert torch.equal(stored["next", "observation"], torch.stack(cues[1:]))
    assert cues[0][1::2].tolist() == approx([0.9] * 14)


def test_a_switched_off_cue_has_no_say():
    loop = assembled(D.AdaAggRLPaper(steps=2, without=("S_cl", "S_cg", "S_lg")))
    ((_, result),) = play(loop, 1)
    assert result.weights.argmax() == result.cues["S_R"].argmax()
    assert result.scalars["action/S_R"] == 1
    blind = assembled(D.AdaAggRL(without=("S_R", "S_cl", "S_cg", "S_lg")))
    blind.defense.inverter = None
    assert play(blind, 1)[0][1].cues["S_R"].isnan().all()


def test_imagenet_features_are_the_resnets_on_pictures_in_its_own_scale(tmp_path):
    resnet = resnet18().eval()
    save_file(resnet.state_dict(), weights := str(tmp_path / "resnet.safetensors"))
    loop = assembled(D.AdaAggRL(features=ImageNetFeatures(weights, size=28)))
    pictures = loop.test_set[:3]
    mean, std = T([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]]).view(2, 3, 1, 1)
    resnet.fc = nn.Identity()
    expected = resnet((pictures.inputs / 255 - mean) / std)
    assert torch.allclose(loop.defense.features(pictures.batch()[0]), expected, atol=1e-3)
    assert play(loop, 1)[0][1].cues["S_cg"].isfinite().all()
    with pytest.raises(UserError, match="cannot load"):
        assembled(D.AdaAggRL(features=ImageNetFeatures(str(tmp_path / "absent"))))


@pytest.mark.parametrize(
    ("cohort", "shown"),
    [(4, [0, 0, 0, 1, 1, 2, 2, 2, 3, 3]), (15, [0, 1, 3, 4, 6, 7, 9, 10, 12, 13])],
)
def test_the_shipped_agent_sees_ten_rows_of_any_cohort_and_stays_as_it_is(cohort, shown):
    loop = assembled(D.AdaAggRLPaper(steps=1), clients_per_round=cohort)
    ((_, result),) = play(loop, 1)
    cues = torch.stack(list(result.cues.values()), 1)
    assert torch.equal(loop.defense.agent.env.reset()["observation"], cues[shown].flatten())
    assert result.scalars["action/threshold"] != 0.5
    assert loop.defense.agent.learner.updates == 0
