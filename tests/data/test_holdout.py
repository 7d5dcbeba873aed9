"""The server's share of the training set."""

import numpy as np
import pytest
import torch
from helpers import Small, assert_same
from PIL import Image

import fl_lightning
from fl_lightning import FederatedData, UserError
from fl_lightning.data import CSV, ImageFolder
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


def test_validation_samples_belong_to_nobody_and_leave_the_holdout_as_it_is():
    def divided(validation):
        data = FederatedData(Small(), clients=5, holdout=40, validation=validation)
        data.setup("fit")
        return data.divide(0, torch.device("cpu"))

    shards = divided(60)
    parts = [shards.holdout, shards.validation, *(shards[k] for k in range(5))]
    assert (
        len(torch.cat([part.inputs for part in parts]).unique(dim=0)) == sum(map(len, parts)) == 340
    )
    assert len(shards.validation) == 60
    assert torch.equal(shards.holdout.inputs, divided(0).holdout.inputs)


def server_samples(dataset, root, file):
    data = FederatedData(dataset, str(root), clients=1, server_data=str(file))
    data.setup("fit")
    shards = data.divide(0, torch.device("cpu"))
    assert len(shards[0]) == len(data.splits.train)
    return shards.holdout


def test_the_servers_own_table_is_scaled_and_numbered_as_the_clients(tmp_path):
    for name in ("train.csv", "test.csv"):
        (tmp_path / name).write_text("a,colour,label\n1,red,cat\n3,blue,dog\n")
    (file := tmp_path / "server.csv").write_text("label,colour,a\ndog,red,5\n")
    samples = server_samples(CSV(categorical="colour"), tmp_path, file)
    assert (samples.inputs.tolist(), samples.labels.tolist()) == ([[3, -1, 1]], [1])
    file.write_text("label,colour,a\ncow,red,5\n")
    with pytest.raises(UserError, match="'cow' is none of cat, dog"):
        server_samples(CSV(categorical="colour"), tmp_path, file)


def test_the_servers_own_texts_and_images(tmp_path):
    for name in ("train.csv", "test.csv"):
        (tmp_path / name).write_text("text,label\ngood good,a\nbad,b\n")
    (tmp_path / "server.csv").write_text("text,label\nbad new good,b\n")
    texts = server_samples(CSV(length=5), tmp_path, tmp_path / "server.csv")
    assert texts.inputs.tolist() == [[3, 1, 2, 0, 0]]
    picture = Small().read(None).test[:1]
    np.savez(tmp_path / "server.npz", x=picture.inputs[:, 0], y=picture.labels)
    assert_same(server_samples(Small(), tmp_path, tmp_path / "server.npz").batch(), picture.batch())
    for folder in ("clients/train/a", "clients/train/b", "clients/test/a", "server/b"):
        (tmp_path / folder).mkdir(parents=True)
        Image.new("L", (4, 4), len(folder)).save(tmp_path / folder / "0.png")
    images = server_samples(ImageFolder(1, grey=True), tmp_path / "clients", tmp_path / "server")
    assert (images.inputs.item(), images.labels.item()) == (len("server/b"), 1)
