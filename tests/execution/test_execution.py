"""Batched against one by one, and unusual networks and clients."""

from copy import deepcopy
from functools import partial

import pytest
import torch
from helpers import Stateful, assembled, play, theta_of, uneven
from pytest import approx
from torch import nn

from fl_lightning import Client
from fl_lightning import attacks as A
from fl_lightning import defenses as D
from fl_lightning.callbacks.placement import balanced
from fl_lightning.data import Samples
from fl_lightning.defenses.feddefender import distillation_loss, perturbed_labels
from fl_lightning.execution import Executor, Job
from fl_lightning.execution.batched import BatchedTrainer, longest_jobs
from fl_lightning.execution.chunks import chunks
from fl_lightning.execution.lowering import lower
from fl_lightning.networks import CNN, MLP, ResNet8, ResNet18


@pytest.mark.parametrize(
    ("channels", "side", "kernel", "stride", "padding"),
    [
        (1, 28, 8, 2, 3),
        (9, 14, 6, 2, 0),
        (4, 5, 5, 1, 0),
        (40, 4, 3, 1, 1),
        (3, 9, 3, 2, 1),
        (40, 9, 3, 1, 1),
    ],
)
def test_lowered_convolutions_match_to_the_second_derivative(
    channels, side, kernel, stride, padding
):
    torch.manual_seed(0)
    conv = nn.Conv2d(channels, 5, kernel, stride, padding).double()
    inputs = torch.randn(3, channels, side, side).double().requires_grad_()

    def derivatives(layer):
        output = layer(inputs)
        (slope,) = torch.autograd.grad(output.sin().sum(), layer.weight, create_graph=True)
        return output, slope, *torch.autograd.grad(slope.square().sum(), inputs)

    for ours, theirs in zip(derivatives(lower(deepcopy(conv))), derivatives(conv), strict=True):
        assert torch.allclose(ours, theirs, atol=1e-8)


class Smoothed(Client):
    def training_step(self, batch, batch_idx):
        loss = nn.functional.cross_entropy(self(batch[0]), batch[1], label_smoothing=0.2)
        return loss / (1 + batch_idx)

    def configure_optimizers(self):
        first, *rest = self.parameters()
        groups = [{"params": [first], "lr": 0.01}, {"params": rest}]
        return torch.optim.SGD(groups, self.lr, momentum=0.9, weight_decay=0.01, nesterov=True)


class WithAdam(Client):
    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), eps=1e-3)


class Branching(Client):
    def training_step(self, batch, batch_idx):
        loss = super().training_step(batch, batch_idx)
        self.log("loss", loss)
        return loss if loss.item() < 2.3 else 2 * loss


class Unusual(nn.Module):
    """Tied weights, a frozen and an unused parameter, and a `view` of a convolution."""

    def __init__(self, reshape=torch.Tensor.view):
        super().__init__()
        self.reshape = reshape
        self.conv, self.unused = nn.Conv2d(1, 2, 7, stride=7), nn.Parameter(torch.ones(2))
        self.first, self.second, self.out = nn.Linear(32, 32), nn.Linear(32, 32), nn.Linear(32, 10)
        self.second.weight = self.first.weight
        self.conv.bias.requires_grad = False

    def forward(self, x):
        features = self.reshape(self.conv(x), -1).view(len(x), 32)
        return self.out(self.second(self.first(features).tanh()))


@pytest.mark.parametrize(
    ("network", "client", "batches"),
    [
        (None, Client(batch_size=16), True),
        (None, Smoothed(batch_size=16, epochs=2), True),
        (Stateful, Client(batch_size=16), True),
        (Unusual, Client(batch_size=16), False),
        (partial(Unusual, torch.Tensor.reshape), Client(batch_size=16), True),
        (partial(Stateful, 0.5), Client(batch_size=16), False),
        (None, WithAdam(batch_size=16), False),
        (None, Branching(batch_size=16), False),
    ],
)
def test_batched_and_one_by_one_agree(network, client, batches):
    fast, slow = (
        assembled(D.FedAvg(), network=network, data=uneven(), client=client, batched=batched)
        for batched in (True, False)
    )
    assert isinstance(fast.federation.executor.trainer, BatchedTrainer) == batches
    theta, plan = theta_of(fast), fast.federation.draw(0)
    updates = slow.federation.train(theta, plan)
    assert updates.norm(dim=1).min() > 0
    assert torch.allclose(fast.federation.train(theta, plan), updates, atol=1e-5)
    fast.federation.executor.trainer.capacity = 3
    assert torch.allclose(fast.federation.train(theta, plan), updates, atol=1e-5)
    assert fast.evaluate() == approx(slow.evaluate())


@pytest.mark.parametrize(
    ("network", "batches"), [(partial(CNN, 8), True), (partial(ResNet8, 4), False)]
)
def test_convolutions_are_batched_on_a_cpu_only_where_a_tile_makes_that_pay(network, batches):
    executor = assembled(D.FedAvg(), network=network).federation.executor
    assert isinstance(executor.trainer, BatchedTrainer) == batches
    assert (executor.fast is executor.lowered) == batches
    assert ("faster for these convolutions" in executor.describe()) != batches


def test_a_tile_does_not_pay_beside_convolutions_that_stay_torchs():
    batch = torch.zeros(2, 3, 32, 32), torch.arange(2)
    executor = Executor(CNN(16, input_shape=(3, 32, 32)), Client(), batch)
    assert executor.fast is not executor.lowered


def test_the_longest_jobs_run_alone_where_batching_would_mostly_carry_one_client():
    def jobs(*steps):
        return [Job([(torch.zeros(4, 1), torch.zeros(4))] * count) for count in steps]

    assert longest_jobs(jobs(*[3] * 10)) == set()  # 15 batched against 30 alone
    assert longest_jobs(jobs(40, *[3] * 10)) == {0}  # 40 + 15 against 70, or 200
    assert longest_jobs(jobs(3, 3)) == {0, 1}


@pytest.mark.parametrize("network", [Stateful, partial(MLP, input_shape=(1, 28, 28))])
def test_a_job_alone_ends_as_it_does_in_a_batch(network):
    client = Client(batch_size=8, momentum=0.9, gradient_clip_val=1)
    loop = assembled(D.FedAvg(), network=network, client=client)
    trainer = loop.federation.executor.trainer
    job = loop.federation.job(loop.test_set[:24], 0, 0, 0)
    together = trainer(loop.theta(), [job, job])
    assert torch.allclose(trainer.alone(loop.theta(), job)[0], together[1], atol=1e-5)


def test_a_client_with_three_samples_takes_one_step_on_them():
    loop = assembled(D.FedAvg())
    shard, network = loop.test_set[:3], deepcopy(loop.network)
    update = loop.federation.executor.train(theta_of(loop), [loop.federation.job(shard, 0, 0, 0)])[
        0
    ]
    nn.functional.cross_entropy(network(shard.batch()[0]), shard.labels).backward()
    slope = torch.cat([parameter.grad.flatten() for parameter in network.parameters()])
    assert torch.allclose(update, -0.05 * slope, atol=1e-6)


@pytest.mark.parametrize("batched", [True, False])
@pytest.mark.parametrize("algorithm", ["norm", "value"])
def test_each_clients_gradient_is_clipped_as_torch_does_it(algorithm, batched):
    client = Client(gradient_clip_val=0.01, gradient_clip_algorithm=algorithm)
    loop = assembled(D.FedAvg(), client=client, batched=batched)
    batches = [loop.test_set[start : start + 5].batch() for start in (0, 5)]
    updates = loop.federation.executor.train(theta_of(loop), [Job([batch]) for batch in batches])
    for update, (inputs, labels) in zip(updates, batches, strict=True):
        network = deepcopy(loop.network)
        nn.functional.cross_entropy(network(inputs), labels).backward()
        getattr(nn.utils, f"clip_grad_{algorithm}_")(network.parameters(), 0.01)
        gradient = torch.cat([parameter.grad.flatten() for parameter in network.parameters()])
        assert torch.allclose(update, -0.05 * gradient, atol=1e-7)


def test_a_visit_can_be_cut_short():
    shard = assembled(D.FedAvg()).test_set
    batches = Client(batch_size=40, epochs=2, steps=4).batches(shard, torch.Generator())
    assert Job(batches).sizes == [40, 40, 20, 40]


def test_frozen_parameters_never_move_and_tied_ones_stay_tied():
    loop = assembled(D.AdaAggRL(), A.Gaussian(), network=Unusual)
    before = deepcopy(loop.network)
    play(loop, 2)
    assert torch.equal(loop.network.conv.bias, before.conv.bias)
    assert not torch.equal(loop.network.first.weight, before.first.weight)
    assert loop.network.first.weight is loop.network.second.weight


@pytest.mark.parametrize("rule", [D.FedAvg, D.Median, D.Clipping])
def test_batchnorm_statistics_are_aggregated_but_count_in_no_length(rule):
    loop = assembled(rule(), network=Stateful, clients_per_round=2)
    federation, theta, layout = loop.federation, theta_of(loop), loop.federation.executor.layout
    updates = torch.zeros(2, layout.size)
    updates[:, 0] = 1
    layout.views(updates)["1.running_mean"][1] = 2
    layout.load(
        loop.network, theta + federation.aggregate(theta, federation.draw(0), updates).update
    )
    assert loop.network[1].running_mean.tolist() == [1, 1, 1]
    assert (theta_of(loop) - theta)[0].item() == approx(1)
    assert "1.num_batches_tracked" not in layout.spans
    assert loop.network[1].num_batches_tracked.dtype == torch.int64


class Backbone(nn.Module):
    """A frozen layer, and an integer buffer that orders its outputs."""

    def __init__(self):
        super().__init__()
        self.body = nn.Linear(784, 12).requires_grad_(False)
        self.head = nn.Linear(12, 10)
        self.register_buffer("order", torch.randperm(12))

    def forward(self, x):
        return self.head(self.body(x.flatten(1)).relu()[:, self.order])


@pytest.mark.parametrize("assign", [False, True])
@pytest.mark.parametrize("batched", [True, False])
def test_fixed_tensors_that_are_loaded_late_count(batched, assign):
    torch.manual_seed(0)
    pretrained = Backbone()
    early = assembled(D.AdaAggRL(), network=deepcopy(pretrained), batched=batched)
    late = assembled(D.AdaAggRL(), network=Backbone(), batched=batched)
    assert late.federation.executor.trainer  # made before the weights arrive
    late.network.load_state_dict(pretrained.state_dict(), assign=assign)
    inputs, labels = late.test_set.batch()
    loss = nn.functional.cross_entropy(pretrained(inputs), labels).item()
    assert late.evaluate()["test_loss"] == approx(loss)
    (_, expected), (_, result) = early.run_round(), late.run_round()
    assert torch.equal(result.cues["S_R"], expected.cues["S_R"])
    assert torch.equal(result.cues["server"], expected.cues["server"])


def test_feddefenders_loss():
    zeros, teacher = torch.zeros(1, 2), torch.tensor([[2 * torch.tensor(3.0).log(), 0]])
    auxiliary, label = teacher.flip(1), torch.tensor([0])  # softened: (3/4, 1/4) and (1/4, 3/4)
    alpha = 3 / 10**0.5
    refined, side = torch.tensor([1 - alpha / 4, alpha / 4]), torch.tensor([0.25, 0.75])
    expected = torch.tensor(2.0).log() - refined @ side.log() + side @ (2 * side).log()
    assert distillation_loss(zeros, auxiliary, teacher, label).item() == approx(expected.item())


def test_feddefender_swaps_half_the_labels_for_a_neighbours():
    labels = torch.arange(40)
    noisy = perturbed_labels(labels.float()[:, None], labels)
    assert (noisy != labels).sum() == 20
    assert (noisy - labels).abs().max() <= 10


@pytest.mark.parametrize("network", [partial(CNN, 4), ResNet18])
def test_feddefender_trains_both_heads(network):
    torch.manual_seed(0)
    batch, client = (torch.randn(4, 1, 28, 28), torch.arange(4)), D.FedDefender()
    extended = client.extend(network(input_shape=(1, 28, 28)), batch)
    executor = Executor(extended, client, batch)
    update = executor.layout.views(
        executor.train(executor.layout.flatten(extended), [Job([batch])])
    )
    assert all(update[name].any() for name in executor.layout.parameters if name.endswith("weight"))
    assert any(name.startswith("head.") for name in update)


def test_chunks_are_even_and_placement_is_balanced():
    assert chunks(list(range(7)), 3) == [[0, 1], [2, 3], [4, 5, 6]]
    assert balanced([1, 10, 4, 5], 2) == [1, 0, 1, 1]


def test_a_gradient_in_parts_is_the_whole_samples_gradient():
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 2))
    samples = Samples(torch.randn(600, 3), torch.arange(600) % 2)
    executor = Executor(network, Client(), samples[:8].batch())
    nn.functional.cross_entropy(network(samples.inputs), samples.labels).backward()
    wanted = torch.cat([parameter.grad.flatten() for parameter in network.parameters()])
    torch.testing.assert_close(executor.gradient(executor.layout.flatten(network), samples), wanted)
    assert executor.sample_bytes == 4 * (3 + 4)  # the input and the hidden layer
