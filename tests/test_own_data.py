"""Users' CSV files, arrays and image folders."""

import numpy as np
import pytest
import torch
from PIL import Image
from pytest import approx

from fl_lightning import FederatedData, UserError
from fl_lightning.data import CSV, NPZ, ImageFolder, Skew
from fl_lightning.data.own import numbered

CLEAN = "a,b,label\n1000.5,0.001,cat\n1002.5,0.003,dog\n"


def read(tmp_path, train, test="a,b,label\n1003.5,0.002,dog\n", **settings):
    (tmp_path / "train.csv").write_bytes(train if isinstance(train, bytes) else train.encode())
    (tmp_path / "test.csv").write_text(test)
    return CSV(**settings).read(tmp_path)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        "sep=;\n" + CLEAN.replace(",", ";").replace(".", ","),
        "\nPets, by label,,\n,,\n" + CLEAN.replace("\n", "\n\n,,\n"),
        CLEAN.replace("a,b,label", "A , B ,LABEL").replace(",", " , "),
        CLEAN.replace("0.001", "1e-3").replace("0.003", "3E-03"),
        CLEAN.replace("1000.5", '"1,000.5"'),
        CLEAN.replace("\n", ",\n"),
        ",a,b,label\n0,1000.5,0.001,cat\n1,1002.5,0.003,dog",
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, text):
    corpus = read(tmp_path, text)
    assert corpus.classes == ["cat", "dog"]
    assert corpus.train.inputs.tolist() == [[-1, -1], [1, 1]]
    assert corpus.train.labels.tolist() == [0, 1]
    assert corpus.test.inputs.tolist() == [approx([2, 0], abs=1e-6)]
    assert corpus.preprocessing["mean"] == approx([1001.5, 0.002])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("label", "lable"), "did you mean lable"),
        (CLEAN.replace("0.003", "three"), "row 3: b is 'three', not a finite number"),
        (CLEAN.replace("0.003", "inf"), "row 3: b is 'inf'"),
        ("\n\n" + CLEAN.replace("0.003", ""), "row 5: b is ''.*fill_blanks"),
        (CLEAN.replace("cat", ""), "row 2: label is ''"),
        (CLEAN + "1,2\n", "row 4: label is ''"),
        (CLEAN + "1,2,cat,4\n", "Expected 3 fields in line 4"),
        ('a,b,label\n"1,234",1,cat\n2,2,dog\n', "row 2: a is '1,234', which reads two ways"),
        ("a;b;label\n1.234;1;cat\n2;2;dog\n", "reads two ways"),
        (CLEAN.replace("a,b", "a,A"), "two columns named 'a'"),
        (CLEAN + "1,2,Cat\n", "both 'cat' and 'Cat'"),
        (CLEAN.replace("dog", "cow"), "'dog' is in the test split only"),
        (CLEAN.replace("cat", "dog"), "two or more classes"),
        (CLEAN + "1,2,cat\n1,2,dog\n" * 5 + "9,9,Total\n", "only one sample has the label 'Total'"),
        (CLEAN.replace("cat", "NaN"), "row 2: label is 'NaN'"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        ("a,b,label\n", "no rows"),
    ],
)
def test_a_table_that_is_wrong_or_ambiguous(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, text)


def test_the_settings_that_resolve_those(tmp_path):
    corpus = read(
        tmp_path,
        "id;a;b;colour;label\nx;1.000;NA;Red;10\ny;3.000;4;blue;2.0\nz;2.000;4;red;2\n",
        "label,colour,b,a\n10,green,5,2000\n",
        **{"decimal": ",", "fill_blanks": True, "match_case": False},
        **{"ignore": "ID", "categorical": ["colour"]},
    )
    assert (corpus.classes, corpus.train.labels.tolist()) == (["2", "10"], [1, 0, 0])
    assert corpus.preprocessing["columns"] == ["a", "b", "colour=blue", "colour=Red"]
    assert corpus.preprocessing["mean"] == approx([2000, 4, 1 / 3, 2 / 3])
    assert corpus.train.inputs[:, 1].tolist() == [0, 0, 0]
    assert corpus.test.inputs[0].tolist() == approx([0, 1, -(0.5**0.5), -(2**0.5)])


def test_spellings_of_one_label():
    numbers, names = numbered(["1.0e+00", "é", "1", "e\u0301", 10.0, "2,0", "01"], "label", None)
    assert (numbers.tolist(), names) == ([1, 4, 1, 4, 3, 2, 0], ["01", "1", "2", "10", "é"])


def test_text_with_named_labels(tmp_path):
    train = 'Label,Text,id\nspam,"Buy, buy\nnow",1\nham,now,2\n'
    corpus = read(tmp_path, train, "text,label\nbuy it,spam\n", length=5)
    assert corpus.train.inputs.tolist() == [[2, 2, 3, 0, 0], [3, 0, 0, 0, 0]]
    assert (corpus.train.labels.tolist(), corpus.classes) == ([1, 0], ["ham", "spam"])


@pytest.fixture
def sites(tmp_path):
    """Row i has the feature i and belongs to site i // 20, but the last is a site by itself."""
    rows = (f"{i},{'ab'[i % 4 == 0]},s{i // 20 + (i == 99)}" for i in range(100))
    (tmp_path / "sites.csv").write_text("\n".join(["i,label,site", *rows]))
    return tmp_path / "sites.csv"


def row_numbers(corpus, samples):
    (mean,), (std,) = corpus.preprocessing["mean"], corpus.preprocessing["std"]
    return (samples.inputs[:, 0] * std + mean).round().long().tolist()


def test_the_test_split_is_cut_by_seed_from_each_class_and_sets_no_scale(sites):
    first, again, other = (CSV(ignore="site", split_seed=s).read(sites) for s in (0, 0, 1))
    assert first.checksum() == again.checksum() != other.checksum()
    assert first.test.labels.bincount().tolist() == [15, 5]
    train, test = row_numbers(first, first.train), row_numbers(first, first.test)
    assert sorted(train + test) == list(range(100))
    assert first.preprocessing["mean"] == approx([np.mean(train)])


def test_a_client_column_gives_the_partition_and_the_holdout_empties_no_client(sites):
    data = FederatedData(CSV(client="site"), str(sites), holdout=70)
    data.setup("fit")
    shards = data.divide(0, torch.device("cpu"))
    assert data.clients == len(shards) == 6
    owned = [row_numbers(data.corpus, shards[client]) for client in range(6)]
    assert [{row // 20 for row in rows} for rows in owned] == [{0}, {1}, {2}, {3}, {4}, {4}]
    assert owned[5] == [99]
    data.partition = Skew()
    with pytest.raises(UserError, match=r"data\.partition"):
        data.divide(0, torch.device("cpu"))


def from_arrays(tmp_path, **arrays):
    np.savez(tmp_path / "data.npz", **arrays)
    return NPZ().read(tmp_path / "data.npz")


IMAGES, LABELS = np.arange(10 * 3 * 6 * 5).reshape(10, 3, 6, 5) % 256, np.arange(10) % 2


@pytest.mark.parametrize(
    ("x", "y"),
    [
        (IMAGES, LABELS),
        (IMAGES.transpose(0, 2, 3, 1).astype(np.uint8), np.array(["no", "yes"])[LABELS]),
        (IMAGES.astype(">f8"), np.eye(2)[LABELS]),
        (np.asfortranarray(IMAGES), LABELS[:, None] + 1.0),
    ],
)
def test_arrays_of_images(tmp_path, x, y):
    corpus = from_arrays(tmp_path, X_train=x[:8], y_train=y[:8], X_test=x[8:], y_test=y[8:])
    assert corpus.train.inputs.dtype == torch.uint8
    assert corpus.train.inputs.tolist() == IMAGES[:8].tolist()
    assert corpus.test.labels.tolist() == [0, 1]


def test_arrays_of_floats_are_standardised_and_may_name_clients(tmp_path):
    corpus = from_arrays(tmp_path, x=IMAGES / 255, y=LABELS, client=np.array(["p", "q"])[LABELS])
    assert corpus.train.inputs.std((0, 2, 3), correction=0).tolist() == approx([1, 1, 1])
    assert corpus.owners.tolist() == corpus.train.labels.tolist()
    assert len(corpus.test) == 2


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"images": IMAGES, "y": LABELS}, "no array x; it has images, y"),
        ({"x": IMAGES, "y": LABELS[:9]}, "y has 9 rows"),
        ({"x": IMAGES, "y": LABELS, "x_test": IMAGES}, "no array y_test"),
        ({"x": IMAGES, "y": LABELS.astype(object)}, "Python objects"),
        ({"x": np.where(IMAGES == 100, np.nan, IMAGES), "y": LABELS}, "sample 1 of x"),
        ({"x": LABELS, "y": LABELS}, "rows or images"),
        ({"x": np.ones((50, 2)), "y": np.linspace(0, 1, 50)}, "50 different labels"),
    ],
)
def test_bad_arrays(tmp_path, arrays, message):
    with pytest.raises(UserError, match=message):
        from_arrays(tmp_path, **arrays)


def test_a_truncated_file_of_arrays(tmp_path):
    from_arrays(tmp_path, x=IMAGES, y=LABELS)
    file = tmp_path / "data.npz"
    file.write_bytes(file.read_bytes()[:500])
    with pytest.raises(UserError, match=r"cannot read .*data\.npz"):
        NPZ().read(file)


def test_an_image_folder_without_splits(tmp_path):
    for shade in range(10):
        (folder := tmp_path / ("dark", "light")[shade >= 5]).mkdir(exist_ok=True)
        Image.new("L", (3 + shade, 4), shade).save(folder / f"{shade}.PNG")
    corpus = ImageFolder(2, grey=True).read(tmp_path)
    assert corpus.test.labels.tolist() == [0, 1]
    assert (corpus.train.inputs[:, 0, 0, 0] >= 5).tolist() == corpus.train.labels.tolist()
