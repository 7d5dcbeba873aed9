"""Clients as LightningModules, and the published ones against plain loops."""

from copy import deepcopy
from functools import partial

import pytest
import torch
from helpers import Small, assembled, fit, play
from torch import nn
from torch.nn.functional import cross_entropy
from torch.nn.utils import parameters_to_vector, vector_to_parameters
from torch.optim import SGD, Adam, AdamW, lr_scheduler

from fl_lightning import Client, FederatedData, UserError
from fl_lightning.client import HOOKS
from fl_lightning.clients import SCAFFOLD, FedProx, WorkerMomentum
from fl_lightning.defenses import AdaAggRL, FedAvg
from fl_lightning.execution import Job
from fl_lightning.networks import MLP


def federation(client, clients=2, cohort=2, defense=FedAvg, **settings):
    """Each shard has 20 samples, so a batch is the whole shard and its order does not matter."""
    data = FederatedData(Small(20 * clients), clients=clients, holdout=0)
    return assembled(
        defense(),
        None,
        partial(MLP, 4, 1),
        data,
        client=client,
        clients_per_round=cohort,
        **settings,
    )


def vector(network):
    return parameters_to_vector(network.parameters()).detach()


def gradient_at(loop, theta, client):
    network = deepcopy(loop.trained)
    vector_to_parameters(theta, network.parameters())
    inputs, labels = loop.federation.shards[client].batch()
    return parameters_to_vector(
        torch.autograd.grad(cross_entropy(network(inputs), labels), network.parameters())
    )


class OwnSchedules(Client):
    def configure_optimizers(self):
        optimizer = SGD(self.parameters(), self.lr)
        by_step = {"scheduler": lr_scheduler.ExponentialLR(optimizer, 0.1), "interval": "step"}
        return [optimizer], [lr_scheduler.ExponentialLR(optimizer, 0.5), by_step]


class ByRound(Client):
    def configure_optimizers(self):
        return SGD(self.parameters(), self.lr * 0.5**self.current_epoch)


def halving(round, step):
    return 0.5**round


@pytest.mark.parametrize("batched", [True, False])
@pytest.mark.parametrize(
    ("client", "optimizer", "factor"),
    [
        (
            partial(Client, momentum=0.9, weight_decay=0.1),
            partial(SGD, momentum=0.9, weight_decay=0.1),
            None,
        ),
        (partial(Client, optimizer="Adam", momentum=0.5), partial(Adam, betas=(0.5, 0.999)), None),
        (
            partial(Client, optimizer="AdamW", weight_decay=0.1),
            partial(AdamW, weight_decay=0.1),
            None,
        ),
        (partial(Client, lr_decay=0.5), SGD, halving),
        (
            partial(Client, scheduler=partial(lr_scheduler.StepLR, step_size=2)),
            SGD,
            lambda r, s: 0.1 ** (r // 2),
        ),
        (ByRound, SGD, halving),
        (OwnSchedules, SGD, lambda round, step: 0.5**round * 0.1**step),
    ],
)
def test_optimisers_and_schedules_match_a_plain_loop(client, optimizer, factor, batched):
    loop = federation(client(lr=0.01, epochs=2), 1, 1, batched=batched)
    network, (inputs, labels) = deepcopy(loop.network), loop.federation.shards[0].batch()
    for round in range(3):
        plain = optimizer(network.parameters(), 0.01)
        for step in range(2):
            plain.param_groups[0]["lr"] = 0.01 * (factor(round, step) if factor else 1)
            plain.zero_grad()
            cross_entropy(network(inputs), labels).backward()
            plain.step()
    play(loop, 3)
    assert (loop.theta() - vector(network)).norm() < 1e-3 * 0.01 * len(loop.theta()) ** 0.5


def test_a_scheduler_is_named_on_the_command_line(tmp_path):
    options = "--defense=FedAvg", "--client.scheduler=ExponentialLR", "--client.scheduler.gamma=0.5"
    decayed = fit(tmp_path / "decay", 3, options[0], "--client.lr_decay=0.5")
    assert fit(tmp_path / "named", 3, *options)["model_sha256"] == decayed["model_sha256"]


def test_the_hooks_run_in_lightnings_order():
    calls = []

    def noting(name):
        def hook(self, *args):
            calls.append(name)
            return getattr(Client, name)(self, *args)

        return hook

    play(federation(type("Noting", (Client,), {name: noting(name) for name in HOOKS})(), 1, 1), 1)
    assert calls == list(HOOKS)


@pytest.mark.parametrize("hook", ["validation_step", "on_fit_start", "train_dataloader"])
def test_a_hook_that_would_never_run_is_refused(hook):
    with pytest.raises(UserError, match=f"{hook} would never run"):
        type("Mine", (Client,), {hook: lambda self: None})()


def test_a_client_knows_who_it_is_and_keeps_only_its_state():
    seen = []

    class Counting(Client):
        def __init__(self):
            super().__init__(epochs=2)
            self.losses = []

        def training_step(self, batch, batch_idx):
            self.losses.append(0)
            if batch_idx == 1:  # so that a first step does not show it
                self.state["visits"] = self.state.get("visits", torch.tensor(0)) + 1
                seen.append(
                    (
                        self.current_epoch,
                        self.client_id,
                        int(self.state["visits"]),
                        len(self.losses),
                    )
                )
            return super().training_step(batch, batch_idx)

    plans = [plan for plan, _ in play(federation(Counting(), 3, 2), 4)]
    visits = [(plan.index, client) for plan in plans for client in plan.clients]
    expected = [(r, k, sum(k == o and e <= r for e, o in visits), 2) for r, k in visits]
    assert sorted(seen) == expected


def test_a_client_that_asks_who_it_is_only_in_later_rounds():
    class Late(Client):
        def training_step(self, batch, batch_idx):
            loss = super().training_step(batch, batch_idx)
            return loss * self.client_id if self.current_epoch else loss

    loop = federation(Late())
    play(loop, 1)
    updates = loop.federation.train(loop.theta(), loop.federation.draw(1))
    assert [bool(update.any()) for update in updates] == [False, True]


def test_worker_momentum_sends_a_tenth_and_then_nineteen_hundredths():
    class Linear(WorkerMomentum):
        def training_step(self, batch, batch_idx):
            return sum(parameter.sum() for parameter in self.parameters())

    played = play(federation(Linear(lr=1.0)), 2)
    for (_, result), sent in zip(played, (0.1, 0.19), strict=True):
        assert torch.allclose(result.update, torch.tensor(-sent), atol=1e-6)


def test_fedprox_matches_a_plain_loop():
    loop = federation(FedProx(mu=3, lr=0.05, epochs=3), 1, 1)
    theta = weights = loop.theta()
    for _ in range(3):
        weights = weights - 0.05 * (gradient_at(loop, weights, 0) + 3 * (weights - theta))
    play(loop, 1)
    assert torch.allclose(loop.theta(), weights, atol=1e-6)


def test_scaffold_matches_its_papers_algorithm():
    loop = federation(SCAFFOLD(lr=0.02, epochs=2), 3, 2)
    x = vector(loop.trained)
    c, own = torch.zeros_like(x), [torch.zeros_like(x)] * 3
    for plan, _ in play(loop, 4):
        moves, changes = [], []
        for i in plan.clients:
            y = x
            for _ in range(2):
                y = y - 0.02 * (gradient_at(loop, y, i) - own[i] + c)
            new = own[i] - c + (x - y) / (2 * 0.02)
            moves.append(y - x)
            changes.append(new - own[i])
            own[i] = new
        x, c = x + sum(moves) / 2, c + sum(changes) / 3
    assert torch.allclose(vector(loop.trained), x, atol=1e-5)


@pytest.mark.parametrize("client", [FedProx, SCAFFOLD, WorkerMomentum])
def test_the_default_defence_admits_each_kind_of_client(client):
    data = FederatedData(clients=20)
    loop = assembled(AdaAggRL(), None, partial(MLP, 16), data, client=client(batch_size=16))
    weights = torch.cat([result.weights for _, result in play(loop, 5)])
    assert (weights > 0).float().mean() > 0.8


def test_a_last_batch_of_one_joins_the_batch_before_only_under_batchnorm():
    def update(normalise, sizes):
        torch.manual_seed(0)
        layers = (
            nn.Flatten(),
            nn.Linear(784, 10),
            nn.BatchNorm1d(10) if normalise else nn.Identity(),
        )
        loop = assembled(FedAvg(), network=nn.Sequential(*layers))
        batches = zip(*(part.split(sizes) for part in loop.test_set[:5].batch()), strict=True)
        return loop.federation.executor.train(loop.theta(), [Job(list(batches))])

    assert torch.equal(update(True, [4, 1]), update(True, [5]))
    assert not torch.allclose(update(False, [4, 1]), update(False, [5]))
