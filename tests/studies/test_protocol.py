"""Tuning, shared starts, attack windows and lifespans."""

import json
import shutil

import pandas as pd
import pytest
import yaml
from helpers import SMALL, refusal, rows, summary

from fl_lightning import cli


def report(out, cells, **model):
    """Each cell is its labels and its metrics by round."""
    entries = []
    for place, (labels, metrics) in enumerate(cells):
        (home := out / "cells" / str(place)).mkdir(parents=True)
        config = {"model": {"evaluate_last": 1} | model, "seed_everything": 0, "attack": None}
        (home / "config.yaml").write_text(yaml.safe_dump(config))
        table = pd.DataFrame(metrics)
        table.assign(round=table.index + 1).to_csv(home / "metrics.csv", index=False)
        (home / "clients.csv").write_text("round,client,malicious,weight\n1,4,0,1\n")
        unknown = ("attacker_weight_share", "false_positive_rate", "precision", "recall")
        known = {"seconds_per_round": 1, "rounds": len(table), "skipped_rounds": 0}
        whole = dict.fromkeys(unknown) | known | {"warnings": [], "interrupted": False}
        (home / "summary.json").write_text(json.dumps(whole))
        entries.append({"name": str(place), "labels": labels, "seed": 0})
    (out / "study.json").write_text(json.dumps({"title": "", "cells": entries, "published": {}}))
    cli.main(["report", str(out)])
    return lambda name: pd.read_csv(out / "report" / f"{name}.csv").to_numpy().tolist()


def test_tuning_goes_by_the_worst_attack_on_validation_data(tmp_path):
    # f 2 has the better mean on validation data, and is better on the test set.
    accuracies = {"f 2": [(0.9, 0.9), (0.6, 0.9)], "f 4": [(0.7, 0.5), (0.7, 0.4)]}
    cells = [
        (
            {"defense": "Krum", "attack": attack, "tuning": candidate},
            {"val_accuracy": [validation], "test_accuracy": [test]},
        )
        for candidate, pairs in accuracies.items()
        for attack, (validation, test) in zip(("EB", "IPM"), pairs, strict=True)
    ]
    median = {"defense": "Median", "attack": "EB"}, {"test_accuracy": [0.6]}
    table = report(tmp_path, [*cells, median])
    assert table("tuning") == [["Krum", "f 2", 40, 0], ["Krum", "f 4", 30, 1]]
    assert table("accuracy")[0] == ["Krum", 50, 40]
    latex = (tmp_path / "report" / "accuracy.tex").read_text()
    assert r"Krum & 50.00 & \textbf{40.00}" in latex
    assert r"Median & \textbf{60.00}" in latex


def test_success_is_judged_at_the_windows_end_and_its_lifespan_after(tmp_path):
    successes = {
        "Oracle": [0.1, 0.1, 0.1, 0.1, 0.1],
        "FedAvg": [0.1, 0.9, 0.8, 0.6, 0.7],
        "Median": [0.1, 0.8, 0.6, 0.2, 0.6],
        "Krum": [0.1, 0.3, 0.1, 0.1, 0.1],
    }
    cells = [
        ({"defense": name, "attack": "Patch"}, {"attack_success_rate": s, "test_accuracy": 0.9})
        for name, s in successes.items()
    ]
    table = report(tmp_path, cells, attack_start=1, attack_stop=2)
    assert table("success") == [["FedAvg", 90, 10], ["Median", 80, 10], ["Krum", 30, 10]]
    assert [row[2:] for row in table("lifespan")] == [
        [90, 70, 3, 1],
        [80, 60, 2, 0],
        [30, 10, 0, 0],
    ]
    assert [row[0] for row in table("worst-case")] == ["Krum", "Median", "FedAvg"]
    assert (tmp_path / "report" / "success-curves.png").exists()


STUDY = {
    "settings": {"trainer.max_epochs": 1, "data.validation": 20, "client.lr": 1e-9},
    "start": {"trainer.max_epochs": 3, "client.lr": 0.1},
    "axes": {"defense": {"Krum": {"defense": "Krum", "tune": {"defense.f": [1, 2]}}}},
}


def sweep(out, **changes):
    file = out.with_suffix(".yaml")
    file.write_text(yaml.safe_dump(STUDY | changes))
    return ["sweep", f"--config={file}", f"--out={out}", "--workers=1", *SMALL]


def test_cells_share_a_start_which_cannot_change_under_them(tmp_path, capsys):
    cli.main(sweep(out := tmp_path / "study"))
    (start,) = (out / "starts").iterdir()
    cells = sorted((out / "cells").iterdir())
    assert len(rows(start)) == 3
    assert [summary(c)["test_loss"] for c in cells] == pytest.approx(
        [summary(start)["test_loss"]] * 2
    )
    configs = [yaml.safe_load((cell / "config.yaml").read_text()) for cell in cells]
    assert [config["defense"]["init_args"]["f"] for config in configs] == [1, 2]
    shutil.move(out, moved := tmp_path / "moved")
    cli.main(sweep(moved))
    assert "2 finished" in capsys.readouterr().out
    longer = STUDY["start"] | {"trainer.max_epochs": 4}
    assert "cells have started from it" in refusal(capsys, *sweep(moved, start=longer))


def test_tuning_without_validation_data_is_refused(tmp_path, capsys):
    assert "data.validation" in refusal(capsys, *sweep(tmp_path / "study", settings={}))
