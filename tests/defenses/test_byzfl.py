"""Agreement with ByzFL, an independent implementation."""

import pytest
import torch

from fl_lightning import defenses as D

byzfl = pytest.importorskip("byzfl")


@pytest.fixture(params=range(3))
def updates(request):
    draw = torch.Generator().manual_seed(request.param)
    return torch.randn(12, 300, generator=draw) * torch.rand(12, 1, generator=draw)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (D.FedAvg, lambda: byzfl.Average()),
        (D.Median, lambda: byzfl.Median()),
        (lambda: D.TrimmedMean(3), lambda: byzfl.TrMean(3)),
        (lambda: D.Krum(2), lambda: byzfl.Krum(3)),  # theirs counts one neighbour more
        (D.GeometricMedian, lambda: byzfl.GeometricMedian(nu=1e-6, T=200)),
        (lambda: D.CenteredClipping(5), lambda: byzfl.CenteredClipping(tau=5.0)),
    ],
)
def test_rules(ours, theirs, updates):
    ours, theirs = ours(), theirs()
    for _ in range(2):
        assert torch.allclose(ours(updates).update, theirs(updates.clone()), atol=1e-5)


def test_multi_krum(updates):
    # With their extra neighbour allowed for, they keep one update fewer than we do.
    kept = D.MultiKrum(2)(updates).weights > 0
    extra = updates[kept].sum(0) - 9 * byzfl.MultiKrum(3)(updates.clone())
    assert (updates[kept] - extra).norm(dim=1).min() < 1e-4


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [(D.NNM(3), byzfl.NNM(3)), (D.ARC(3), byzfl.ARC(3)), (D.Clip(5), byzfl.Clipping(5.0))],
)
def test_preaggregators(ours, theirs, updates):
    assert torch.allclose(ours(updates)[0], theirs(updates.clone()), atol=1e-5)


def test_bucketing(updates):
    # The shuffles differ, so compare what they cannot change.
    ours, theirs = D.Bucketing(3)(updates)[0], byzfl.Bucketing(3)(updates.clone())
    assert ours.shape == theirs.shape
    assert torch.allclose(ours.mean(0), theirs.mean(0), atol=1e-5)
