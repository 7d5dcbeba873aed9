"""Classification."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, pad
from torchmetrics.functional.classification import binary_auroc, multiclass_confusion_matrix

from fl_lightning.core.errors import UserError
from fl_lightning.core.geometry import ratio
from fl_lightning.tasks.base import Task

_DIGITS = 6


class Classification(Task):
    """Cross-entropy on logits. A single logit is that of the second of two classes.

    Balanced accuracy, AUC and F1 are means over the classes that the labels hold, each against the
    rest. With two classes, AUC and F1 are the second class's.
    """

    has_classes = True

    def __init__(self, classes: Sequence[str] = ()) -> None:
        self.classes = classes

    def outputs(self, returned: Any, samples: int) -> Tensor:
        logits = super().outputs(returned, samples)
        return pad(logits, (1, 0)) if logits.shape[1] == 1 and len(self.classes) <= 2 else logits

    def check_outputs(self, count: int) -> None:
        if count < len(self.classes):
            raise UserError(f"the network has {count} outputs for {len(self.classes)} classes")

    def loss(self, outputs: Tensor, labels: Tensor) -> Tensor:
        return cross_entropy(outputs, labels)

    def soft_loss(self, outputs: Tensor, free_labels: Tensor) -> Tensor:
        return cross_entropy(outputs, free_labels.softmax(-1))

    def metrics(self, outputs: Tensor, labels: Tensor) -> dict[str, float]:
        by_class = _by_class(outputs, labels)
        present = labels.unique()
        scored = [1] if len(self.classes) == 2 else present.tolist()
        shares = {
            "accuracy": (outputs.argmax(1) == labels).double().mean().item(),
            "balanced_accuracy": by_class["recall"][present].mean().item(),
            "auc": _auc(outputs, labels, scored) if len(present) > 1 else math.nan,
            "f1": by_class["f1"][scored].mean().item(),
        }
        rounded = {name: round(share, _DIGITS) for name, share in shares.items()}
        return rounded | {"loss": self.loss(outputs, labels).item()}

    def metrics_by_class(self, outputs: Tensor, labels: Tensor) -> dict[str, dict[str, float]]:
        by_class = _by_class(outputs, labels)
        return {
            self.classes[label]: {k: round(v[label].item(), _DIGITS) for k, v in by_class.items()}
            for label in labels.unique().tolist()
        }


def _by_class(outputs: Tensor, labels: Tensor) -> dict[str, Tensor]:
    counts = multiclass_confusion_matrix(
        outputs.argmax(1), labels, outputs.shape[1], validate_args=False
    )
    hits = counts.diagonal().double()
    true = counts.sum(1)
    predicted = counts.sum(0)
    return {
        "samples": true,
        "recall": ratio(hits, true),
        "precision": ratio(hits, predicted),
        "f1": ratio(2 * hits, true + predicted),
    }


def _auc(outputs: Tensor, labels: Tensor, classes: list[int]) -> float:
    chances = outputs.double().nan_to_num(0).softmax(1)
    areas = [binary_auroc(chances[:, c], labels == c, validate_args=False) for c in classes]
    return torch.stack(areas).mean().item()
