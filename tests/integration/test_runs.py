"""The command line, the run's folder, and resuming."""

import errno
import random
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from filelock import FileLock
from helpers import SMALL, assert_same, fit, last, refusal, resume, rows, summary
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

from fl_lightning import cli
from fl_lightning.core import memory, migration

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
    wanted = {"action/strictness", "cues/score/honest", "cues/S_R/malicious"}
    wanted |= {"defense/false_positives", "seconds/invert", "cue_histograms/S_R/honest"}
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


@pytest.mark.parametrize(
    ("option", "way"),
    [
        ("--client.momentum=0.9", "batched"),
        ("--model.batched=false", "one by one, as asked"),
        ("--client.optimizer=Adam", "training one by one (the optimiser is not plain SGD)"),
    ],
)
def test_a_run_names_its_device_and_way_of_execution(tmp_path, capsys, option, way):
    result = fit(tmp_path, 1, "--defense=FedAvg", "--threads=1", "--tf32=false", option)
    assert (result["device"], result["execution"]) == ("cpu (1 thread)", way)
    assert capsys.readouterr().out.splitlines()[0] == f"On cpu (1 thread): {way}."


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


def test_a_run_that_learns_nothing_says_so_first_with_the_cause(tmp_path, capsys):
    options = "--attack=Gaussian", "--attack.std=1e20", "--model.attackers_per_round=2"
    result = fit(tmp_path, 3, "--defense=FedAvg", *options)
    said = "Nothing was learnt: the figures are the untrained model's. 3 of 3 rounds were skipped: "
    said += "the new model's weights or outputs overflowed."
    assert capsys.readouterr().out.splitlines()[1] == f"Warning: {said}"
    assert next(iter(result.values())) == [said]
    assert (result["skipped_rounds"], result["discarded_rounds"]) == (3, 3)
    cli.main(["report", str(tmp_path)])
    assert said in capsys.readouterr().out
    page = (tmp_path / "report.html").read_text().partition("</h1>")[2]
    assert "Nothing was learnt" in page.partition("</p>")[0]


def test_updates_that_all_overflow_are_not_counted_as_detection(tmp_path):
    result = fit(tmp_path, 2, "--defense=Median", "--client.lr=1e30", "--client.batch_size=4")
    assert (result["skipped_rounds"], result["false_positive_rate"]) == (2, None)
    assert "no update was finite" in result["warnings"][0]
    assert "14 updates were dropped" in result["warnings"][-1]
    assert result["diverged"]


def test_a_round_without_weight_says_so(tmp_path):
    fit(tmp_path, 1, "--defense=Oracle", "--attack=IPM", "--model.malicious_fraction=1")
    assert rows(tmp_path)[0]["skipped"] == "1"
    assert "the defence excluded every update" in summary(tmp_path)["warnings"][0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--model.malicious_fraction=0.03"], "makes none of 15 clients an attacker"),
        (["--model.attack_start=5"], "model.attack_start is 5"),
        (["--attack=RLAttack"], "watches for 20 rounds"),
    ],
)
def test_an_attack_that_can_never_happen_is_refused(tmp_path, capsys, options, message):
    words = "fit", *SMALL, f"--out={tmp_path}", "--trainer.max_epochs=5", "--attack=IPM"
    assert message in refusal(capsys, *words, *options)


@pytest.mark.parametrize("option", ["malicious_fraction=0", "attack_probability=1e-9"])
def test_an_attack_that_did_not_happen_is_said(tmp_path, option):
    result = fit(tmp_path, 2, "--defense=Median", "--attack=IPM", f"--model.{option}")
    assert result["warnings"] == ["No client attacked, so the run says nothing about the attack."]


@pytest.mark.parametrize("last_layer", ["Softmax", "Sigmoid"])
def test_a_network_that_returns_probabilities_is_refused(tmp_path, capsys, last_layer):
    options = "--network=helpers.Squashed", f"--network.last_layer={last_layer}"
    assert "must return logits" in refusal(capsys, "fit", *SMALL, f"--out={tmp_path}", *options)
    assert fit(tmp_path, 1, options[0], "--network.last_layer=LogSoftmax")["rounds"] == 1


@pytest.mark.parametrize(("options", "written"), [([], False), (["true"], True)])
def test_reconstructions_of_own_data_are_written_only_on_request(tmp_path, options, written):
    fit(tmp_path, 1, *(f"--tensorboard.reconstructions={value}" for value in options))
    tags = EventAccumulator(str(tmp_path)).Reload().Tags()["tensors"]
    assert "cues/S_R/honest" in tags
    assert ("reconstructions/honest" in tags) == written


def test_a_failed_write_to_tensorboard_does_not_end_the_run(tmp_path, monkeypatch, capsys):
    def open_unless_events(path, *args, **kwargs):
        if path.name.startswith("events"):
            raise OSError(errno.ENOSPC, "No space left on device")
        return real_open(path, *args, **kwargs)

    real_open = Path.open
    monkeypatch.setattr(Path, "open", open_unless_events)
    assert fit(tmp_path, 2, "--defense=FedAvg")["rounds"] == 2
    assert capsys.readouterr().err.count("No space left") == 1


def test_running_out_of_memory_is_said_and_the_start_can_be_retried(tmp_path, capsys):
    words = "fit", *SMALL, f"--out={tmp_path}", "--defense=helpers.Greedy"
    assert "out of memory" in refusal(capsys, *words)
    assert fit(tmp_path, 1, "--defense=Median")["rounds"] == 1


def test_four_small_sites_run_on_the_defaults(tmp_path):
    x = np.random.default_rng(0).normal(size=(200, 3))
    np.savez(tmp_path / "sites.npz", x=x, y=x[:, 0] > 0, client=np.arange(200) % 4)
    data = "--data.dataset=NPZ", f"--data.root={tmp_path / 'sites.npz'}", "--network=MLP"
    cli.main(["fit", *data, f"--out={tmp_path / 'run'}", "--trainer.max_epochs=1"])
    assert len(rows(tmp_path / "run", "clients.csv")) == 4
    assert summary(tmp_path / "run")["data"]["holdout"] == 16


def test_the_trainers_gradient_clipping_goes_to_the_clients(tmp_path, capsys):
    def loss(name, *options):
        return fit(tmp_path / name, 1, "--defense=FedAvg", *options)["test_loss"]

    clipped = loss("trainer", "--trainer.gradient_clip_val=0.01")
    assert clipped == loss("client", "--client.gradient_clip_val=0.01") != loss("plain")
    words = "fit", f"--ckpt_path={tmp_path / 'trainer'}", "--trainer.gradient_clip_val=1"
    assert "cannot be changed" in refusal(capsys, *words)


def test_a_run_with_a_relative_policy_resumes_from_anywhere(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    policy = Path(shutil.copy(last(run), "policy.pt")).absolute()
    fit("run", 1, "--defense.policy=policy.pt")
    assert f"policy: {policy}" in Path("run/config.yaml").read_text()
    monkeypatch.chdir("run")
    policy.unlink()
    cli.main(["fit", "--ckpt_path=.", "--trainer.max_epochs=2"])
    assert summary(".")["rounds"] == 2


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("config.yaml", "learning_rate: 3\n"),
        ("metrics.csv", "round,score\n1,2\n9,3\n"),
        ("clients.csv", "name,town\n"),
        ("summary.json", "{}"),
    ],
)
def test_a_users_own_files_are_never_written(run, tmp_path, monkeypatch, capsys, name, text):
    monkeypatch.chdir(tmp_path)
    last("project").parent.mkdir(parents=True)
    shutil.copy(last(run), last("project"))
    Path("project", name).write_text(text)
    words = "fit", f"--ckpt_path={last('project')}", "--trainer.max_epochs=5"
    assert f"{name} is not this run's" in refusal(capsys, *words, "--out=project")
    cli.main(list(words))
    assert Path("project", name).read_text() == text
    assert last("project").read_bytes() == last(run).read_bytes()
    (out,) = Path("runs").iterdir()
    assert [row["round"] for row in rows(out)] == ["5"]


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
    ("option", "message"),
    [
        ("--defense=Krun", "Krum"),
        ("--attack=lnp", "LMP"),
        ("--data.dataset=MINST", "MNIST"),
        ("--network.widht=3", "mean network.width"),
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
        ("--trainer.precision=16-true", "trainer.precision"),
        ("--seed_everything=-1", "seed_everything is -1"),
        ("--trainer.check_val_every_n_epoch=0", "check_val_every_n_epoch is 0"),
        ("--trainer.accelerator=abacus", "abacus"),
        ("--network.width=20000", "network"),
        ("--defense.images=1000000", "defense.images is 1000000"),
        ("--threads=0", "threads is 0"),
        ("--defense=nowhere.Mine", "nowhere"),
        ("--trainer.accumulate_grad_batches=2", "use --client.batch_size"),
        ("--client.lr=null", "client.lr is blank"),
        ("--data.partition.q=0.5", "data.partition has no class yet"),
        ("--network.width", "needs a value"),
    ],
)
def test_a_mistake_is_named_and_leaves_nothing_behind(tmp_path, capsys, option, message):
    assert message in refusal(capsys, "fit", *SMALL, f"--out={tmp_path / 'run'}", option)
    assert not (tmp_path / "run").exists()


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
    assert fit(tmp_path, 4, *BUSY)["model_sha256"] == summary(run)["model_sha256"]
    assert rows(tmp_path) == rows(run)


def test_a_retry_with_other_settings_sets_the_failed_rounds_aside(run, tmp_path):
    for name in ("config.yaml", "metrics.csv"):
        shutil.copy(run / name, tmp_path)
    assert fit(tmp_path, 1, "--defense=Median")["rounds"] == 1
    assert rows(tmp_path / "failed-1") == rows(run)


def test_the_hint_to_resume_can_be_pasted(run, tmp_path, capsys):
    out = shutil.copytree(run, tmp_path / "my run")
    hint = refusal(capsys, "fit", *SMALL, f"--out={out}").partition("resume it with")[2]
    assert shlex.split(hint) == ["--ckpt_path", str(last(out))]


def test_a_killed_run_is_reported(run, tmp_path):
    for name in ("config.yaml", "metrics.csv", "clients.csv"):
        shutil.copy(run / name, tmp_path)
    with (tmp_path / "metrics.csv").open("a") as file:
        file.write("5,0.")
    whole = shutil.copytree(run, tmp_path / "whole")
    for folder in (tmp_path, whole):
        cli.main(["report", str(folder)])
    assert "unfinished, at round 4" in (tmp_path / "report.html").read_text()
    for table in ("report/accuracy.md", "report/detection.md"):
        assert (tmp_path / table).read_text() == (whole / table).read_text()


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
    weights = whole["state_dict"]["network.5.weight"].numpy().tobytes()[400:496]
    file.write_bytes(last(run).read_bytes().replace(weights, bytes(96)))
    assert "is damaged" in complaint()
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
