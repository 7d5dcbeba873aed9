"""The server's share of the training set."""

import numpy as np
import pytest
import torch
from helpers import Small

import fl_lightning
from fl_lightning import FederatedData, UserError
from fl_lightning.data.holdout import cut_holdout


def classes_of(*sizes):
    return torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))


@pytest.mark.parametrize(
    ("sizes", "size", "split", "expected"),
    [
        ((7800, 200), 400, "natural", [390, 10]),
        ((7800, 200), 400, "balanced", [200, 200]),
        ((600, 300, 100), 50, "natural", [30, 15, 5]),
        ((97, 2, 1), 90, "natural", [89, 1, 0]),
    ],
)
def test_the_holdouts_class_shares(sizes, size, split, expected):
    labels = classes_of(*sizes)
    holdout, rest = cut_holdout(labels, None, size, split, seed=0)
    assert labels[holdout].bincount(minlength=len(sizes)).tolist() == expected
    assert sorted([*holdout.tolist(), *rest.tolist()]) == list(range(len(labels)))


def test_equal_classes_give_the_same_shards_under_both_splits():
    labels = classes_of(30, 30, 30)
    natural, balanced = (cut_holdout(labels, None, 20, s, 3) for s in ("natural", "balanced"))
    assert torch.equal(torch.cat(natural), torch.cat(balanced))


def test_a_holdout_that_would_take_a_whole_class_is_refused():
    with pytest.raises(UserError, match="at most 8"):
        cut_holdout(classes_of(9, 1), None, 9, "natural", 0)


def test_no_client_has_a_sample_of_the_holdout():
    data = FederatedData(Small(), clients=5, holdout=40)
    data.setup("fit")
    shards = data.divide(0, torch.device("cpu"))
    everything = torch.cat([shards.holdout.inputs, *(shards[k].inputs for k in range(5))])
    assert len(everything.unique(dim=0)) == len(everything) == 340


@pytest.mark.parametrize("one_in", [10, 40])
def test_a_rare_class_is_learnt_and_the_default_skips_no_round(tmp_path, one_in):
    y = (np.arange(10_000) % one_in == 0).astype(int)
    x = np.random.default_rng(0).normal(size=(10_000, 8)) + 2 * y[:, None]
    np.savez(tmp_path / "rare.npz", x=x, y=y)
    settings = {"data.dataset": "NPZ", "data.root": tmp_path / "rare.npz", "network": "MLP"}
    settings |= {"trainer.max_epochs": 30, "client.batch_size": 16}
    default = fl_lightning.fit(None, settings, out=tmp_path / "default")
    assert default.summary["skipped_rounds"] == 0
    fedavg = fl_lightning.fit(None, settings, defense="FedAvg", out=tmp_path / "fedavg")
    positives = torch.tensor((x - x.mean(0)) / x.std(0))[y == 1].float()
    assert fedavg.network(positives).argmax(1).float().mean() > 0.85
