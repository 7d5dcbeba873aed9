"""The command line, the run's folder, and resuming."""

import errno
import random
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from filelock import FileLock
from helpers import SMALL, assert_same, fit, last, refusal, resume, rows, summary
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

from fl_lightning import cli, memory, migration

BUSY = [
    "--network=helpers.Stateful",
    "--network.dropout=0.3",
    "--attack=Camouflage",
    "--attack.steps=1",
    "--model.attackers_per_round=2",
]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    fit(out, 4, *BUSY)
    return out


def test_the_folder(run):
    assert [row["round"] for row in rows(run)] == ["1", "2", "3", "4"]
    clients, result = rows(run, "clients.csv"), summary(run)
    assert len(clients) == 28
    assert {"round", "client", "malicious", "weight", "S_R", "S_cl", "S_cg", "S_lg"} < {*clients[0]}
    assert result["rounds"] == 4
    assert result["test_accuracy"] == float(rows(run)[-1]["test_accuracy"])
    share = sum(float(row["weight"]) for row in clients if row["malicious"] == "1") / 4
    assert result["attacker_weight_share"] == pytest.approx(share, abs=1e-5)
    wronged = sum(row["malicious"] == row["weight"] == "0" for row in clients)
    assert result["false_positive_rate"] == wronged / 20


def test_a_resumed_run_is_the_unbroken_one(run, tmp_path):
    fit(tmp_path, 2, *BUSY)
    torch.manual_seed(99), np.random.seed(99), random.seed(99)
    assert (
        resume(tmp_path, "--trainer.max_epochs=4")["model_sha256"] == summary(run)["model_sha256"]
    )
    for name in ("metrics.csv", "clients.csv", "config.yaml"):
        assert (tmp_path / name).read_text() == (run / name).read_text()
    ours, theirs = (torch.load(last(out), weights_only=True) for out in (tmp_path, run))
    assert_same(ours["federation"], theirs["federation"])


def test_the_saved_config_repeats_the_run(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cli.main(["fit", "--config", str(run / "config.yaml")])
    (out,) = Path("runs").iterdir()
    assert summary(out)["model_sha256"] == summary(run)["model_sha256"]


def test_rounds_after_the_checkpoint_leave_no_second_row_or_point(run, tmp_path):
    fit(tmp_path, 2, *BUSY)
    early = last(tmp_path).read_bytes()
    resume(tmp_path, "--trainer.max_epochs=3")
    last(tmp_path).write_bytes(early)
    with (tmp_path / "metrics.csv").open("a") as file:
        file.write("1")  # the start of a row, cut short
    resume(tmp_path, "--trainer.max_epochs=4")
    assert rows(tmp_path) == rows(run)
    events = EventAccumulator(str(tmp_path)).Reload()
    assert [event.step for event in events.Tensors("0_test/accuracy")] == [1, 2, 3, 4]
    wanted = {"agent/reward", "agent/critic_loss", "action/threshold", "cues/S_R/malicious"}
    wanted |= {"defense/false_positives", "seconds/invert", "reconstructions/honest"}
    assert wanted < set(events.Tags()["tensors"])


def test_resuming_elsewhere_takes_the_rows_along_and_leaves_the_run(run, tmp_path):
    before = last(run).read_bytes()
    cli.main(["fit", f"--ckpt_path={last(run)}", f"--out={tmp_path}", "--trainer.max_epochs=5"])
    assert rows(tmp_path)[:4] == rows(run)
    assert len(rows(run)) == 4
    assert last(run).read_bytes() == before


def test_resuming_a_finished_run_changes_nothing(run, tmp_path):
    shutil.copytree(run, tmp_path, dirs_exist_ok=True)
    assert resume(tmp_path) == summary(run)
    assert rows(tmp_path) == rows(run)


def test_the_test_command(run, capsys):
    cli.main(["test", "--ckpt_path", str(last(run))])
    printed = re.search(r"test_loss\D+([\d.]+)", capsys.readouterr().out)[1]
    assert float(printed) == pytest.approx(summary(run)["test_loss"])


@pytest.mark.parametrize(("last", "evaluated"), [(1, [3, 5]), (2, [3, 4, 5])])
def test_the_last_rounds_are_always_evaluated(tmp_path, last, evaluated):
    options = "--trainer.check_val_every_n_epoch=3", f"--model.evaluate_last={last}"
    result = fit(tmp_path, 5, "--defense=Median", *options)
    assert [int(row["round"]) for row in rows(tmp_path) if row["test_accuracy"]] == evaluated
    assert result["attacker_weight_share"] is None


def test_early_stopping_and_other_loggers_count_rounds(tmp_path):
    options = {
        "callbacks": [
            {"class_path": "EarlyStopping", "init_args": {"monitor": "test_loss", "min_delta": 9.0}}
        ],
        "logger": {"class_path": "CSVLogger", "init_args": {"save_dir": str(tmp_path / "log")}},
    }
    (tmp_path / "more.yaml").write_text(yaml.safe_dump({"trainer": options}))
    assert (
        fit(tmp_path, 50, "--defense=FedAvg", f"--config={tmp_path / 'more.yaml'}")["rounds"] == 4
    )
    assert torch.load(last(tmp_path))["federation"]["rounds"] == 4
    logged = rows(tmp_path / "log" / "lightning_logs" / "version_0")
    assert [float(row["step"]) for row in logged if row["test_loss"]] == [1, 2, 3, 4]


def test_a_model_that_diverges_is_reported(tmp_path, capsys):
    options = "--attack=Gaussian", "--attack.std=1e20", "--model.attackers_per_round=2"
    assert fit(tmp_path, 3, "--defense=FedAvg", *options)["diverged"]
    assert "diverged" in capsys.readouterr().out


def test_updates_that_all_overflow_are_not_counted_as_detection(tmp_path):
    result = fit(tmp_path, 2, "--defense=Median", "--client.lr=1e30", "--client.batch_size=4")
    assert (result["skipped_rounds"], result["false_positive_rate"]) == (2, None)


def test_a_round_without_weight_says_so(tmp_path):
    fit(tmp_path, 1, "--defense=Oracle", "--attack=IPM", "--model.malicious_fraction=1")
    assert rows(tmp_path)[0]["skipped"] == "1"


@pytest.mark.parametrize(
    "options",
    [
        ["--config=feddefender"],
        ["--defense=Chain", "--defense.steps=[Clip, NNM]", "--defense.rule=Krum"],
        ["--defense=krum", "--defense.f=1", "--attack=null", "--data.partition", "dirichlet"],
        ["--defense=AdaAggRLPaper", "--defense.without=[S_cl]", "--defense.agent.lr=1e-3"],
    ],
)
def test_methods_are_chosen_by_name(tmp_path, options):
    assert fit(tmp_path, 2, "--attack=LMP", *options)["rounds"] == 2


@pytest.mark.parametrize(
    "name", ["configs/quickstart.yaml", "mnist", "fmnist", "emnist", "cifar10", "imdb"]
)
def test_shipped_configs_are_found_from_any_folder(name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit, match="0"):
        cli.main(["fit", "--config", name, "--print_config"])
    assert yaml.safe_load(capsys.readouterr().out)["defense"]["class_path"].endswith(".AdaAggRL")


@pytest.mark.parametrize("config", [[], ["--config=fmnist"]])
def test_a_chosen_class_has_its_own_defaults(config, capsys):
    with pytest.raises(SystemExit, match="0"):
        cli.main(
            ["fit", *config, "--defense=AdaAggRLPaper", "--client=FedDefender", "--print_config"]
        )
    settings = yaml.safe_load(capsys.readouterr().out)
    assert settings["defense"]["init_args"]["steps"] == 30
    assert settings["client"]["init_args"]["lr"] == 0.01


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--defense=Krun", "Krum"),
        ("--attack=lnp", "LMP"),
        ("--data.dataset=MINST", "MNIST"),
        ("--network.widht=3", "mean width"),
        ("--model.clients_per_rond=3", "model.clients_per_round"),
        ("--data.clients=many", "data.clients"),
        ("--model.clients_per_round=16", "model.clients_per_round is 16"),
        ("--model.malicious_fraction=1.5", "model.malicious_fraction is 1.5"),
        ("--data.clients=1000", "340 training samples"),
        ("--client.lr=-1", "client.lr is -1"),
        ("--network.width=0", "network.width is 0"),
        ("--defense.without=[S_X]", "S_cl"),
        ("--network=TextCNN", "text data set"),
        ("--config=nowhere.yaml", "quickstart"),
        ("--trainer.precision=bf16-mixed", "trainer.precision"),
        ("--seed_everything=-1", "seed_everything is -1"),
        ("--trainer.check_val_every_n_epoch=0", "check_val_every_n_epoch is 0"),
        ("--trainer.accelerator=abacus", "abacus"),
        ("--network.width=20000", "network"),
        ("--defense.images=1000000", "defense.images is 1000000"),
        ("--threads=0", "threads is 0"),
        ("--defense=nowhere.Mine", "nowhere"),
    ],
)
def test_a_mistake_is_named_and_leaves_nothing_behind(tmp_path, capsys, option, message):
    assert message in refusal(capsys, "fit", *SMALL, f"--out={tmp_path / 'run'}", option)
    assert not (tmp_path / "run").exists()


def test_a_config_that_leaves_the_defence_blank(tmp_path, capsys):
    (tmp_path / "c.yaml").write_text("defense:\nattack: EB\n")
    options = f"--config={tmp_path / 'c.yaml'}", f"--out={tmp_path / 'run'}"
    assert "defense is blank" in refusal(capsys, "fit", *SMALL, *options)


def test_a_cohort_whose_updates_cannot_fit(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(memory, "total", lambda device: 2**20)
    message = refusal(capsys, "fit", *SMALL, f"--out={tmp_path}", "--network.width=16")
    assert "the updates of 7 clients" in message


def test_a_checkpoints_settings_cannot_call_a_function(run, tmp_path, capsys):
    whole, mark = torch.load(last(run)), tmp_path / "mark"
    settings = yaml.safe_load(whole["config"])
    call = {"class_path": "subprocess.Popen", "init_args": {"args": ["touch", str(mark)]}}
    hook = {"class_path": "LambdaCallback", "init_args": {"setup": call}}
    settings["trainer"]["callbacks"] = [hook]
    torch.save(whole | {"config": yaml.safe_dump(settings)}, tmp_path / "bad.ckpt")
    assert "not allowed" in refusal(capsys, "fit", f"--ckpt_path={tmp_path / 'bad.ckpt'}")
    assert not mark.exists()


def test_a_run_killed_before_it_saved_anything_can_start_again(run, tmp_path, capsys):
    for name in ("config.yaml", "metrics.csv"):
        shutil.copy(run / name, tmp_path)
    assert "already holds a run" in refusal(capsys, "fit", *SMALL, f"--out={tmp_path}")
    assert fit(tmp_path, 4, *BUSY)["model_sha256"] == summary(run)["model_sha256"]
    assert rows(tmp_path) == rows(run)


def test_a_config_reads_the_same_however_it_was_saved(tmp_path, capsys):
    def settings(text):
        (tmp_path / "c.yaml").write_bytes(text.encode())
        with pytest.raises(SystemExit, match="0"):
            cli.main(["fit", f"--config={tmp_path / 'c.yaml'}", "--print_config"])
        return capsys.readouterr().out

    clean = settings("defense: Krum\nclient:\n  lr: 0.001\nmodel:\n  batched: false\n")
    assert "lr: 0.001" in clean
    saved = "\ufeffDefense: KRUM \r\n\r\nclient:\r\n  LR: 1e-3\r\nmodel.batched: FALSE"
    assert settings(saved) == clean


def test_a_folder_that_is_taken_locked_or_unwritable(run, tmp_path, capsys):
    before = {file: file.read_bytes() for file in run.rglob("*") if file.is_file()}
    assert "already holds a run" in refusal(capsys, "fit", *SMALL, f"--out={run}")
    assert before == {file: file.read_bytes() for file in run.rglob("*") if file.is_file()}
    with FileLock(tmp_path / ".lock"):
        assert "in use" in refusal(capsys, "fit", *SMALL, f"--out={tmp_path}")
    assert "cannot write" in refusal(capsys, "fit", *SMALL, f"--out={run / 'config.yaml' / 'x'}")


def test_bad_checkpoints_and_changed_settings(run, tmp_path, capsys):
    file, whole = tmp_path / "bad.ckpt", torch.load(last(run))

    def complaint(contents=None, *options):
        if contents is not None:
            torch.save(contents, file)
        return refusal(capsys, "fit", f"--ckpt_path={file}", f"--out={tmp_path / 'run'}", *options)

    assert "there is no" in complaint()
    file.write_bytes(last(run).read_bytes()[:5000])
    assert "truncated" in complaint()
    assert "not a checkpoint" in complaint({"state_dict": {}})
    assert "not a checkpoint" in complaint(whole | {"code": print})
    assert "upgrade" in complaint(whole | {"fl_lightning_format": migration.FORMAT + 1})
    assert "client.lr is 0.05" in complaint(whole, "--client.lr=0.1")
    assert "has had 4 rounds" in complaint(whole, "--trainer.max_epochs=3")
    whole["federation"]["data_sha256"] = "other"
    assert "is not what the checkpoint ran on" in complaint(whole)


def test_a_full_disk_leaves_the_last_checkpoint_whole(run, tmp_path, monkeypatch, capsys):
    def full(contents, file):
        file.write(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    shutil.copytree(run, tmp_path, dirs_exist_ok=True)
    monkeypatch.setattr(torch, "save", full)
    words = "fit", f"--ckpt_path={last(tmp_path)}", "--trainer.max_epochs=5"
    assert "No space left" in refusal(capsys, *words)
    assert list(last(tmp_path).parent.iterdir()) == [last(tmp_path)]
    assert last(tmp_path).read_bytes() == last(run).read_bytes()
