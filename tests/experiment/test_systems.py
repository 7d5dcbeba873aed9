"""SLURM, Windows and macOS, as far as they can be imitated."""

import io
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from helpers import SMALL, assembled, fit, refusal, rows, summary

from fl_lightning import UserError, cli
from fl_lightning import defenses as D
from fl_lightning.core import hub
from fl_lightning.outputs import folders


@pytest.fixture
def job(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    for name, value in {"JOB_ID": 7, "JOB_NAME": "x", "NTASKS": 4, "PROCID": 0}.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))


def test_a_requeued_job_goes_on_from_its_checkpoint(job, monkeypatch, capsys):
    expected = fit("unbroken", 3, "--defense=Median")
    fit("run", 2, "--defense=Median")
    again = "fit", *SMALL, "--out=run", "--trainer.max_epochs=3"
    assert "already holds a run" in refusal(capsys, *again, "--defense=Median")
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    assert "Choose another --out" in refusal(capsys, *again, "--defense=FedAvg")
    cli.main([*again, "--defense=Median"])
    assert summary("run")["model_sha256"] == expected["model_sha256"]
    assert len(rows("run")) == 3


def test_a_requeued_job_finds_the_folder_that_it_was_not_given(job, monkeypatch):
    command = ["fit", *SMALL, "--defense=Median", "--trainer.max_epochs=1"]
    cli.main(command)
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    cli.main(command)
    assert len(list(Path("runs").iterdir())) == 1
    monkeypatch.delenv("SLURM_RESTART_COUNT")
    cli.main(command)
    assert len(list(Path("runs").iterdir())) == 2


def test_help_can_be_written_in_a_windows_code_page(monkeypatch):
    monkeypatch.setattr(sys, "stdout", stream := io.TextIOWrapper(io.BytesIO(), "cp1252"))
    with pytest.raises(SystemExit, match="0"):
        cli.main(["fit", "--defense.help", "AdaAggRLPaper"])
    stream.flush()
    assert b"--defense.penalty" in stream.buffer.getvalue()


@pytest.mark.parametrize(("platform", "word"), [("win32", '"my run"'), ("linux", "'my run'")])
def test_a_printed_command_has_the_systems_quotes(monkeypatch, platform, word):
    monkeypatch.setattr(folders, "sys", SimpleNamespace(platform=platform))
    assert folders.for_shell(Path("my run")) == word


def test_apples_gpus_are_refused():
    loop = assembled(D.FedAvg())
    loop.trainer = SimpleNamespace(strategy=SimpleNamespace(root_device=torch.device("mps")))
    with pytest.raises(UserError, match="accelerator"):
        loop.setup("fit")


def test_a_dry_run_fetches_no_weights(tmp_path, monkeypatch, capsys):
    def download(*names, revision, local_files_only):
        assert local_files_only
        assert len(revision) == 40
        asked.append(names)
        raise FileNotFoundError

    asked = []
    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    (study := tmp_path / "study.yaml").write_text("settings: {defense.features: ImageNetFeatures}")
    cli.main(["sweep", f"--config={study}", "--dry-run"])
    assert "1 need a download" in capsys.readouterr().out
    assert len(asked) == 1
    assert not hub.offline()
