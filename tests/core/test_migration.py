"""What released versions stored."""

import json
import re
import shutil
from pathlib import Path

import pytest
import torch
import yaml
from helpers import HERE, assert_same, last, refusal, resume, rows, summary

from fl_lightning import cli
from fl_lightning.core import migration, storage

STORED = HERE / "stored"
UNBROKEN = json.loads((STORED / "format-1-unbroken.json").read_text())


def data_root(run):
    name = Path(yaml.safe_load((run / "config.yaml").read_text())["data"]["root"]).name
    return f"--data.root={STORED / 'format-1-data' / name}"


@pytest.fixture(params=UNBROKEN)
def name(request):
    return request.param


@pytest.fixture
def run(name, tmp_path):
    return shutil.copytree(STORED / f"format-1-{name}", tmp_path / "run")


def test_a_stored_run_resumes_to_the_unbroken_ones_loss(run, name):
    original, earlier_rows = last(run).read_bytes(), rows(run, "clients.csv")
    result = resume(run, data_root(run), "--trainer.max_epochs=6")
    tolerance = 0.05 if "AdaAggRL\n" in (run / "config.yaml").read_text() else 1e-4  # a new policy
    assert result["test_loss"] == pytest.approx(UNBROKEN[name]["test_loss"], abs=tolerance)
    kept = rows(run, "clients.csv")[: len(earlier_rows)]
    assert all(old.items() <= row.items() for old, row in zip(earlier_rows, kept, strict=True))
    assert torch.load(last(run))["fl_lightning_format"] == migration.FORMAT
    assert resume(run, "--trainer.max_epochs=7")["rounds"] == 7
    assert (run / "checkpoints" / "last.format-1.ckpt").read_bytes() == original


def test_a_stored_run_tests_exports_and_reports(run, tmp_path, capsys):
    cli.main(["test", f"--ckpt_path={last(run)}", data_root(run)])
    printed = re.search(r"test_loss\D+([\d.]+)", capsys.readouterr().out)[1]
    assert float(printed) == pytest.approx(summary(run)["test_loss"], abs=1e-5)
    cli.main(["export", f"--ckpt_path={last(run)}", f"--out={tmp_path / 'model.pt'}"])
    stored = torch.load(last(run))["state_dict"]
    exported = {f"network.{k}": v for k, v in torch.load(tmp_path / "model.pt").items()}
    assert_same(exported, dict(stored))
    cli.main(["report", str(run)])
    assert f"{100 * summary(run)['test_accuracy']:.2f}" in (run / "report.html").read_text()


def test_a_stored_config_repeats_its_run(tmp_path):
    run = STORED / "format-1-fedavg"
    cli.main(["fit", f"--config={run / 'config.yaml'}", data_root(run), f"--out={tmp_path}"])
    assert summary(tmp_path)["test_loss"] == pytest.approx(summary(run)["test_loss"], abs=1e-5)


def test_a_stored_run_cannot_move_to_other_shards(capsys):
    words = "fit", f"--ckpt_path={last(STORED / 'format-1-fedavg')}", "--data.holdout_split=natural"
    assert "data.holdout_split is balanced" in refusal(capsys, *words)


def test_a_run_from_before_vetting_opens_whole_and_goes_on(tmp_path):
    stored = STORED / "format-1"
    shutil.copytree(stored, tmp_path, dirs_exist_ok=True)
    assert resume(tmp_path)["model_sha256"] == summary(stored)["model_sha256"]
    assert resume(tmp_path, "--trainer.max_epochs=4")["rounds"] == 4
    kept, before = rows(tmp_path, "clients.csv")[:21], rows(stored, "clients.csv")
    assert all(old.items() <= row.items() for old, row in zip(before, kept, strict=True))


def test_the_old_defaults_records_go_on_and_what_does_not_is_said(tmp_path, capsys):
    run = shutil.copytree(STORED / "format-1-default", tmp_path / "run")
    old = torch.load(last(run))["federation"]["defense"]
    new = storage.load(last(run), "checkpoint")["federation"]["defense"]
    assert_same(new["history"], old["history"])
    for client, record in old["trust"]["records"].items():
        visits, plausibility = record[:, -1].tolist()
        expected = [visits, 8 * (0.5 - plausibility)]
        assert new["standing"]["scores"]["rows"][client].tolist() == pytest.approx(
            expected, abs=1e-5
        )
    for rounds, notices in ((5, 1), (6, 0)):
        resume(run, data_root(run), f"--trainer.max_epochs={rounds}")
        assert capsys.readouterr().out.count("start afresh") == notices


def test_a_stored_study_goes_on_with_its_own_defaults(tmp_path, capsys):
    out = shutil.copytree(STORED / "format-1-study", tmp_path / "study")
    (tmp_path / "s.yaml").write_text("axes: {defense: [Median, Oracle, Krum], attack: [IPM]}")
    options = "--data.dataset=NPZ --network=MLP --network.width=8 --data.clients=10"
    options += " --data.holdout=30 --model.clients_per_round=5 --client.batch_size=16"
    words = "sweep", f"--config={tmp_path / 's.yaml'}", f"--out={out}", "--trainer.max_epochs=2"
    cli.main([*words, *options.split(), data_root(out / "cells" / "Median_IPM_seed0")])
    printed = capsys.readouterr().out
    assert "2 finished, 0 to resume, 1 to begin" in printed
    assert "different versions of fl_lightning" in printed
    assert "holdout_split: balanced" in (out / "cells/Krum_IPM_seed0/config.yaml").read_text()


def test_steps_run_in_order_from_the_stored_format(monkeypatch):
    def rename_rule(settings):
        settings["defense"]["class_path"] = f"moved.{settings['data']['holdout_split']}"

    def add_state(contents):
        contents["federation"]["defense"]["new"] = 1

    monkeypatch.setitem(
        migration.STEPS, migration.FORMAT, migration.Step(rename_rule, contents=add_state)
    )
    monkeypatch.setattr(migration, "FORMAT", migration.FORMAT + 1)
    loaded = storage.load(last(STORED / "format-1-fedavg"), "checkpoint")
    assert yaml.safe_load(loaded["config"])["defense"]["class_path"] == "moved.balanced"
    assert loaded["federation"]["defense"] == {"new": 1}
