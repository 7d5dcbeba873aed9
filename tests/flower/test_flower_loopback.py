"""A real SuperLink and three SuperNodes on loopback, one of them malicious."""

import shutil
import socket
import time
from contextlib import ExitStack
from subprocess import DEVNULL

import pytest
from helpers import HERE, blocks, free_port, program, rows

pytest.importorskip("flwr")


def test_the_default_excludes_the_attacker_and_goes_on_after_a_restart(tmp_path, monkeypatch):
    port, app, out = free_port(), tmp_path / "app", tmp_path / "run"
    project, connection = (code for language, _, code in blocks("flower.md") if language == "toml")
    project = project.replace("app:server", "server:app").replace("app:client", "clients:app")
    shutil.copytree(HERE / "flower_app", app)
    (app / "pyproject.toml").write_text(project.replace("~/defended", str(out)))
    (tmp_path / "config.toml").write_text(connection.replace("8000", str(port)))
    monkeypatch.setenv("FLWR_HOME", str(tmp_path))
    with ExitStack() as running:

        def serve(words):
            return running.enter_context(program(*words.split(), "--insecure", stdout=DEVNULL))

        link = serve(f"flower-superlink --port {port} --disable-runtime-dependency-installation")
        while link.poll() is None:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    break
            time.sleep(0.1)
        for part in range(3):
            node = f"--port {free_port()} --node-config partition-id={part}"
            serve(f"flower-supernode --superlink 127.0.0.1:{port} {node}")
        for _ in range(2):  # each starts the server's process anew
            with program("flwr", "run", str(app), "here", "--stream") as run:
                output, _ = run.communicate(timeout=400)
            assert (out / "summary.json").exists(), output
    assert [row["round"] for row in rows(out)] == ["1", "2"]
    assert float(rows(out)[-1]["test_accuracy"]) > 0.7
    last_round = rows(out, "clients.csv")[3:]
    weights = {row["samples"]: float(row["weight"]) for row in last_round}
    # At its second visit the large node counts as 1.5 times the median one.
    assert weights == pytest.approx({"320": 0, "1280": 3 / 4, "160": 1 / 4}, abs=0.05)
    assert all(row["S_cl"] for row in last_round), "the nodes' histories were lost"
