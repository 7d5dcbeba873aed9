"""Metrics against scikit-learn's, and regression from a file to a report."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import fit, rows
from lightning.pytorch import Callback
from pytest import approx
from sklearn import metrics

import fl_lightning
from fl_lightning import UserError, cli
from fl_lightning.core.seeding import generator
from fl_lightning.tasks import Classification


@pytest.mark.parametrize("classes", [2, 5])
def test_classification_metrics(classes):
    labels = torch.randint(classes**2, (300,), generator=generator(0)).sqrt().long()
    logits = torch.randn(300, classes, generator=generator(1)) + torch.eye(classes)[labels]
    task, predicted, chances = (
        Classification("abcde"[:classes]),
        logits.argmax(1),
        logits.double().softmax(1),
    )
    assert task.metrics(logits, labels) == approx(
        {
            "accuracy": metrics.accuracy_score(labels, predicted),
            "balanced_accuracy": metrics.balanced_accuracy_score(labels, predicted),
            "auc": metrics.roc_auc_score(
                labels, chances[:, 1] if classes == 2 else chances, multi_class="ovr"
            ),
            "f1": metrics.f1_score(
                labels, predicted, average="binary" if classes == 2 else "macro"
            ),
            "loss": metrics.log_loss(labels, chances),
        },
        abs=1e-5,
    )
    report = metrics.classification_report(labels, predicted, output_dict=True)["1"]
    assert task.metrics_by_class(logits, labels)["b"] == approx(
        {"samples": report["support"], "f1": report["f1-score"]}
        | {k: report[k] for k in ("recall", "precision")},
        abs=1e-5,
    )


def test_a_model_that_always_says_negative_is_seen():
    found = Classification("ny").metrics(
        torch.tensor([[1.0, 0]] * 10), (torch.arange(10) == 0).long()
    )
    assert [found[k] for k in ("accuracy", "balanced_accuracy", "auc", "f1")] == [0.9, 0.5, 0.5, 0]


@pytest.fixture
def prices(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(2400, 3)), columns=[*"abc"])
    table["label"] = 5000 + 300 * table["a"] - 200 * table["b"] + rng.normal(0, 30, 2400)
    table["site"] = ["=north", "south", "east", "west", "hill", "dale"] * 400
    table[:1800].to_csv(tmp_path / "train.csv", index=False)
    table[1800:].to_csv(tmp_path / "test.csv", index=False)
    settings = {"data.dataset": "CSV", "data.root": tmp_path, "data.dataset.task": "regression"}
    return table[1800:], settings | {
        "data.dataset.client": "site",
        "network": "MLP",
        "out": tmp_path / "run",
    }


def test_regression_under_attack_by_site_and_in_the_targets_unit(prices, tmp_path):
    test, settings = prices
    settings |= {"attack": "IPM", "model.attackers": ["=north"], "trainer.max_epochs": 15}
    run = fl_lightning.fit(None, settings)
    fl_lightning.export(str(run.folder), str(tmp_path / "model.pt"))
    steps = json.loads((tmp_path / "model.json").read_text())["preprocessing"]
    inputs = torch.tensor((test[[*"abc"]].to_numpy() - steps["mean"]) / steps["std"]).float()
    predicted = (
        run.network(inputs).detach()[:, 0].numpy() * steps["target_std"] + steps["target_mean"]
    )
    squares = (predicted - test["label"]) ** 2
    assert run.summary["test_rmse"] == approx(squares.mean() ** 0.5, rel=1e-3)
    assert run.summary["test_rmse"] < 50
    by_site = {site: own["rmse"] for site, own in run.summary["test_by_site"].items()}
    assert by_site == approx((squares.groupby(test["site"]).mean() ** 0.5).to_dict(), rel=1e-3)
    attackers = {row["name"] for row in rows(run.folder, "clients.csv") if row["malicious"] == "1"}
    assert attackers == {"'=north"}
    cli.main(["report", str(run.folder)])
    assert f"{run.summary['test_rmse']:.2f}" in (run.folder / "report" / "rmse.md").read_text()


@pytest.mark.parametrize(
    "method", [{"attack": "LabelFlip"}, {"defense": "FedVal"}, {"client": "FedDefender"}]
)
def test_a_method_that_needs_classes_says_so(prices, method):
    with pytest.raises(UserError, match=f"{next(iter(method.values()))} needs classes"):
        fl_lightning.fit(None, prices[1] | method)


class Logging(Callback):
    def on_train_epoch_end(self, trainer, pl_module):
        if pl_module.rounds != 2:
            pl_module.log("mine", 10.0 * pl_module.rounds)


def test_validation_metrics_and_a_callbacks_log_reach_the_table(tmp_path):
    result = fit(tmp_path, 3, "--data.validation=50", "--trainer.callbacks+=test_tasks.Logging")
    assert [row["mine"] for row in rows(tmp_path)] == ["10", "", "30"]
    assert result["val_loss"] == approx(float(rows(tmp_path)[-1]["val_loss"]))
    assert result["val_loss"] != result["test_loss"]
    assert result["data"]["train"] == 340 - 40 - 50
