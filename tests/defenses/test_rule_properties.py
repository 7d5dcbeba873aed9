"""What must hold for every rule, on seeded random updates."""

import math

import pytest
import torch
from helpers import RULES, assembled, theta_of

from fl_lightning.defenses import Round

N = 15  # with fewer, Bulyan's last picks are ties, which go by position


@pytest.fixture(params=RULES)
def call(request):
    """Applies a fresh rule to updates near a real one, made by `change(updates)`."""

    def call(change, seed=0, order=None):
        loop = assembled(RULES[request.param](), clients_per_round=N)
        server, theta = loop.defense.server, theta_of(loop)
        real = server.train(theta, server.holdout, 0)
        noise = torch.randn(N, len(real), generator=torch.Generator().manual_seed(seed))
        updates = change(real + noise * real.std() * torch.linspace(0.5, 1, N)[:, None])
        clients = order or list(range(len(updates)))
        round = Round(clients, theta=theta, malicious=[k < 2 < len(updates) for k in clients])
        given = updates[clients]
        result = loop.defense(given, round)
        torch.testing.assert_close(given, updates[clients], rtol=0, atol=0, equal_nan=True)
        return result

    call.name = request.param
    return call


@pytest.mark.parametrize("seed", [0, 1])
def test_the_order_of_the_clients_does_not_matter(call, seed):
    order = torch.randperm(N, generator=torch.Generator().manual_seed(seed)).tolist()
    plain, shuffled = call(lambda u: u, seed), call(lambda u: u, seed, order)
    assert torch.allclose(plain.update, shuffled.update, atol=1e-5)
    if plain.weights is not None:
        assert torch.allclose(plain.weights[order], shuffled.weights, atol=1e-3)
        assert plain.weights.min() >= 0
        assert plain.weights.sum().item() == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize("wild", [math.nan, -math.inf, 1e38, -1e20])
def test_two_wild_updates_leave_the_result_finite(call, wild):
    result = call(lambda u: u.index_fill(0, torch.tensor([0, 1]), wild))
    assert result.update.isfinite().all()
    assert result.dropped.tolist() == [not math.isfinite(wild)] * 2 + [False] * (N - 2)
    if result.weights is not None:
        assert result.weights.isfinite().all()
        assert not result.weights[result.dropped].any()
    unbounded = (
        "FedAvg",
        "FedVal",
        "FoolsGold",
        "AdaAggRLPaper",
        "DnC",
        "RLR",
        "BackdoorIndicator",
    )
    if call.name not in unbounded or not math.isfinite(wild):
        assert result.update.norm() < 2


def test_with_every_update_dropped_the_model_stays(call):
    result = call(lambda u: u * math.nan)
    assert not result.update.any()
    assert not result.weights.any()


@pytest.mark.parametrize("change", [lambda u: u[:1], lambda u: u[[0] * N], lambda u: u * 0])
def test_one_update_equal_updates_and_zero_updates(call, change):
    result = call(change)
    assert result.update.isfinite().all()
    assert result.weights is None or result.weights.isfinite().all()
