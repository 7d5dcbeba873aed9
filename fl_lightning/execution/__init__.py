"""Runs a cohort of clients: one by one, as a batch, and across ranks."""

from fl_lightning.execution.executor import Executor
from fl_lightning.execution.ranks import Ranks
from fl_lightning.execution.serial import Job

__all__ = ["Executor", "Job", "Ranks"]
