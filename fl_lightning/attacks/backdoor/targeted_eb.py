"""Explicit boosting with a target: Bhagoji et al., ICML 2019."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor
from torch.func import functional_call
from torch.nn.functional import cross_entropy

from fl_lightning.attacks.base import Attack, Knowledge
from fl_lightning.attacks.context import Context
from fl_lightning.core.errors import check_positive, check_range
from fl_lightning.core.seeding import generator
from fl_lightning.data import Samples


class TargetedEB(Attack):
    """Adam fits a few of the attackers' samples to wrong labels; they send n/m times that change.

    Its success rate is the share of those samples that the global model gives the wrong label.

    Args:
        samples: How many samples.
        lr: Adam's learning rate.
        steps: The most steps. It takes at least 5, and stops once the loss is below 1e-6.
    """

    needs_classes = True

    def __init__(self, samples: int = 1, lr: float = 1e-3, steps: int = 100) -> None:
        check_range("attack.samples", samples, 1)
        check_positive("attack.lr", lr)
        check_range("attack.steps", steps, 1)
        self.samples = samples
        self.lr = lr
        self.steps = steps

    def setup(self, context: Context) -> None:
        super().setup(context)
        chosen = context.pooled_data(self.samples)
        classes = context.classes
        draw = generator(context.seed, "targets")
        shift = torch.randint(1, max(2, classes), (len(chosen),), generator=draw)
        self.targets = replace(chosen, labels=(chosen.labels + shift.to(chosen.labels)) % classes)

    @torch.enable_grad()
    def craft(self, known: Knowledge) -> Tensor:
        executor = self.context.executor
        inputs, labels = self.targets.batch()
        start = known.theta[: executor.layout.trainable]
        weights = start.clone().requires_grad_()
        optimizer = torch.optim.Adam([weights], lr=self.lr)
        for step in range(self.steps):
            tensors = executor.layout.views(known.theta) | executor.layout.views(weights)
            loss = cross_entropy(
                functional_call(executor.network, executor.layout.cast(tensors), inputs), labels
            )
            if step >= 5 and loss < 1e-6:
                break
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        return known.n / known.m * (weights.detach() - start)

    def success(self, predict: Callable[[Samples], Tensor], test: Samples) -> float | None:
        hits = predict(self.targets).argmax(1) == self.targets.labels
        return hits.float().mean().item() if len(hits) else None
