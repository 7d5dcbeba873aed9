"""Users' CSV files, arrays and image folders."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from pytest import approx

from fl_lightning import FederatedData, UserError, fit
from fl_lightning.data import CSV, NPZ, ImageFolder, Skew
from fl_lightning.data.user.names import numbered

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
        ",a,b,label\n98,1000.5,0.001,cat\n4,1002.5,0.003,dog",
        '"a"\t"b"\t"label"\n"1"\t1000.5\t0.001\t"cat"\n"2"\t1002.5\t0.003\t"dog"\n',
        CLEAN.replace("cat", "cat,").replace("dog", "dog,"),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, text):
    splits = read(tmp_path, text)
    assert splits.classes == ["cat", "dog"]
    assert splits.train.inputs.tolist() == [[-1, -1], [1, 1]]
    assert splits.train.labels.tolist() == [0, 1]
    assert splits.test.inputs.tolist() == [approx([2, 0], abs=1e-6)]
    assert splits.preprocessing["mean"] == approx([1001.5, 0.002])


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
        (CLEAN + "9,9,Total\n", "row 4: label is 'Total', as in a row of totals"),
        (CLEAN + "1,2,NA\n", "row 4: label is 'NA', but must not be missing.*keep"),
        (CLEAN + "\ufeffA,B,Label\n1,2,cat\n", "row 4: label is 'Label', as in a second header"),
        ("a\tb\tlabel\n950\t1\tcat\n1.200\t2\tdog\n", "row 3: a is '1.200', which reads two ways"),
        (CLEAN.replace("1000.5", "2024_1"), "row 2: a is '2024_1', not a finite number"),
        ("a,b,label\n0.5,1,2,cat\n0.7,1,2,dog\n", "column 1 has no name"),
        (CLEAN + '1,"2,cat\n', "quotes false"),
        (CLEAN.replace("cat", "é").encode("cp1252"), "set --data.dataset.encoding"),
        (CLEAN.replace("cat", "NaN"), "row 2: label is 'NaN'"),
        (CLEAN.encode("utf-16"), "not utf-8 text"),
        ("a,b,label\n", "no rows"),
    ],
)
def test_a_table_that_is_wrong_or_ambiguous(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, text)


def test_the_settings_that_resolve_those(tmp_path):
    splits = read(
        tmp_path,
        "id;a;b;colour;label\nx;1.000;NA;Red;10\ny;3.000;4;blue;2.0\nz;2.000;4;red;2\n",
        "label,colour,b,a\n10,green,5,2000\n",
        **{"decimal": ",", "fill_blanks": True, "match_case": False, "numeric_names": True},
        **{"ignore": "ID", "categorical": ["colour"]},
    )
    assert (splits.classes, splits.train.labels.tolist()) == (["2", "10"], [1, 0, 0])
    assert splits.preprocessing["columns"] == ["a", "b", "colour=blue", "colour=Red"]
    assert splits.preprocessing["mean"] == approx([2000, 4, 1 / 3, 2 / 3])
    assert splits.train.inputs[:, 1].tolist() == [0, 0, 0]
    assert splits.test.inputs[0].tolist() == approx([0, 1, -(0.5**0.5), -(2**0.5)])


def test_spellings_of_one_label():
    numbers, names = numbered([["1.0e+00", "é", "e\u0301", 10.0, "01"], ["1", "10"]], "label", None)
    assert (numbers.tolist(), names) == ([1, 3, 3, 2, 0, 1, 2], ["01", "1", "10", "é"])


@pytest.mark.parametrize("labels", [["1", "1,000"], ["250", "250.00"], ["250", "250.0"]])
def test_labels_are_text_and_stay_apart(labels):
    assert numbered([labels], "label", None)[1] == labels
    assert numbered([labels], "label", None, as_numbers=True)[1] == labels[:1]


@pytest.mark.parametrize(
    ("name", "save", "settings"),
    [
        ("t.xlsx", lambda frame, file: frame.to_excel(file, startrow=2), {}),
        ("t.parquet", lambda frame, file: frame.to_parquet(file), {}),
        ("t[1].csv.gz", lambda frame, file: frame.to_csv(file, index=False), {}),
        ("t.csv", lambda f, file: f.to_csv(file, encoding="cp1252"), {"encoding": "cp1252"}),
        (
            "t.txt",
            lambda f, file: f.to_csv(file, sep="\t", encoding="utf-16"),
            {"encoding": "utf-16"},
        ),
    ],
)
def test_other_formats_give_what_csv_gives(tmp_path, name, save, settings):
    frame = pd.DataFrame({"a": np.arange(10) / 8, "label": ["Zürich", "None"] * 5})
    frame.to_csv(tmp_path / "clean.csv", index=False)
    save(frame, tmp_path / name)
    splits = CSV(**settings).read(tmp_path / name)
    assert splits.classes == ["None", "Zürich"]
    assert splits.checksum() == CSV().read(tmp_path / "clean.csv").checksum()


@pytest.mark.parametrize("form", ["{label}\t{text}", "{text}\t{label}"])
@pytest.mark.parametrize("closing", ['"more', 'inch 5"'])
def test_a_stray_quote_swallows_no_rows(tmp_path, form, closing):
    texts = ["text", "a", '"b', "c", "d", closing, "e"]
    labels = ["label", *"pnpnpn"]
    lines = [form.format(label=label, text=text) for label, text in zip(labels, texts, strict=True)]
    (file := tmp_path / "t.tsv").write_text("\n".join(lines))
    with pytest.raises(UserError, match=r"row 3: text is .*3 more rows.*quotes false"):
        CSV().read(file)
    splits = CSV(quotes=False).read(file)
    assert len(splits.train) + len(splits.test) == 6


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize(
    ("name", "step", "positives"), [("n", 1, 50), ("n", 1, 4), ("patient_id", 37, 50)]
)
def test_an_id_that_gives_the_label_away_is_refused(tmp_path, name, step, positives, shuffled):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({name: step * np.arange(100), "x": rng.random(100)})
    frame["label"] = np.arange(100) < positives
    frame.sample(frac=1, random_state=0).to_csv(file := tmp_path / "t.csv", index=False)
    if not shuffled:
        frame.to_csv(file, index=False)
    with pytest.raises(UserError, match=f"{name} is .* like an ID"):
        CSV().read(file)
    assert CSV(ignore=name).read(file).notes[0] == "Features: x."
    assert CSV(keep=name).read(file).notes[0] == f"Features: {name}, x."
    frame.assign(label=rng.permutation(frame["label"])).to_csv(file, index=False)
    assert f"Warning: {name} looks like an ID" in " ".join(CSV().read(file).notes)


def test_a_run_says_what_it_uses_and_leaves_out(tmp_path, capsys):
    rows = "age,text,label\n" + "1,good,a\n2,bad,b\n" * 5
    for name, more in (("Train.csv", "3,odd,c\n"), ("Test.csv", ""), ("val.csv", "")):
        (tmp_path / name).write_text(rows + more)
    settings = {"data.dataset": "CSV", "data.root": tmp_path, "network": "TextCNN"}
    run = fit(None, settings | {"trainer.max_epochs": 1}, defense="FedAvg", out=tmp_path / "run")
    assert run.summary["data"]["test"] == 10
    assert capsys.readouterr().out.splitlines()[1:6] == [
        "Features: text.",
        "Classes: a (10), b (10), c (1).",
        "Warning: only one sample has the label c.",
        "Not used: val.csv; see --data.dataset.test.",
        "Not used: the columns age.",
    ]


def test_text_with_named_labels(tmp_path):
    train = 'Label,Text,id\nspam,"Buy, buy\nnow",1\nham,now,2\n'
    splits = read(tmp_path, train, "text,label\nbuy it,spam\n", length=5)
    assert splits.train.inputs.tolist() == [[2, 2, 3, 0, 0], [3, 0, 0, 0, 0]]
    assert (splits.train.labels.tolist(), splits.classes) == ([1, 0], ["ham", "spam"])


@pytest.fixture
def sites(tmp_path):
    """Row i has the feature i and belongs to site i // 20, but the last is a site by itself."""
    rows = (f"{i},{'ab'[i % 4 == 0]},s{i // 20 + (i == 99)}" for i in range(100))
    (tmp_path / "sites.csv").write_text("\n".join(["i,label,site", *rows]))
    return tmp_path / "sites.csv"


def row_numbers(splits, samples):
    (mean,), (std,) = splits.preprocessing["mean"], splits.preprocessing["std"]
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
    owned = [row_numbers(data.splits, shards[client]) for client in range(6)]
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
    splits = from_arrays(tmp_path, X_train=x[:8], y_train=y[:8], X_test=x[8:], y_test=y[8:])
    assert splits.train.inputs.dtype == torch.uint8
    assert splits.train.inputs.tolist() == IMAGES[:8].tolist()
    assert splits.test.labels.tolist() == [0, 1]


def test_arrays_of_floats_are_standardised_and_may_name_clients(tmp_path):
    splits = from_arrays(tmp_path, x=IMAGES / 255, y=LABELS, client=np.array(["p", "q"])[LABELS])
    assert splits.train.inputs.std((0, 2, 3), correction=0).tolist() == approx([1, 1, 1])
    assert splits.owners.tolist() == splits.train.labels.tolist()
    assert len(splits.test) == 2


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


@pytest.mark.parametrize("time_first", [False, True])
def test_sensors_with_unlike_units_get_a_scale_each(tmp_path, time_first):
    x = np.random.default_rng(0).normal(size=(100, 3, 16)) * np.array([[0.01], [1], [50]])
    x = x.transpose(0, 2, 1) if time_first else x + np.array([[0], [0], [1000]])
    splits = from_arrays(tmp_path, x=x, y=np.arange(100) % 2, x_val=x)
    others = (0, 1, 2) if time_first else (0, 1, 3)
    assert splits.train.inputs.std(others, correction=0).tolist() == approx([1, 1, 1])
    assert splits.notes[-2] == "Not used: the arrays x_val."


def test_grey_images_of_floats_share_one_scale(tmp_path):
    x = np.random.default_rng(0).random((20, 6, 6)) * np.logspace(-3, 0, 6)
    assert len(from_arrays(tmp_path, x=x, y=np.arange(20) % 2).preprocessing["std"]) == 1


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
    splits = ImageFolder(2, grey=True).read(tmp_path)
    assert splits.test.labels.tolist() == [0, 1]
    assert (splits.train.inputs[:, 0, 0, 0] >= 5).tolist() == splits.train.labels.tolist()


def save_images(root, folders, image=None, suffix="png"):
    for folder, number in product(folders, range(5)):
        (root / folder).mkdir(parents=True, exist_ok=True)
        (image or Image.new("RGB", (8, 8))).save(root / folder / f"{number}.{suffix}")


def test_folders_of_splits_are_never_taken_for_classes(tmp_path):
    save_images(tmp_path, map("/".join, product(["Training", "Testing", "val"], ["cat", "dog"])))
    splits = ImageFolder().read(tmp_path)
    assert (splits.classes, len(splits.train), len(splits.test)) == (["cat", "dog"], 10, 10)
    assert splits.notes[-1].startswith("Not used: the folders val")
    (tmp_path / "Training").rename(tmp_path / "seg_train")
    with pytest.raises(UserError, match=r"data\.dataset\.train"):
        ImageFolder().read(tmp_path)
    assert ImageFolder(train="seg_train", test="val").read(tmp_path).classes == ["cat", "dog"]


def test_no_class_vanishes_and_one_may_be_named_train(tmp_path):
    save_images(tmp_path, ["train", "test"])
    save_images(tmp_path, ["car"], suffix="avif")
    (tmp_path / "car" / "notes.txt").touch()
    splits = ImageFolder().read(tmp_path)
    assert splits.classes == ["car", "test", "train"]
    assert "1 files that are no images" in splits.notes[-1]
    (tmp_path / "bus").mkdir()
    (tmp_path / "bus" / "0.heic").touch()
    with pytest.raises(UserError, match=r"0\.heic"):
        ImageFolder().read(tmp_path)


@pytest.mark.parametrize(("top", "dtype"), [(1, "f4"), (4095, "u2"), (65535, "u2"), (4095, "i4")])
def test_deep_images_keep_their_grey_levels_on_one_scale(tmp_path, top, dtype):
    ramp = np.linspace(0, top, 64).reshape(8, 8)
    save_images(tmp_path, ["bright"], Image.fromarray(ramp.astype(dtype)), "tif")
    save_images(tmp_path, ["dim"], Image.fromarray((ramp / 2).astype(dtype)), "tif")
    bright, dim = ImageFolder(8, grey=True).read(tmp_path).test.inputs
    assert (len(bright.unique()), bright.max()) == (64, 255)
    assert dim.max() in (127, 128)


def test_a_stroke_on_a_transparent_ground_shows(tmp_path):
    for shade, seen in ((0, [0, 255]), (255, None)):
        stroke = np.full((8, 8, 4), shade, np.uint8)
        stroke[..., 3] = 255 * np.eye(8)
        save_images(tmp_path, "ab", Image.fromarray(stroke))
        if seen:
            assert (
                ImageFolder(8, grey=True).read(tmp_path).test.inputs[0, 0, 0, :2].tolist() == seen
            )
    with pytest.raises(UserError, match="is blank on white"):
        ImageFolder().read(tmp_path)
    assert ImageFolder(8, background="black").read(tmp_path).test.inputs.unique().tolist() == [
        0,
        255,
    ]


def test_an_image_with_a_zeroed_tail_is_named(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (200, 200, 3), np.uint8)
    save_images(tmp_path, "ab", Image.fromarray(noise))
    whole = (file := tmp_path / "b" / "3.png").read_bytes()
    file.write_bytes(whole[:30_000].ljust(len(whole), b"\0"))
    with pytest.raises(UserError, match=r"3\.png is not a readable image"):
        ImageFolder().read(tmp_path)
