"""Studies and sweeps."""

import hashlib
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
import pytest
import yaml
from helpers import HERE, SMALL, command, free_port, last, program, refusal, rows, summary

from fl_lightning import cli
from fl_lightning.core.migration import FORMAT
from fl_lightning.defenses.adaaggrl.policy import SHIPPED_POLICY
from fl_lightning.experiment.process import running
from fl_lightning.studies.sweep.dry_run import DryRun
from fl_lightning.studies.sweep.study import Study

SHIPPED = sorted(file.stem for file in (HERE.parent / "configs" / "studies").glob("*.yaml"))
ROUNDS = 12
STUDY = {
    "settings": {"trainer.max_epochs": ROUNDS, "model.evaluate_last": 2, "checkpoint.every": 2},
    "axes": {"defense": ["AdaAggRL", "Oracle"], "attack": ["EB"]},
    "seeds": [0, 1],
}


def words(out, study=STUDY, *options):
    file = out.with_suffix(".yaml")
    file.write_text(yaml.safe_dump(study, sort_keys=False))
    return ["sweep", f"--config={file}", f"--out={out}", *SMALL, *options]


def tables(out):
    files = (out / "report").glob("*.csv")
    return {file.name: file.read_text() for file in files if file.stem != "time"}


def models(out):
    return {cell.name: summary(cell)["model_sha256"] for cell in (out / "cells").iterdir()}


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    out = tmp_path_factory.mktemp("swept") / "study"
    cli.main(words(out, STUDY, "--workers=1"))
    return out


def test_a_study_expands_to_options_with_classes_before_their_arguments(tmp_path):
    (tmp_path / "more.yaml").write_text("{}")
    (tmp_path / "s.yaml").write_bytes(
        b"\xef\xbb\xbfsettings: {defense.f: 1, client.lr: 1e-3}\r\n\r\nseeds: 3\r\naxes:\r\n"
        b"- {defense: [Krum], attack: [null, EB]}\r\n"
        b"- defense: {a/b: {defense: Bulyan, defense.f: 0, config: more.yaml}}\r\n"
    )
    cells = Study.read(str(tmp_path / "s.yaml"), [("x", 1)]).cells
    mark = hashlib.sha256(b"a/b").hexdigest()[:4]
    names = ["Krum_none_seed3", "Krum_EB_seed3", f"a-b_{mark}_seed3"]
    assert [cell.name for cell in cells] == names
    assert cells[0].options == [
        ("threads", 1),
        ("defense", "Krum"),
        ("attack", None),
        ("defense.f", 1),
        ("client.lr", "1e-3"),
        ("x", 1),
        ("seed_everything", 3),
    ]
    assert cells[2].options[0] == ("config", str(tmp_path / "more.yaml"))
    assert ("defense.f", 0) in cells[2].options


@pytest.mark.parametrize("name", SHIPPED)
def test_every_level_of_a_shipped_study_passes_a_dry_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cells = Study.read(name, []).cells
    unseen = {level for cell in cells for level in cell.labels.items()}
    dry_run = DryRun(download=False, defaults=FORMAT)
    while unseen:
        cell = max(cells, key=lambda cell: len(unseen & cell.labels.items()))
        unseen -= cell.labels.items()
        with running():
            assert dry_run(cell, begun=False).settings["seed_everything"] == cell.seed
    assert not list(tmp_path.iterdir())


def test_a_dry_run_lists_the_cells_and_writes_nothing(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    cli.main(["sweep", "--config", "quick", "--dry-run", "--seeds", "3", "4"])
    printed = capsys.readouterr().out
    assert printed.count("\nnew ") == len(Study.read("quick", [], [3, 4]).cells) > 0
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"axis": {}}, "did you mean axes"),
        ({"seeds": [0.5]}, "whole numbers"),
        ({"axes": {"defense": []}}, "no level"),
        ({"axes": {"defense": ["Median", "Krun"]}}, "cell Krun_seed0: unknown name Krun"),
        ({"axes": {"defense": ["Krum"], "defense.f": [1, 4]}}, "cell Krum_4_seed0"),
        ({"axes": {"network": ["CNN", "TextCNN"]}}, "unknown option network.width"),
        ({"axes": {"attack": ["Backdoor"], "attack.target": [10]}}, "attack.target is 10"),
        ({"settings": {"trainer.devices": 2}}, "--workers"),
        ({"settings": {"seed_everything": 2}}, "use `seeds`"),
        ({"axes": [{"defense": ["Krum"]}, {"defense": {"Krum": "Median"}}]}, "both named"),
    ],
)
def test_a_mistake_in_any_cell_stops_the_sweep_before_it_runs(tmp_path, capsys, change, message):
    assert message in refusal(capsys, *words(tmp_path / "study", STUDY | change))
    assert not (tmp_path / "study").exists()


def test_a_cell_alone_gives_the_same_model(swept, tmp_path):
    cell = swept / "cells" / "AdaAggRL_EB_seed1"
    cli.main(["fit", f"--config={cell / 'config.yaml'}", f"--out={tmp_path}"])
    assert summary(tmp_path)["model_sha256"] == summary(cell)["model_sha256"]
    assert len(set(models(swept).values())) == 4


def test_a_second_call_skips_what_is_finished_and_notices_changes(swept, tmp_path, capsys):
    out = shutil.copytree(swept, tmp_path / "study")
    saved = {file: file.stat().st_mtime_ns for file in out.rglob("last.ckpt")}
    cli.main(words(out))
    assert "4 finished, 0 to resume, 0 to begin" in capsys.readouterr().out
    assert "client.lr 0.05, which has changed to 0.1" in refusal(
        capsys, *words(out, STUDY, "--client.lr=0.1")
    )
    assert "max_epochs 12" in refusal(capsys, *words(out, STUDY, "--trainer.max_epochs=3"))
    cli.main(words(out, STUDY, "--trainer.max_epochs=13", "--only=defense=Oracle", "--dry-run"))
    assert "2 cells: 0 finished, 2 to resume" in capsys.readouterr().out
    assert saved == {file: file.stat().st_mtime_ns for file in out.rglob("last.ckpt")}


def test_a_part_of_a_study_cannot_run_with_other_settings_than_the_rest(swept, tmp_path, capsys):
    out = shutil.copytree(swept, tmp_path / "study")
    wider = STUDY | {"axes": {"defense": ["AdaAggRL", "Oracle", "Krum"], "attack": ["EB"]}}
    part = words(out, wider, "--only=defense=Krum", "--workers=1")
    assert "client.lr 0.05, which has changed to 0.5" in refusal(capsys, *part, "--client.lr=0.5")
    assert not list(out.glob("cells/Krum*"))
    cli.main([*part, "--trainer.max_epochs=13", "--seeds", "0"])
    assert "Oracle_EB_seed0</code>: has 12 of 13 rounds" in (out / "report.html").read_text()
    assert "Gap" not in (out / "report" / "worst-case.csv").read_text()


def test_changed_code_and_policies_are_noticed(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("my_constants.py").write_text("SCALE = 1\n")
    Path("my_rule.py").write_text(
        "from my_constants import SCALE\nfrom fl_lightning.defenses import AdaAggRL\n"
        "class Rule(AdaAggRL): pass\n"
    )
    shutil.copy(SHIPPED_POLICY, "policy.pt")
    study = {"settings": {"defense": "my_rule.Rule", "defense.policy": str(tmp_path / "policy.pt")}}
    command = words(tmp_path / "study", study, "--trainer.max_epochs=1", "--workers=1")
    cli.main(command)
    for name in ("my_rule.py", "my_constants.py", "policy.pt"):
        original = Path(name).read_bytes()
        Path(name).write_bytes(original + b"\n")
        assert f"{name.removesuffix('.py')} has changed" in refusal(capsys, *command)
        Path(name).write_bytes(original)
    Path("my_constants.py").write_text("SCALE = 2\n")
    cli.main([*command, "--allow-code-change", "--seeds", "0", "1"])
    assert "different versions of my_constants" in Path("study/report.html").read_text()


def test_a_users_own_files_in_the_studys_folder_are_not_overwritten(tmp_path, capsys):
    (out := tmp_path / "study").mkdir()
    for name in ("report.html", "study.json"):
        (out / name).write_text("{}")
        assert f"{name} is not" in refusal(capsys, *words(out))


def test_failed_cells_are_reported_and_the_rest_go_on(tmp_path, capsys):
    defenses = {"dies": "helpers.Dies", "raises": "helpers.Raises", "Median": "Median"}
    out = tmp_path / "study"
    with pytest.raises(SystemExit, match="1"):
        cli.main(
            words(out, {"axes": {"defense": defenses}}, "--trainer.max_epochs=1", "--workers=1")
        )
    assert summary(out / "cells" / "Median_seed0")["rounds"] == 1
    for text in (capsys.readouterr().err, (out / "report.html").read_text()):
        assert "its process died" in text
        assert "ZeroDivisionError" in text


def wait_for_a_broken_cell(process, out, finished, besides=None):
    """A cell that is halfway, once so many have finished."""
    deadline = time.monotonic() + 200
    while True:
        assert process.poll() is None, process.stdout.read()
        assert time.monotonic() < deadline
        if len(list(out.glob("cells/*/summary.json"))) >= finished:
            for cell in out.glob("cells/AdaAggRL*"):
                if cell != besides and last(cell).exists() and 2 < len(rows(cell)) < ROUNDS - 3:
                    return cell
        time.sleep(0.005)


def test_a_stopped_and_killed_sweep_ends_with_the_unbroken_ones_tables(swept, tmp_path):
    out = tmp_path / "study"
    with command(*words(out, STUDY, "--workers=1")) as process:
        stopped = wait_for_a_broken_cell(process, out, finished=0)
        os.killpg(process.pid, signal.SIGINT)
        output, _ = process.communicate(timeout=60)
    assert (process.returncode, "Traceback" in output) == (130, False)
    assert summary(stopped)["interrupted"]
    with command(*words(out, STUDY, "--workers=1")) as process:
        cell = wait_for_a_broken_cell(process, out, finished=2, besides=stopped)
        os.killpg(process.pid, signal.SIGKILL)
    assert not (cell / "summary.json").exists()
    cli.main(words(out, STUDY, "--workers=1"))
    assert len(list(cell.glob("events*"))) == 2
    assert (tables(out), models(out)) == (tables(swept), models(swept))


@pytest.fixture
def ray_address(tmp_path, monkeypatch):
    """A real Ray of one core, on loopback."""
    pytest.importorskip("ray")
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # binds to loopback on Linux too
    # Without this file, Ray asks the clouds' metadata addresses where it is running.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PYTHONUNBUFFERED", "1")
    subprocess.run(
        [Path(sys.executable).with_name("ray"), "get-auth-token", "--generate"],
        check=True,
        capture_output=True,
    )
    port = free_port()
    options = "--head --block --num-cpus=1 --include-dashboard=false --disable-usage-stats"
    with (
        TemporaryDirectory() as folder,  # its sockets need a short path
        program("ray", "start", *options.split(), f"--port={port}", f"--temp-dir={folder}") as head,
    ):
        said = ""
        while "Ray runtime started" not in said:
            assert head.poll() is None, said + head.stdout.read()
            said += head.stdout.readline()
        yield f"127.0.0.1:{port}"


def test_on_ray_a_lost_worker_is_retried_and_a_killed_sweep_goes_on(swept, tmp_path, ray_address):
    out = tmp_path / "study"
    options = words(out, STUDY, f"--ray-address={ray_address}")
    with command(*options) as process:
        first = wait_for_a_broken_cell(process, out, finished=0)
        os.killpg(process.pid, signal.SIGKILL)
    with command(*options) as process:
        second = wait_for_a_broken_cell(process, out, finished=0, besides=first)
        for worker in psutil.process_iter(["open_files"]):
            if str(second / "log.txt") in (file.path for file in worker.info["open_files"] or []):
                worker.kill()
        assert process.wait(200) == 0, process.stdout.read()
    assert len(list(second.glob("events*"))) == 2
    assert (tables(out), models(out)) == (tables(swept), models(swept))
