"""A real SuperLink and three SuperNodes on loopback, one of them malicious."""

import json
import shutil
import socket
import time
from contextlib import ExitStack
from subprocess import DEVNULL

import pytest
from helpers import HERE, blocks, free_port, program

pytest.importorskip("flwr")


def test_the_default_learns_where_flowers_fedavg_does_not(tmp_path, monkeypatch):
    port, app, out = free_port(), tmp_path / "app", tmp_path / "results.json"
    project, connection = (code for language, _, code in blocks("flower.md") if language == "toml")
    project = project.replace("app:server", "server:app").replace("app:client", "clients:app")
    shutil.copytree(HERE / "flower_app", app)
    (app / "pyproject.toml").write_text(f"{project}out = '{out}'\n")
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
        with program("flwr", "run", str(app), "here", "--stream") as run:
            output, _ = run.communicate(timeout=400)
    assert out.exists(), output
    results = json.loads(out.read_text())
    assert results["FedAvg"] < 0.4 < 0.7 < results["AdaAggRL"]
    assert results["weights"] == pytest.approx([0, 0.5, 0.5], abs=0.1)
