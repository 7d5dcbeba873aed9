"""Readers and partitioners."""

import gzip
import hashlib
import http.server
import io
import socket
import struct
import tarfile
import threading
from functools import partial

import numpy as np
import pytest
import torch
import torchvision
from helpers import Small, assembled, play
from PIL import Image

from fl_lightning import FederatedData, UserError
from fl_lightning import attacks as A
from fl_lightning import defenses as D
from fl_lightning.data import (
    CIFAR10,
    EMNIST,
    IID,
    IMDB,
    MNIST,
    Dirichlet,
    Hospitals,
    ImageFolder,
    Imbalanced,
    Similarity,
    Sites,
    Skew,
)
from fl_lightning.data.augmentation import augmented
from fl_lightning.networks import TextCNN


def idx(array):
    header = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape)
    return header + array.astype(np.uint8).tobytes()


def write_idx(dataset, root, labels):
    images = np.zeros((len(labels), 28, 28))
    images[0, 2, 5] = 255
    files = dataset.files(root)
    files[0].parent.mkdir(parents=True)
    for file, array in zip(files, [images, np.array(labels)] * 2, strict=True):
        file.write_bytes(idx(array))
    return files


def test_emnist_is_transposed_and_its_letters_count_from_zero(tmp_path):
    write_idx(EMNIST("letters"), tmp_path, [1, 26])
    splits = EMNIST("letters").read(tmp_path)
    assert splits.train.inputs[0, 0].nonzero().tolist() == [[5, 2]]
    assert splits.train.labels.tolist() == [0, 25]
    assert len(splits.classes) == 26
    assert len(EMNIST().classes) == 47


def test_images_are_standardised_by_the_training_split():
    inputs, _ = Small(8000).read(None).train.batch()
    assert (inputs.mean().item(), inputs.std().item()) == pytest.approx((0, 1), abs=1e-3)


@pytest.mark.parametrize("keep", [0, 10, 900])
def test_a_truncated_file_is_named(tmp_path, keep):
    file = write_idx(MNIST(), tmp_path, [1, 2])[2]
    file.write_bytes(file.read_bytes()[:keep])
    with pytest.raises(UserError, match="t10k-images-idx3-ubyte is truncated"):
        MNIST().read(tmp_path)


@pytest.fixture
def refusing():
    """An address on this machine where nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}/"


@pytest.mark.parametrize(
    ("dataset", "file"),
    [
        (MNIST, "train-images-idx3-ubyte"),
        (EMNIST, "emnist-balanced-test-labels"),
        (CIFAR10, "cifar-10-python.tar.gz"),
        (IMDB, "aclImdb_v1.tar.gz"),
    ],
)
def test_without_a_network_the_error_says_what_goes_where(
    tmp_path, monkeypatch, refusing, dataset, file
):
    monkeypatch.setattr(torchvision.datasets.MNIST, "mirrors", [refusing])
    for owner in (torchvision.datasets.EMNIST, torchvision.datasets.CIFAR10, IMDB):
        monkeypatch.setattr(owner, "url", refusing + "archive")
    with pytest.raises(UserError, match=f"(?s){file}.*{tmp_path}.*quickstart"):
        dataset().download(tmp_path)


def test_missing_files_are_downloaded(tmp_path, monkeypatch):
    resources = []
    for file in write_idx(MNIST(), tmp_path / "source", [3, 4]):
        packed = gzip.compress(file.read_bytes())
        (tmp_path / f"{file.name}.gz").write_bytes(packed)
        resources.append((f"{file.name}.gz", hashlib.md5(packed).hexdigest()))
    handler = partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        mirror = f"http://127.0.0.1:{server.server_port}/"
        monkeypatch.setattr(torchvision.datasets.MNIST, "mirrors", [mirror])
        monkeypatch.setattr(torchvision.datasets.MNIST, "resources", resources)
        MNIST().download(tmp_path / "data")
        server.shutdown()
    assert MNIST().read(tmp_path / "data").test.labels.tolist() == [3, 4]


def test_cifar10_puts_the_channels_first(monkeypatch):
    class Stored:
        classes, targets = list("ab"), (1,)
        data = np.zeros((1, 32, 32, 3), np.uint8)
        data[0, 4, 5, 2] = 9

    monkeypatch.setattr(torchvision.datasets, "CIFAR10", lambda root, train: Stored)
    assert CIFAR10().read(None).train.inputs.nonzero().tolist() == [[0, 2, 4, 5]]


def test_an_image_folder_with_mixed_and_stray_files(tmp_path):
    files = {
        "train/cat/a.PNG": Image.new("L", (40, 20), 50),
        "train/dog/b.png": Image.new("RGBA", (5, 5), (1, 2, 3, 255)),
        "train/dog/c.png": Image.new("I;16", (9, 9), 0x8000),
        "test/dog/d.bmp": Image.new("RGB", (8, 8)),
    }
    for name, image in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        image.save(tmp_path / name)
    for stray in ("train/.DS_Store", "train/cat/._a.PNG", "train/cat/Thumbs.db"):
        (tmp_path / stray).write_text("not a picture")
    splits = ImageFolder(8).read(tmp_path)
    assert splits.classes == ["cat", "dog"]
    assert splits.train.inputs[..., 0, 0].tolist() == [[50] * 3, [1, 2, 3], [128] * 3]
    assert splits.test.labels.tolist() == [1]
    (tmp_path / "test/dog/e.jpg").write_text("broken")
    with pytest.raises(UserError, match=r"e\.jpg"):
        ImageFolder().read(tmp_path)


REVIEWS = 'text,label\n"Bad, bad<br />film!",0\n"Good; isn\'t ""bad""",1\n'


def imdb_from_csv(root, text):
    (root / "train.csv").write_bytes(text.encode())
    (root / "test.csv").write_text("text,label\nnew film,1\n")
    return IMDB(words=3, length=5).read(root)


@pytest.mark.parametrize(
    "text",
    [
        REVIEWS,
        "\ufeff" + REVIEWS.replace("\n", "\r\n") + ",\r\n\r\n",
        REVIEWS.replace("text,label", "Text; LABEL ").replace('",', '";'),
        REVIEWS.replace(",0", ",Negative").replace(",1", ",1.0"),
    ],
)
def test_reviews_become_word_numbers_however_the_file_was_saved(tmp_path, text):
    splits = imdb_from_csv(tmp_path, text)
    assert splits.vocabulary[2:] == ["bad", "film", "good"]
    assert splits.train.inputs.tolist() == [[2, 2, 3, 0, 0], [4, 1, 2, 0, 0]]
    assert splits.train.labels.tolist() == [0, 1]
    assert splits.test.inputs.tolist() == [[1, 3, 0, 0, 0]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,label\nb,1\n", "column named text"),
        ("text,label\nb,7\n", "row 2: label is '7'"),
        ("", "train.csv"),
    ],
)
def test_bad_review_files(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        imdb_from_csv(tmp_path, text)


def test_the_archive_gives_what_the_csv_files_give(tmp_path):
    members = {
        "train/pos/0_9.txt": 'Good; isn\'t "bad"',
        "train/unsup/0_0.txt": "ignored",
        "train/neg/0_2.txt": "Bad, bad<br />film!",
        "test/pos/0_8.txt": "new film",
    }
    with tarfile.open(tmp_path / "aclImdb_v1.tar.gz", "w:gz") as archive:
        for name, text in members.items():
            member = tarfile.TarInfo(f"aclImdb/{name}")
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    from_archive = IMDB(words=3, length=5).read(tmp_path)
    assert from_archive.checksum() == imdb_from_csv(tmp_path, REVIEWS).checksum()


def test_text_is_inverted_as_embeddings_and_its_padding_row_stays_zero(tmp_path):
    imdb_from_csv(tmp_path, REVIEWS + REVIEWS.partition("\n")[2] * 20)
    data = FederatedData(IMDB(length=8), str(tmp_path), clients=8, holdout=4)
    loop = assembled(D.AdaAggRL(steps=8), A.SignFlip(), partial(TextCNN, 6, 4, 0.0), data)
    result = play(loop, 2)[-1][1]
    assert loop.defense.inverter.match.start.shape == (16, 8, 6)
    assert result.cues["S_R"].max() > 0.3
    assert not loop.network.embedding.weight[0].any()


@pytest.mark.parametrize(
    ("partition", "classes", "samples", "clients"),
    [
        (IID(), 10, 103, 10),
        (Dirichlet(100), 2, 10, 2),
        (Dirichlet(0.01), 10, 100, 50),
        (Skew(0.5), 47, 4700, 100),
        (Skew(1), 10, 100, 3),
        (Skew(0), 10, 100, 1),
        (Skew(0.9), 3, 7, 7),
    ],
)
def test_shards_are_disjoint_cover_the_data_and_are_never_empty(
    partition, classes, samples, clients
):
    for seed in range(3):
        shards = partition(np.arange(samples) % classes, clients, seed)
        assert len(shards) == clients
        assert min(map(len, shards)) > 0
        assert sorted(np.concatenate(shards)) == list(range(samples))


def test_skew_gives_a_client_the_share_q_of_one_class():
    labels = np.arange(10_000) % 10
    for shard in Skew(0.5)(labels, 20, 0):
        assert np.bincount(labels[shard]).max() / len(shard) == pytest.approx(0.5, abs=0.01)
    sizes = [len(shard) for shard in Skew(1 / 47)(np.arange(47_000) % 47, 100, 0)]
    assert max(sizes) - min(sizes) <= 2


def test_alpha_zero_is_refused():
    with pytest.raises(UserError, match="alpha"):
        Dirichlet(0)


@pytest.mark.parametrize(("channels", "columns"), [(1, {1, 2, 3}), (3, {1, 2, 3, 4, 5, 6})])
def test_augmentation_shifts_by_an_eighth_and_mirrors_only_colour(channels, columns):
    images = torch.zeros(300, channels, 8, 8)
    images[..., 4, 2] = 1
    marks = augmented(images, torch.Generator().manual_seed(0))[:, 0].nonzero()
    assert marks[:, 0].tolist() == list(range(300))
    assert (set(marks[:, 1].tolist()), set(marks[:, 2].tolist())) == ({3, 4, 5}, columns)


def test_only_the_clients_images_are_augmented():
    plain, shifted = (
        assembled(D.FedAvg(), data=FederatedData(Small(), clients=15, augment=on))
        for on in (False, True)
    )
    assert plain.evaluate() == shifted.evaluate()
    assert not torch.equal(play(plain, 1)[0][1].update, play(shifted, 1)[0][1].update)


def test_similarity_sorts_by_label_what_it_does_not_deal_at_random():
    labels = np.arange(1000) % 10
    sorted_shards, mixed = (Similarity(gamma)(labels, 10, 0) for gamma in (0, 0.5))
    assert sorted(tuple(set(labels[shard])) for shard in sorted_shards) == [(c,) for c in range(10)]
    commonest = np.mean([np.bincount(labels[shard]).max() / len(shard) for shard in mixed])
    assert commonest == pytest.approx(0.55, abs=0.07)


def test_generated_sites_have_their_sizes_and_a_rare_class():
    splits = Sites((3000, 1000), bias=-4.5).read(None)
    assert splits.owners.bincount().tolist() == [3000, 1000]
    assert 0.03 < splits.test.labels.float().mean() < 0.12


def test_imbalanced_thins_the_later_classes_or_keeps_one_against_the_rest(tmp_path):
    write_idx(Imbalanced(), tmp_path, [0, 9] * 500)
    counts = Imbalanced(rarest=0.1).read(tmp_path).train.labels.bincount()
    assert counts[0] == 500
    assert 30 < counts[9] < 70
    splits = Imbalanced(positive=9).read(tmp_path)
    assert (splits.classes, splits.test.labels[:2].tolist()) == (["other", "Ankle boot"], [0, 1])


def test_a_capped_test_set_keeps_each_sample_with_its_site():
    whole, capped = (FederatedData(Hospitals(), test=most) for most in (10_000, 60))
    found = []
    for data in (whole, capped):
        data.setup("fit")
        samples, sites = data.test_samples()
        found.append(
            {(s, *row) for s, own in sites.items() for row in samples[own].inputs.tolist()}
        )
    assert [len(rows) for rows in found] == [254, 60]
    assert found[1] < found[0]
