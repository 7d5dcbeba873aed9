"""Every rule and attack under CUDA's rules, without a GPU."""

import gc
from functools import partial
from itertools import cycle

import pytest
import torch
from fake_cuda import GPU, fake_cuda
from helpers import ATTACKS, RULES, Small, Stateful, assembled, make, play

from fl_lightning import Client, FederatedData
from fl_lightning import defenses as D
from fl_lightning.clients import SCAFFOLD, FedProx, WorkerMomentum
from fl_lightning.core import geometry
from fl_lightning.execution import graphs
from fl_lightning.execution.graphs import Graphed
from fl_lightning.federation import FedYogi


def on_both(defense, attack=None, network=Stateful, data=lambda: None, **settings):
    """The run on the fake device, once it has been compared with the CPU's."""

    def run(device):
        loop = assembled(
            make(defense),
            attack and make(attack),
            network,
            data(),
            device,
            attackers_per_round=2,
            **settings,
        )
        play(loop, 3)
        loop.evaluator.breakdown(loop.theta())
        return loop, loop.evaluate(), loop.theta().cpu()

    _, expected, theta = run("cpu")
    geometry._signs.cache_clear()  # the fake device looks like the CPU to a cache
    with fake_cuda() as device:
        loop, metrics, found = run(GPU)
    geometry._signs.cache_clear()
    assert device.faults == set()
    assert (found - theta).norm() <= 1e-3 * theta.norm()
    assert metrics["test_loss"] == pytest.approx(expected["test_loss"], rel=1e-2)
    return loop, device


@pytest.mark.parametrize(
    ("defense", "attack"), [*zip(RULES, cycle(ATTACKS)), ("AdaAggRL", "Probe")]
)
def test_each_method_keeps_the_rules_and_replays_graphs(defense, attack):
    loop, device = on_both(defense, attack)
    assert device.replays
    assert loop.federation.executor.fallbacks == {}


@pytest.mark.parametrize(
    "client", [FedProx, SCAFFOLD, WorkerMomentum, partial(Client, optimizer="Adam", lr=1e-4)]
)
def test_clients_and_the_servers_optimiser_keep_the_rules(client):
    data = partial(FederatedData, Small(), clients=15, holdout=40, validation=20, augment=True)
    loop, _ = on_both("Median", "LabelFlip", data=data, client=client(), server_optimizer=FedYogi())
    assert "training one by one" in loop.federation.executor.fallbacks


def test_a_changing_rate_is_not_frozen_into_a_graph_and_that_is_said():
    loop, _ = on_both("FedAvg", client=Client(lr_decay=0.1, gradient_clip_val=1))
    assert "training without CUDA graphs (the client" in loop.federation.executor.describe()


def test_graphs_can_be_switched_off():
    assert on_both("AdaAggRL", cuda_graphs=False)[1].replays == 0


def test_graphs_that_do_not_fit_are_not_made_and_that_is_said():
    with fake_cuda() as device:
        device.free_bytes = 1000
        play(loop := assembled(D.FedAvg(), device=GPU), 1)
    assert device.replays == 0
    assert "too little memory is free" in loop.federation.executor.describe()


def test_a_dead_owners_graphs_are_freed_with_all_others_and_never_in_a_capture():
    def collecting(x):
        if device.capturing:
            owners.clear()
            gc.collect()
        x.mul_(2)

    with fake_cuda() as device:
        x, owners = torch.ones(2, device=GPU), [Graphed(torch.Tensor.neg_, pytest.fail)]
        owners[0](x)
        (survivor := Graphed(collecting, pytest.fail))(x)
        assert len(graphs._CAPTURES) == 2
        survivor(torch.ones(3, device=GPU))
        assert (len(graphs._CAPTURES), len(survivor.graphs)) == (1, 1)
        survivor(x)
        assert x.tolist() == [-4, -4]
    assert device.faults == set()


@pytest.mark.parametrize(
    ("mistake", "fault"),
    [
        (lambda x: x.add_(torch.ones(2)), "two devices"),
        (lambda x: x.mul_(x.sum().item()), "a read in a capture"),
        (lambda x: x.numpy(), "NumPy"),
    ],
)
def test_the_fake_device_notices_mistakes(mistake, fault):
    with fake_cuda() as device:
        Graphed(mistake, pytest.fail)(torch.ones(2, device=GPU))
    assert any(fault in found for found in device.faults)
