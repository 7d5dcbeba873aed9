"""Recordings as padded tensors."""

from typing import Any

import torch
from tensordict import TensorDict
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from fl_lightning.defenses.adaaggrl.records import Records
from fl_lightning.defenses.adaaggrl.scorer import scorer_inputs
from fl_lightning.defenses.adaaggrl.settings import Settings


def rounds_of(recording: dict[str, Any]) -> list[TensorDict]:
    """Each round's cohort, with the scorer's `inputs`."""
    if not recording["visits"]:
        return []
    visits = TensorDict(recording["visits"], len(recording["visits"]["round"]))
    rounds = list(visits.split(visits["round"].unique(return_counts=True)[1].tolist()))
    records = Records(Settings().memory)
    for cohort in rounds:
        cohort["inputs"] = scorer_inputs(cohort, cohort["client"].tolist(), records)
    return rounds


def padded(rounds: list[TensorDict]) -> tuple[Tensor, Tensor, Tensor]:
    """The inputs `[rounds, n, inputs]`, who is malicious, and who is present."""
    inputs = pad_sequence([cohort["inputs"] for cohort in rounds], True, torch.nan)
    malicious = pad_sequence([cohort["malicious"].float() for cohort in rounds], True)
    return inputs, malicious, pad_sequence([torch.ones(len(cohort)) for cohort in rounds], True)
