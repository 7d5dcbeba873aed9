"""What changes inside a SLURM job."""

import hashlib
import os
from pathlib import Path

from lightning.pytorch.plugins.environments import LightningEnvironment, SLURMEnvironment

from fl_lightning.core import storage


def requeued() -> bool:
    return int(os.environ.get("SLURM_RESTART_COUNT", 0)) > 0


def folder_of_job(runs: Path, config: str) -> Path | None:
    """A new run's folder, under a name that the job finds again if it is requeued."""
    if job := os.environ.get("SLURM_JOB_ID"):
        folder = runs / f"slurm-{job}_{hashlib.sha256(config.encode()).hexdigest()[:4]}"
        return folder if requeued() or not folder.exists() else None
    return None


def checkpoint_of_earlier_try(folder: Path) -> Path | None:
    checkpoint = storage.last_checkpoint(folder)
    return checkpoint if requeued() and checkpoint.exists() else None


def plugins_for_one_device() -> list[LightningEnvironment] | None:
    """Lightning would take the job's tasks for the run's ranks."""
    return [LightningEnvironment()] if SLURMEnvironment.detect() else None
