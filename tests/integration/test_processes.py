"""Signals and several ranks, in real processes."""

import os
import signal
import sys

import pytest
import torch
from helpers import assert_same, fit, last, program, resume, rows, start, summary, wait_for_round

ROUNDS = 24
OPTIONS = "--attack=EB", "--checkpoint.every=3", "--data.partition=Skew", "--client.batch_size=8"


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    out = tmp_path_factory.mktemp("unbroken")
    fit(out, ROUNDS, *OPTIONS)
    return out


def assert_unbroken(out, unbroken):
    assert summary(out)["model_sha256"] == summary(unbroken)["model_sha256"]
    for name in ("metrics.csv", "clients.csv"):
        assert rows(out, name) == rows(unbroken, name)


@pytest.mark.parametrize(
    ("number", "devices"), [(signal.SIGKILL, 1), (signal.SIGINT, 1), (signal.SIGTERM, 2)]
)
def test_a_signalled_run_resumes_to_the_unbroken_one(tmp_path, unbroken, number, devices):
    with start(tmp_path, 10_000, *OPTIONS, f"--trainer.devices={devices}") as process:
        wait_for_round(process, tmp_path, 4)
        os.killpg(process.pid, number)
        output, _ = process.communicate(timeout=60)
    if number != signal.SIGKILL:
        assert process.returncode == 0, output
        assert output.count(f"python -m fl_lightning fit --ckpt_path {last(tmp_path)}") == 1
        assert summary(tmp_path)["rounds"] == len(rows(tmp_path))
        assert len(list(tmp_path.glob("events*"))) == 1
    resume(tmp_path, f"--trainer.max_epochs={ROUNDS}", "--trainer.devices=1")
    assert_unbroken(tmp_path, unbroken)


def test_a_run_begun_on_one_rank_ends_the_same_on_two(tmp_path, unbroken):
    fit(tmp_path, 2, *OPTIONS)
    with start(tmp_path, ROUNDS, f"--ckpt_path={last(tmp_path)}", "--trainer.devices=2") as process:
        output, _ = process.communicate(timeout=200)
    assert process.returncode == 0, output
    assert_unbroken(tmp_path, unbroken)


def test_ctrl_c_during_the_imports_leaves_no_traceback(tmp_path):
    words = sys.executable, "-X", "importtime", "-m", "fl_lightning", "fit", f"--out={tmp_path}"
    with program(*words) as process:
        while "torch" not in process.stdout.readline():
            assert process.poll() is None
        process.send_signal(signal.SIGINT)
        output, _ = process.communicate(timeout=60)
    assert (process.returncode, "Traceback" in output) == (-signal.SIGINT, False)


@pytest.mark.parametrize("client", ["SCAFFOLD", "WorkerMomentum"])
def test_client_and_server_state_survive_a_resume_and_two_ranks(tmp_path, client):
    options = [*OPTIONS, f"--client={client}", "--server_optimizer=FedYogi", "--data.augment=true"]
    options += ["--model.client_dropout=0.2", "--model.new_identities=true"]
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    fit(whole, 7, *options)
    fit(broken, 2, *options)
    with start(broken, 5, f"--ckpt_path={broken}", "--trainer.devices=2") as process:
        output, _ = process.communicate(timeout=200)
    assert process.returncode == 0, output
    resume(broken, "--trainer.max_epochs=7", "--trainer.devices=1")
    assert_unbroken(broken, whole)
    ours, theirs = (torch.load(last(out))["federation"] for out in (broken, whole))
    assert ours["clients"]
    assert_same(ours, theirs)
