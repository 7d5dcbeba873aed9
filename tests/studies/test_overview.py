"""One run's report."""

import html
import re

import pandas as pd
import pytest
from helpers import fit
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import fl_lightning
from fl_lightning.data import Sites
from fl_lightning.data.hospitals import FOLDER
from fl_lightning.studies.report.reporting import report
from fl_lightning.studies.report.sites import named, sites


def first_screen(folder):
    page = report(folder)[0].read_text()
    top = page[page.index("<h1>") : page.index('id="sites"')]
    return html.unescape(re.sub(r"<.*?>", "", top)), page


def test_clean_hospitals_have_no_suspect(tmp_path):
    fl_lightning.fit("hospitals", out=tmp_path)
    top, page = first_screen(tmp_path)
    assert "Training went well" in top
    assert "No site is suspect" in top
    assert not re.search(r"honest(?! training)", page, re.IGNORECASE)
    table = pd.read_csv(tmp_path / "report" / "sites.csv", index_col="Site")
    assert table["Test samples"].to_dict() == {
        "cleveland": 104,
        "hungarian": 89,
        "va": 45,
        "switzerland": 16,
    }
    assert table["Samples"].sum() == 486 - 40
    assert table["Weight"].sum() == pytest.approx(100, abs=0.01)
    assert len(EventAccumulator(str(tmp_path)).Reload().Scalars("client_weights/va")) == 30


def test_a_site_with_reversed_labels_is_named_with_the_reason(tmp_path):
    splits = Sites((300,) * 6, shift=0.3).read(None)
    table = pd.DataFrame(splits.train.inputs.numpy()).add_prefix("x")
    table["label"] = splits.train.labels ^ (splits.owners == 0)
    table["site"] = [f"site {k}" if k else "=<i>St $1" for k in splits.owners.tolist()]
    table.to_csv(file := tmp_path / "sites.csv", index=False)
    own = {"data.dataset": "CSV", "data.dataset.client": "site", "data.root": file}
    own |= {"network": "MLP", "trainer.max_epochs": 12}
    top, page = first_screen(fl_lightning.fit(None, own, out=tmp_path / "run").folder)
    assert "1 of 6 sites is suspect" in top
    assert re.search(r"=<i>St \$1 got little or no weight in \d+ of its 12 rounds: its update", top)
    assert "<i>" not in page
    assert "\n'=<i>St" in (tmp_path / "run" / "report" / "sites.csv").read_text()


def test_a_large_hospital_with_reversed_labels_is_on_the_first_screen(tmp_path):
    """It is a third of the data, and of the holdout, so it may only be found in a conflict."""
    for name in ("train.csv", "test.csv"):
        table = pd.read_csv(FOLDER / name)
        table.loc[table["hospital"] == "hungarian", "label"] = 1 - table["label"]
        table.to_csv(tmp_path / name, index=False)
    own = {"data.dataset": "CSV", "data.dataset.client": "hospital", "data.root": tmp_path}
    top, _ = first_screen(fl_lightning.fit("hospitals", own, out=tmp_path / "run").folder)
    assert re.search("hungarian got little|contradict each other: .*hungarian", top)


def test_a_rule_that_always_excludes_makes_nobody_a_suspect(tmp_path):
    fit(tmp_path, 6, "--defense=Krum", "--client.lr=1e-9")
    top, _ = first_screen(tmp_path)
    assert "Krum does not say whom it suspects" in top
    assert "has learnt little" in top


def test_a_suspect_is_doubted_in_half_of_its_later_visits():
    reasons = {"early": "xx....", "late": "....xx", "once": "x"}
    visits = pd.DataFrame(
        {"round": round, "client": 0, "name": name, "malicious": 0, "weight": 0.1, "reason": why}
        for name, marks in reasons.items()
        for round, why in enumerate("it is odd" * (mark == "x") for mark in marks)
    )
    assert sites(named(visits))["suspect"].to_dict() == {
        "late": True,
        "early": False,
        "once": False,
    }
