"""What the network is to do: its outputs, its loss and its metrics."""

from fl_lightning.data import DataSplits
from fl_lightning.tasks.base import Task
from fl_lightning.tasks.classification import Classification
from fl_lightning.tasks.regression import Regression

__all__ = ["Classification", "Regression", "Task", "task_of"]


def task_of(splits: DataSplits) -> Task:
    if splits.classes:
        return Classification(splits.classes)
    return Regression(splits.preprocessing.get("target_std", 1.0))
