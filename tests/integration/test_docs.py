"""The manual's examples run, and its list of methods is whole."""

import json
import re
import shlex
import sys
from pathlib import Path

import pytest
import torch
from helpers import ATTACKS, DOCS, RULES, blocks, command, fit, last, refusal, summary

import fl_lightning
from fl_lightning import cli
from fl_lightning.data import FashionSample
from fl_lightning.networks import CNN


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


def follow(page, run=cli.main, **more):
    """Do what a page says, with more options for some commands. Returns its scripts' names."""
    names = {}
    for language, file, code in blocks(page):
        if file:
            Path(file).write_text(code)
        elif language == "python":
            exec(code, names)
        elif language == "sh":
            words = shlex.split(code.replace("\\\n", "").removeprefix("python -m fl_lightning"))
            run([*words, *more.get(words[0], [])])
    return names


def test_a_rule_on_its_own():
    assert follow("defences-and-attacks.md")["result"].update.item() == 7


def test_own_data():
    follow("own-data.md", fit=["--trainer.max_epochs=8", "--client.batch_size=16"])
    results = [summary(run) for run in Path("runs").iterdir()]
    assert [(r["data"]["clients"], r["data"]["classes"]) for r in results] == [(12, 10)] * 3
    assert min(result["test_accuracy"] for result in results) > 0.6


def test_own_code():
    names = follow("own-code.md", fit=["--trainer.max_epochs=2"])
    assert len({summary(run)["model_sha256"] for run in Path("runs").iterdir()}) == 4
    assert names["run"].summary["rounds"] == 4
    test = FashionSample().read(Path()).test
    logits = names["network"]((test.inputs / 255 - names["mean"]) / names["std"])
    loss = torch.nn.functional.cross_entropy(logits, test.labels).item()
    assert loss == pytest.approx(summary("runs/net")["test_loss"], abs=1e-5)
    assert names["notes"]["classes"][1] == "Trouser"


def test_scenarios():
    follow("scenarios.md", fit=["--trainer.max_epochs=2", "--network.width=2"])
    assert sorted("val_loss" in summary(run) for run in Path("runs").iterdir()) == [False, True]


def test_links_lead_somewhere():
    for page in (*DOCS.glob("*.md"), *DOCS.parent.glob("*.md")):
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), (page, file)
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else []
            slugs = [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
            assert not anchor or anchor in slugs, (page, anchor)


def test_several_devices():
    def run(words):
        if "--ckpt_path" in words:
            return cli.main([*words, "--trainer.max_epochs=2"])
        with command(*words, "--trainer.max_epochs=1") as process:  # the ranks repeat the command
            assert process.wait(200) == 0, process.stdout.read()

    follow("devices.md", run, fit=["--trainer.accelerator=cpu"])
    assert summary("runs/two")["rounds"] == 2


def test_studies(capsys):
    small = ["--trainer.max_epochs=1", "--seeds", "0", "--only=attack=LMP", "--workers=1"]
    follow("studies.md", sweep=small)
    assert "new      0.9_Krum-3_LMP" in capsys.readouterr().out
    assert "5 of 15 runs finished" in Path("runs/quick/report.html").read_text()


def test_every_method_is_listed():
    page = (DOCS / "defences-and-attacks.md").read_text()
    assert [name for name in RULES | ATTACKS if f"`{name}`" not in page] == []


def test_python_does_what_the_command_does():
    expected = fit("command", 2, "--defense=Median")
    run = fl_lightning.fit("command/config.yaml", {"network": CNN, "network.width": 2})
    assert run.summary["model_sha256"] == expected["model_sha256"]
    with pytest.raises(fl_lightning.UserError, match=r"^client\.lr is -1"):
        fl_lightning.fit("quickstart", {"client.lr": -1})


def test_export_leaves_out_a_clients_own_parts_and_overwrites_nothing(capsys):
    fit("run", 1, "--config=feddefender")
    cli.main(["export", f"--ckpt_path={last('run')}"])
    network = CNN(**json.loads(Path("model.json").read_text())["arguments"])
    assert torch.load("model.pt").keys() == network.state_dict().keys()
    assert "model.pt exists" in refusal(capsys, "export", f"--ckpt_path={last('run')}")
