"""IBA: Nguyen et al., NeurIPS 2023."""

import torch
from torch import Tensor, nn

from fl_lightning.attacks.backdoor.parts import Goal, Trigger
from fl_lightning.attacks.base import Knowledge
from fl_lightning.core.errors import check_positive, check_range
from fl_lightning.core.seeding import generator, seeded
from fl_lightning.execution.local_model import LocalModel

_BATCH = 64
_WIDTH = 16
_READY = 0.85  # the success on the attackers' own data from which the noise starts to shrink


class _Generator(nn.Sequential):
    """Noise between −1 and 1 for each input: a small autoencoder."""

    def __init__(self, shape: torch.Size) -> None:
        if len(shape) == 3:
            down = nn.Conv2d(shape[0], _WIDTH, 4, 4, 2), nn.ReLU()
            up = nn.ConvTranspose2d(_WIDTH, shape[0], 4, 4)
            super().__init__(*down, nn.Conv2d(_WIDTH, _WIDTH, 3, padding=1), nn.ReLU(), up)
        else:
            hidden = nn.Linear(shape.numel(), _WIDTH), nn.ReLU(), nn.Linear(_WIDTH, shape.numel())
            super().__init__(nn.Flatten(), *hidden, nn.Unflatten(1, shape))
        self.offset = nn.Parameter(torch.zeros(shape))

    def forward(self, input: Tensor) -> Tensor:
        noise = super().forward(input)[(..., *map(slice, self.offset.shape))]
        return (noise + self.offset).tanh()


class IBA(Trigger):
    """Faint noise that a generator makes for each input: x′ = x + ε · G(x).

    ε starts large, and shrinks once the generator fools the global model. The test has the last ε.

    Args:
        start: The first ε, as a share of the inputs' range.
        end: The last ε.
        decay: What ε is multiplied by each round. The source's 0.999 takes 1,791 rounds.
        steps: Of the generator's training in each round of attack.
        lr: Adam's learning rate for it.
    """

    learned = True
    stateful = ("generator", "ready_at")

    def __init__(
        self,
        start: float = 0.3,
        end: float = 0.05,
        decay: float = 0.8,
        steps: int = 20,
        lr: float = 0.01,
    ) -> None:
        check_positive("attack.trigger.end", end)
        check_range("attack.trigger.start", start, end, 1)
        check_range("attack.trigger.decay", decay, 0, 1)
        check_range("attack.trigger.steps", steps, 1)
        check_positive("attack.trigger.lr", lr)
        self.start = start
        self.end = end
        self.decay = decay
        self.steps = steps
        self.lr = lr
        self.ready_at: int | None = None
        self._now = start

    def setup(self, goal: Goal) -> None:
        super().setup(goal)
        self.low, self.high = goal.bounds(self)
        with seeded(goal.context.seed, "iba"):
            self.generator = _Generator(self.low.shape).to(self.low.device)

    def epsilon(self, index: int) -> float:
        rounds = 0 if self.ready_at is None else index - self.ready_at
        return max(self.end, self.start * self.decay**rounds)

    def _noisy(self, inputs: Tensor, epsilon: float) -> Tensor:
        noise = epsilon * (self.high - self.low) * self.generator(inputs)
        return (inputs + noise).clamp(self.low.minimum(inputs), self.high.maximum(inputs))

    def mark(self, inputs: Tensor) -> Tensor:
        return torch.cat([self._noisy(part, self.end) for part in inputs.split(4 * _BATCH)])

    def mark_for_training(self, inputs: Tensor, attacker: int) -> Tensor:
        return self._noisy(inputs, self._now)

    @torch.enable_grad()
    def fit(self, known: Knowledge) -> None:
        self._now = self.epsilon(known.index)
        model = LocalModel(self.goal.executor, known.theta)
        model.network.requires_grad_(False)
        optimizer = torch.optim.Adam(self.generator.parameters(), self.lr)
        for inputs, _ in self.goal.pool.draw(self.steps, _BATCH, generator(known.seed, "trigger")):
            optimizer.zero_grad()
            outputs = model.outputs(self._noisy(inputs, self._now))
            if (loss := self.goal.loss(outputs)).isfinite():
                loss.backward()
                optimizer.step()
        if self.ready_at is None and self.goal.success(outputs) >= _READY:
            self.ready_at = known.index
