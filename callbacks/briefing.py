"""The lines that begin a run."""

from typing import Any

import torch
from lightning.pytorch import Callback, Trainer

from fl_lightning.execution import Executor


def device_of(executor: Executor) -> str:
    device = executor.device
    threads = torch.get_num_threads()
    detail = f"{threads} thread{'s' * (threads > 1)}"
    if device.type == "cuda":
        detail = torch.cuda.get_device_name(device)
    ranks = f", {executor.ranks.count} ranks" * (executor.ranks.count > 1)
    return f"{device} ({detail}{ranks})"


class Briefing(Callback):
    """Says where and how the run computes, and what was read and left out of the data."""

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        if trainer.is_global_zero:
            executor = pl_module.federation.executor
            print(f"On {device_of(executor)}: {executor.describe()}.")
            for note in pl_module.data.splits.notes:
                print(note)
