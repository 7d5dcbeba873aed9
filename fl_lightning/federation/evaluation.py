"""The global model's metrics."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from torch import Tensor

from fl_lightning.data import Samples
from fl_lightning.federation.rounds import Federation


@dataclass(frozen=True)
class Evaluator:
    """It alone holds the test set, so nothing in a round can learn from that."""

    federation: Federation
    test: Samples
    sites: dict[str, Tensor]

    def metrics(self, theta: Tensor) -> dict[str, float]:
        task = self.federation.executor.task
        predict = partial(self.federation.executor.predict, theta, exact=False)
        metrics: dict[str, float] = {}
        attack = self.federation.attack
        for prefix, samples in (("test", self.test), ("val", self.federation.shards.validation)):
            if not samples:
                continue
            found = task.metrics(predict(samples), samples.labels)
            metrics |= {f"{prefix}_{name}": value for name, value in found.items()}
            if attack and (success := attack.success(predict, samples)) is not None:
                metrics[f"{prefix}_attack_success_rate".removeprefix("test_")] = success
        return metrics

    def breakdown(self, theta: Tensor) -> dict[str, Any]:
        """The test metrics of each class, and of each site that the test data names."""
        task = self.federation.executor.task
        outputs = self.federation.executor.predict(theta, self.test, exact=False)
        labels = self.test.labels
        by_site = {
            site: {"samples": len(rows)} | task.metrics(outputs[rows], labels[rows])
            for site, rows in self.sites.items()
        }
        return {"test_by_class": task.metrics_by_class(outputs, labels), "test_by_site": by_site}
