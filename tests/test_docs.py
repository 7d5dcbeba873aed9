"""The manual's examples run, and its list of methods is whole."""

import re
import sys

from helpers import HERE, fit
from test_federation import ATTACKS, RULES

DOCS = HERE.parent / "docs"


def example(page):
    return re.search(r"```python\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)[1]


def test_a_rule_on_its_own():
    exec(example("methods.md"), names := {})
    assert names["result"].update.item() == 7


def test_a_client_from_the_current_folder(tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(example("configuration.md"))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    options = "--defense=FedAvg", "--client.batch_size=5", "--model.batched=false"
    proximal = fit("proximal", 1, "--client=mine.FedProx", *options)
    assert proximal["model_sha256"] != fit("plain", 1, *options)["model_sha256"]


def test_every_method_is_listed():
    page = (DOCS / "methods.md").read_text()
    assert [name for name in RULES | ATTACKS if f"`{name}`" not in page] == []
