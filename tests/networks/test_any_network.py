"""What trains under FedAvg trains under the default."""

from functools import partial

import pytest
import torch
from helpers import assembled, play
from torch import nn

from fl_lightning import Client, FederatedData
from fl_lightning import attacks as A
from fl_lightning import defenses as D
from fl_lightning.core.seeding import generator
from fl_lightning.data import Dataset, DataSplits, Samples
from fl_lightning.execution import Executor
from fl_lightning.inversion.inverter import Inverter
from fl_lightning.networks import ResNet8


class Given(Dataset):
    """Two classes, told apart by the inputs' mean."""

    def __init__(self, shape, tokens=False):
        labels = torch.arange(1400) % 2
        shift = labels.view(-1, *[1] * len(shape))
        inputs = torch.randn(1400, *shape, generator=generator(0)) + 2 * shift - 1
        if tokens:
            inputs = torch.randint(1, 6, inputs.shape, generator=generator(0)) + 4 * shift
            inputs[::3, -2:] = 0
        self.samples = Samples(inputs, labels)

    def read(self, root):
        return DataSplits(self.samples[:1200], self.samples[1200:], ["no", "yes"])


class Net(nn.Module):
    def __init__(self, forward, **layers):
        super().__init__()
        self.layers, self.run = nn.ModuleDict(layers), forward

    def forward(self, x):
        return self.run(self.layers, x)


def attention(layers, x):
    hidden = layers.encoder(layers.table(x), src_key_padding_mask=x == 0)
    return layers.head((hidden * (x > 0)[..., None]).mean(1))


def packed(layers, x):
    sequence = nn.utils.rnn.pack_padded_sequence(layers.table(x), (x > 0).sum(1), True, False)
    return layers.head(layers.lstm(sequence)[1][0][-1])


def positions(layers, x):
    return layers.head((layers.place(torch.arange(6)) + layers.table(x)).tanh().mean(1))


def text(forward, **layers):
    return Net(forward, **{"table": nn.Embedding(10, 8)} | layers, head=nn.Linear(8, 2))


def mlp(middle=nn.ReLU, outputs=2):
    return nn.Sequential(nn.Linear(6, 8), middle(), nn.Linear(8, outputs))


TEXT = {
    "attention": lambda: text(
        attention, encoder=nn.TransformerEncoderLayer(8, 2, 16, 0, batch_first=True)
    ),
    "packed": lambda: text(packed, lstm=nn.LSTM(8, 8, batch_first=True)),
    "positions first": lambda: Net(
        positions, place=nn.Embedding(6, 8), table=nn.Embedding(10, 8), head=nn.Linear(8, 2)
    ),
    "time first": lambda: text(
        lambda m, x: m.head(m.gru(m.table(x.T))[0].mean(0)), gru=nn.GRU(8, 8)
    ),
    "a table a column": lambda: text(
        lambda m, x: m.head(m.table(x[:, 0]) + m.other(x[:, 1])), other=nn.Embedding(10, 8)
    ),
    "bag": lambda: text(lambda m, x: m.head(m.table(x)), table=nn.EmbeddingBag(10, 8)),
    "tied head": lambda: text(lambda m, x: m.table(x).mean(1) @ m.table.weight[:2].T),
}
TABLE = {
    "hardsigmoid": lambda: mlp(nn.Hardsigmoid),
    "tuple": lambda: Net(lambda m, x: (m.body(x), x), body=mlp()),
    "dict": lambda: Net(lambda m, x: {"hidden": x, "logits": m.body(x)}, body=mlp()),
    "one logit": lambda: mlp(outputs=1),
    "one flat logit": lambda: Net(lambda m, x: m.body(x).squeeze(), body=mlp(outputs=1)),
    "lazy": lambda: nn.Sequential(nn.LazyLinear(8), nn.LazyBatchNorm1d(), nn.LazyLinear(2)),
    "float64": lambda: mlp().double(),
    "bfloat16": lambda: mlp().bfloat16(),
    "casts itself": lambda: Net(lambda m, x: m.body(x.double()).float(), body=mlp().double()),
}
IMAGES = {"no linear layer": lambda: nn.Sequential(nn.Conv2d(5, 2, 3), nn.AdaptiveAvgPool2d(1))}


@pytest.mark.parametrize("name", TEXT | TABLE | IMAGES)
def test_it_learns_under_attack(name):
    dataset = Given((5, 4, 4)) if name in IMAGES else Given((6,), tokens=name in TEXT)
    data = FederatedData(dataset, clients=10, holdout=100)
    network, client = (TEXT | TABLE | IMAGES)[name], Client(0.2, 16)
    loop = assembled(D.AdaAggRL(), A.IPM(), network, data, client=client, attackers_per_round=2)
    for plan, result in play(loop, 4):
        assert not result.weights[plan.malicious].any()
        assert result.cues["S_R"].isfinite().all()
        assert result.cues["S_R"].any()
    oracle = assembled(D.Oracle(), A.IPM(), network, data, client=client, attackers_per_round=2)
    play(oracle, 4)
    assert loop.evaluate()["test_accuracy"] > oracle.evaluate()["test_accuracy"] - 0.03 > 0.7


def test_finite_differences_give_the_second_derivatives():
    torch.manual_seed(0)
    network, samples = mlp(nn.Tanh), Given((6,)).samples
    executor = Executor(network, Client(), samples[:8].batch(), batched=False)
    model = executor.layout.flatten(network)[None]
    exact, approximate = Inverter(executor, None, 4), Inverter(executor, None, 4)
    problem = exact.match.problem(model, torch.randn_like(model))
    arguments = problem, torch.randn(1, 4, 6), torch.randn(1, 4, 2)
    approximate.match.twice_differentiable = False
    for ours, theirs in zip(
        approximate.match.derivatives(*arguments), exact.match.derivatives(*arguments), strict=True
    ):
        assert (ours - theirs).norm() <= 0.01 * theirs.norm()


@pytest.mark.parametrize("text", [False, True])
def test_samples_in_groups_give_the_derivatives_of_all_at_once(text):
    torch.manual_seed(0)
    network, inputs = mlp(nn.Tanh), torch.randn(8, 6)
    if text:
        network = nn.Sequential(nn.Embedding(9, 2), nn.Flatten(), network)
        inputs = torch.randint(9, (8, 3))
    executor = Executor(network, Client(), (inputs, torch.arange(8) % 2))
    models = executor.layout.flatten(network).repeat(2, 1)
    inverter = Inverter(executor, None, 7)
    problem = inverter.match.problem(models, torch.randn_like(models))
    arguments = problem, torch.randn(2, *inverter.match.start.shape), torch.randn(2, 7, 2)
    at_once = inverter.match.derivatives(*arguments)
    inverter.match.group = 3
    torch.testing.assert_close(inverter.match.derivatives(*arguments), at_once)


def test_resnet8_has_the_sources_size_and_trains_under_the_default():
    convolutions = 9 * (3 * 16 + 2 * 16 * 16 + 16 * 32 + 32 * 32 + 32 * 64 + 64 * 64)
    shortcuts, norms, head = 16 * 32 + 32 * 64, 2 * 3 * (16 + 32 + 64), 650
    assert sum(p.numel() for p in ResNet8().parameters()) == convolutions + shortcuts + norms + head
    data = FederatedData(Given((3, 8, 8)), clients=10, holdout=100)
    loop = assembled(D.AdaAggRL(), None, partial(ResNet8, 2), data, client=Client(0.1, 16))
    play(loop, 4)
    assert loop.evaluate()["test_accuracy"] > 0.9
