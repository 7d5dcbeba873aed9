"""bfloat16 where it is asked for, and full precision everywhere else."""

from copy import deepcopy

import pytest
import torch
from helpers import SMALL, fit, refusal, rows
from torch import nn

from fl_lightning.defenses import FedAvg
from fl_lightning.execution import executor
from fl_lightning.execution.lowering import lower, tiles
from fl_lightning.execution.precision import computing

CPU = torch.device("cpu")


def error(found, exact):
    return ((found - exact).norm() / exact.norm()).item()


@pytest.mark.parametrize(("bfloat16", "tolerance"), [(False, 2e-5), (True, 0.015)])
def test_a_tile_is_about_as_exact_as_its_type(bfloat16, tolerance):
    torch.manual_seed(0)
    conv = nn.Conv2d(16, 32, 6, 2)
    inputs = torch.randn(8, 16, 14, 14).relu()
    exact = deepcopy(conv).double()(inputs.double())
    with computing(CPU, large_products=True, bfloat16=bfloat16):
        assert error(lower(conv)(inputs), exact) < tolerance


def test_tiles_that_are_made_once_give_the_same_outputs():
    network = lower(nn.Sequential(nn.Conv2d(4, 5, 6, 2)))
    inputs = torch.randn(3, 4, 14, 14)
    expected = network(inputs)
    made = tiles(network, dict(network.named_parameters()))
    assert list(made) == ["0.tile"]
    assert torch.equal(torch.func.functional_call(network, made, inputs), expected)


def test_float32_products_keep_every_bit_whichever_library_computes_them():
    torch.manual_seed(0)
    first, second = torch.randn(2, 300, 300)
    with computing(CPU, large_products=True, bfloat16=False):
        product = first @ second
    assert error(product, first.double() @ second.double()) < 1e-6


class Exact(FedAvg):
    def aggregate(self, updates, round):
        assert (updates @ updates.T).dtype == torch.float32
        return super().aggregate(updates, round)


def test_bfloat16_rounds_training_but_not_the_rule(tmp_path, monkeypatch):
    monkeypatch.setattr(executor, "has_bfloat16", lambda device: True)
    rule = f"--defense={__name__}.Exact"
    full = fit(tmp_path / "full", 2, rule, "--attack=null")
    mixed = fit(tmp_path / "mixed", 2, rule, "--attack=null", "--trainer.precision=bf16-mixed")
    assert "bfloat16" in mixed["execution"]
    assert 0 < abs(mixed["test_loss"] - full["test_loss"]) < 0.01


def test_a_device_without_bfloat16_says_that_it_keeps_float32(tmp_path, monkeypatch):
    monkeypatch.setattr(executor, "has_bfloat16", lambda device: False)
    fit(tmp_path / "full", 1)
    mixed = fit(tmp_path / "mixed", 1, "--trainer.precision=bf16-mixed")
    assert "only emulate bfloat16" in mixed["execution"]
    assert rows(tmp_path / "mixed", "clients.csv") == rows(tmp_path / "full", "clients.csv")


def test_other_precisions_are_refused(tmp_path, capsys):
    words = "fit", *SMALL, f"--out={tmp_path}", "--trainer.precision=64-true"
    assert "32-true or bf16-mixed" in refusal(capsys, *words)
