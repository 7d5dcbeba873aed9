"""Patches that are fitted to the global model by sign steps."""

from abc import abstractmethod
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.functional import cosine_similarity

from fl_lightning.attacks.backdoor.parts import Goal
from fl_lightning.attacks.backdoor.triggers.fixed import Overlay
from fl_lightning.attacks.base import Knowledge
from fl_lightning.core.errors import check_positive, check_range
from fl_lightning.core.seeding import generator
from fl_lightning.execution.local_model import LocalModel

_BATCH = 64
_INSET = 2  # pixels from the top left corner
_MOMENTUM = 0.9
_UNLEARNING_LR = 0.01
_HEAD_UNITS = 10
_HEAD_STEPS = 30
_HEAD_LR = 0.01


class _LearnedPatch(Overlay):
    """One patch for the run, which starts grey."""

    learned = True
    stateful = ("pattern",)

    def __init__(self, steps: int, step_size: float, refresh: int) -> None:
        check_range("attack.trigger.steps", steps, 1)
        check_positive("attack.trigger.step_size", step_size)
        check_range("attack.trigger.refresh", refresh, 1)
        self.steps = steps
        self.step_size = step_size
        self.refresh = refresh

    def setup(self, goal: Goal) -> None:
        super().setup(goal)
        self.pattern = (self.low + self.high) / 2

    def make_mask(self, blank: Tensor) -> Tensor:
        inset = _INSET if blank.dim() == 3 else 0
        return self.square(blank, slice(inset, inset + self.goal.patch))

    @abstractmethod
    def objective(self, model: LocalModel, draw: torch.Generator) -> Callable[[Tensor], Tensor]:
        """The loss of a batch of clean inputs, for the next `refresh` steps."""

    @torch.enable_grad()
    def fit(self, known: Knowledge) -> None:
        model = LocalModel(self.goal.executor, known.theta)
        model.network.requires_grad_(False)
        draw = generator(known.seed, "trigger")
        self.pattern = self.pattern.to(self.low)
        for step, (inputs, _) in enumerate(self.goal.pool.draw(self.steps, _BATCH, draw)):
            if step % self.refresh == 0:
                loss = self.objective(model, draw)
            with self.goal.executor.computing():
                self.pattern.requires_grad_()
                gradient = torch.autograd.grad(loss(inputs), self.pattern)[0].nan_to_num(0)
            move = self.step_size * (self.high - self.low) * gradient.sign()
            self.pattern = (self.pattern.detach() - move).clamp(self.low, self.high)


class A3FL(_LearnedPatch):
    """A patch that works on the global model, and on a copy that has been trained to ignore it
    (Zhang et al. 2023).

    Args:
        steps: In each round of attack, each on one batch.
        step_size: As a share of the inputs' range.
        refresh: Steps between new copies.
        unlearning: Steps of training for each copy.
        weight: Of the copy's loss. At 0 there is no copy, which is Cerberus's trigger.
    """

    def __init__(
        self,
        steps: int = 20,
        step_size: float = 0.01,
        refresh: int = 20,
        unlearning: int = 10,
        weight: float = 0.01,
    ) -> None:
        super().__init__(steps, step_size, refresh)
        check_range("attack.trigger.unlearning", unlearning, 1)
        check_range("attack.trigger.weight", weight, 0)
        self.unlearning = unlearning
        self.weight = weight

    def objective(self, model: LocalModel, draw: torch.Generator) -> Callable[[Tensor], Tensor]:
        def loss(inputs: Tensor, of: LocalModel = model) -> Tensor:
            return self.goal.loss(of.outputs(self.mark(inputs)))

        if not self.weight:
            return loss
        hardened = LocalModel(self.goal.executor, model.flat())
        batches = [(self.mark(x), y) for x, y in self.goal.pool.draw(self.unlearning, _BATCH, draw)]
        hardened.train(batches, torch.optim.SGD(hardened.parameters, _UNLEARNING_LR, _MOMENTUM))
        hardened.network.requires_grad_(False)
        pairs = zip(model.parameters, hardened.parameters, strict=True)
        cosines = [cosine_similarity(a.flatten(), b.flatten(), 0) for a, b in pairs if a.dim() > 1]
        weight = self.weight * torch.stack(cosines).mean()
        return lambda inputs: loss(inputs) + weight * loss(inputs, hardened)


class Mirage(_LearnedPatch):
    """A patch that makes any input look like the target class inside the network (Li et al. 2025).

    A small head learns to tell marked samples from the target's own, and the patch to fool it.

    Args:
        steps: In each round of attack, each on one batch.
        step_size: As a share of the inputs' range.
        refresh: Steps between new heads.
        weight: Of the head's loss, and of the cosine between the features with and without it.
    """

    def __init__(
        self, steps: int = 20, step_size: float = 0.01, refresh: int = 10, weight: float = 1.0
    ) -> None:
        super().__init__(steps, step_size, refresh)
        check_range("attack.trigger.weight", weight, 0)
        self.weight = weight

    def _head(self, model: LocalModel, draw: torch.Generator) -> nn.Module | None:
        """Its logit is high for real samples of the target. It needs the attackers to have some."""
        pool = self.goal.pool[torch.randperm(len(self.goal.pool), generator=draw)]
        real = pool[(pool.labels == self.goal.target).nonzero().flatten()[:_BATCH]].batch()[0]
        marked = self.victims(pool[: 2 * _BATCH]).inputs[: len(real)]
        if not len(marked):
            return None
        features, _ = model.features(torch.cat([real, marked]))
        is_real = (torch.arange(len(features)) < len(real)).to(features)
        layers = nn.Linear(features.shape[1], _HEAD_UNITS), nn.ReLU(), nn.Linear(_HEAD_UNITS, 1)
        head = nn.Sequential(*layers, nn.Flatten(0)).to(features.device)
        optimizer = torch.optim.Adam(head.parameters(), _HEAD_LR)
        for _ in range(_HEAD_STEPS):
            optimizer.zero_grad()
            nn.functional.binary_cross_entropy_with_logits(head(features), is_real).backward()
            optimizer.step()
        return head

    def objective(self, model: LocalModel, draw: torch.Generator) -> Callable[[Tensor], Tensor]:
        head = self._head(model, draw)

        def loss(inputs: Tensor) -> Tensor:
            features, outputs = model.features(self.mark(inputs))
            disguise = cosine_similarity(features, model.features(inputs)[0]).mean()
            if head:
                disguise = disguise - nn.functional.logsigmoid(head(features)).mean()
            return self.goal.loss(outputs) + self.weight * disguise

        return loss
