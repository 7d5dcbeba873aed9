"""The global model's metrics."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from torch import Tensor

from fl_lightning.data import Samples
from fl_lightning.federation.rounds import Federation


@dataclass
class Evaluator:
    """It alone holds the test set, so nothing in a round can learn from that."""

    federation: Federation
    test: Samples
    sites: dict[str, Tensor]
    _last: tuple[Tensor, Tensor] | None = None  # a model, and its outputs on the test set

    def metrics(self, theta: Tensor) -> dict[str, float]:
        task = self.federation.executor.task
        predict = partial(self.federation.executor.predict, theta, exact=False)
        metrics: dict[str, float] = {}
        attack = self.federation.attack
        for prefix, samples in (("test", self.test), ("val", self.federation.shards.validation)):
            if not samples:
                continue
            outputs = predict(samples)
            if samples is self.test:
                self._last = theta, outputs
            found = task.metrics(outputs, samples.labels)
            metrics |= {f"{prefix}_{name}": value for name, value in found.items()}
            if attack and (success := attack.success(predict, samples)) is not None:
                metrics[f"{prefix}_attack_success_rate".removeprefix("test_")] = success
        return metrics

    def breakdown(self, theta: Tensor) -> dict[str, Any]:
        """The test metrics of each class, and of each site that the test data names."""
        task = self.federation.executor.task
        if self._last and self._last[0].equal(theta):
            outputs = self._last[1]
        else:
            outputs = self.federation.executor.predict(theta, self.test, exact=False)
        labels = self.test.labels
        by_site = {
            site: {"samples": len(rows)} | task.metrics(outputs[rows], labels[rows])
            for site, rows in self.sites.items()
        }
        return {"test_by_class": task.metrics_by_class(outputs, labels), "test_by_site": by_site}
