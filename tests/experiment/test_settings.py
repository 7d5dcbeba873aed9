"""Configs and options, and how they lie over each other."""

import re
from pathlib import Path

import pytest
import yaml
from torch import nn

from fl_lightning import UserError, cli, fit
from fl_lightning.defenses import Chain, Defense, Median
from fl_lightning.experiment.process import running
from fl_lightning.experiment.settings import Settings, options_from_argv


class Wordy(Median):
    def __init__(self, rule: str = "", Steps: str = "", table: dict[str, str] | None = None):
        pass


class Wrapping(Chain):
    def __init__(self, inner: Defense | None = None, **more):
        super().__init__(**more)


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def settings(*argv, config=None):
    if config is not None:
        Path("c.yaml").write_bytes(config if isinstance(config, bytes) else config.encode())
    with running():
        return Settings.resolve(options_from_argv([*["-c", "c.yaml"] * bool(config), *argv])).tree


@pytest.mark.parametrize(
    "name", ["configs/quickstart.yaml", "mnist", "fmnist", "emnist", "cifar10", "imdb"]
)
def test_shipped_configs_are_found_from_any_folder(name, capsys):
    with pytest.raises(SystemExit, match="0"):
        cli.main(["fit", "--config", name, "--print_config"])
    printed = yaml.safe_load(capsys.readouterr().out)
    assert printed["defense"]["class_path"] == "fl_lightning.defenses.AdaAggRL"


@pytest.mark.parametrize("config", [[], ["--config=fmnist"]])
def test_a_chosen_class_has_its_own_defaults(config):
    tree = settings(*config, "--defense=AdaAggRLPaper", "--client=FedDefender")
    assert tree["defense"]["init_args"]["steps"] == 30
    assert tree["client"]["init_args"]["lr"] == 0.01


def test_a_replaced_class_hands_on_the_arguments_that_fit():
    given = "--defense.steps=7", "--defense.vet=false"
    assert settings(*given, "--defense=GeometricMedian")["defense"]["init_args"]["steps"] == 7
    assert settings(*given, "--defense=Chain")["defense"]["init_args"]["steps"] is None


CLEAN = "defense: Krum\nclient:\n  lr: 0.001\nmodel:\n  batched: false\n"


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeffDefense: KRUM \r\n\r\nclient:\r\n  LR: 1e-3\r\nmodel.batched: FALSE",
        CLEAN.encode("utf-16"),
        CLEAN + "data:\n#  clients: 3\n",
    ],
)
def test_a_config_reads_the_same_however_it_was_saved(saved):
    clean = settings(config=CLEAN)
    assert clean["client"]["init_args"]["lr"] == 0.001
    assert settings(config=saved) == clean


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (
            "data:\n  clients: 3\nattack: EB\ndata:\n  holdout: 9\n",
            "data stands in line 1 and again in 4",
        ),
        ("data:\n  root:\n", "data.root is blank"),
        ("defense:\nattack: EB\n", "defense is blank"),
        ("network:\n  class_path: MLP\n  init_args:\n    width:\n", "network.width is blank"),
        ("data: [1]\n", "must map names to values"),
        ("- defense\n", "does not map names to values"),
        ("# Zürich\n".encode("cp1252"), "not valid YAML"),
    ],
)
def test_a_bad_config(config, message):
    with pytest.raises(UserError, match=message):
        settings(config=config)


def test_a_users_text_stays_as_it_is_written():
    given = {"rule": "median", "Steps": "krum", "table": {"LR": "clip", "class": "nnm"}}
    argv = [f"--defense.{name}={value}" for name, value in given.items()]
    assert settings("--defense=test_settings.Wordy", *argv)["defense"]["init_args"] == given
    config = yaml.safe_dump({"defense": {"class_path": "test_settings.Wordy", "init_args": given}})
    assert settings(config=config)["defense"]["init_args"] == given


def test_our_classes_are_found_in_any_case_where_a_users_class_takes_one():
    argv = "--defense=test_settings.Wrapping", "--defense.inner=krum", "--defense.inner.f=1"
    found = settings(*argv, "--defense.steps=[nnm]")["defense"]["init_args"]
    assert found["inner"] == {"class_path": "fl_lightning.defenses.Krum", "init_args": {"f": 1}}
    assert found["steps"][0]["class_path"] == "fl_lightning.defenses.NNM"


def test_lightnings_own_classes_are_added_and_set_up():
    trainer = settings(
        "--trainer.callbacks+=ModelSummary",
        "--trainer.callbacks+=EarlyStopping",
        "--trainer.callbacks.monitor=test_loss",
        "--trainer.logger=CSVLogger",
        "--trainer.logger.save_dir=logs",
        "--trainer.strategy=ddp",
    )["trainer"]
    assert [c["class_path"].rpartition(".")[2] for c in trainer["callbacks"]] == [
        "ModelSummary",
        "EarlyStopping",
    ]
    assert trainer["callbacks"][1]["init_args"]["monitor"] == "test_loss"
    assert (trainer["logger"]["init_args"]["save_dir"], trainer["strategy"]) == ("logs", "ddp")


class Layered(nn.Sequential):
    def __init__(
        self, num_classes: int, last: nn.Module | None = None, sizes: tuple[int, ...] = (3,)
    ):
        super().__init__(nn.Flatten(), nn.Linear(784, num_classes), last)


def test_a_network_takes_classes_as_arguments():
    given = {"network": Layered, "network.last": nn.LeakyReLU, "network.last.negative_slope": 0.3}
    run = fit(
        None, given | {"data.dataset": "helpers.Small", "trainer.max_epochs": 0}, defense="FedAvg"
    )
    assert run.network[2].negative_slope == 0.3


def test_choices_match_in_any_case_and_attackers_need_no_list():
    tree = settings("--client.optimizer=adamw", "--model.attackers=va", "--format=9")
    assert tree["client"]["init_args"]["optimizer"] == "AdamW"
    assert (tree["model"]["attackers"], tree["format"]) == ("va", 2)
    assert settings("--model.attackers=[va, 3]")["model"]["attackers"] == ["va", 3]


def test_the_defaults_of_format_1():
    tree = settings("--defaults=1", "--defense=Clipping", "--data.holdout=7")
    assert tree["defense"]["init_args"]["limit"] == 2
    assert (tree["data"]["holdout_split"], tree["data"]["holdout"]) == ("balanced", 7)


def help_on(capsys, *argv):
    with pytest.raises(SystemExit, match="0"):
        cli.main(["fit", *argv])
    return capsys.readouterr().out


def test_the_help_fits_two_screens_and_has_more_on_request(capsys):
    short, full = help_on(capsys, "--help"), help_on(capsys, "--help", "all")
    assert len(short.splitlines()) <= 48
    known = (
        full
        + help_on(capsys, "--client.help", "Client")
        + help_on(capsys, "--defense.help", "Krum")
    )
    unknown = {option for option in re.findall(r"--[\w.]+\w", short) if option not in known}
    assert unknown == {"--OPTION", "--config", "--print_config"}
