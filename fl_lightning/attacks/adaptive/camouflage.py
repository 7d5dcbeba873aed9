"""The adaptive attack that the AdaAggRL paper leaves as future work."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize

from fl_lightning.attacks.backdoor.attack import Backdoor
from fl_lightning.attacks.base import Attack, Knowledge, deviation
from fl_lightning.attacks.context import Context
from fl_lightning.core.errors import check_range
from fl_lightning.core.seeding import generator
from fl_lightning.data import Samples
from fl_lightning.defenses.adaaggrl.measuring import effects
from fl_lightning.defenses.adaaggrl.measuring.foreign import ForeignParts
from fl_lightning.defenses.adaaggrl.measuring.statistics import cosines, log_norms
from fl_lightning.defenses.adaaggrl.settings import Settings

_PENALTY = 2.0  # on the cues' excess, in honest standard deviations
_LR = 0.3  # in root mean squares of the honest update's coordinates
_TRIED = 128  # samples that the cues are measured on


class Camouflage(Attack):
    """Optimises each update to do harm, while its cues stay within the honest clients' range.

    An update starts as the attacker's honest one, and keeps its length. The attackers know
    `AdaAggRL`'s method and the honest updates, and stand their own data in for the holdout.

    Args:
        steps: Steps of Adam.
        slack: In standard deviations of the honest clients' cues.
        samples: Of the attackers' data, to measure the harm on.
        backdoor: Its trigger and target are the aim, in place of a higher loss.
    """

    needs_own_updates = True
    needs_classes = True

    def __init__(
        self,
        steps: int = 20,
        slack: float = 2.0,
        samples: int = 256,
        backdoor: Backdoor | None = None,
    ) -> None:
        check_range("attack.steps", steps, 1)
        check_range("attack.slack", slack, 0)
        check_range("attack.samples", samples, 1)
        self.steps = steps
        self.slack = slack
        self.samples = samples
        self.backdoor = backdoor

    def setup(self, context: Context) -> None:
        super().setup(context)
        self.data = context.pooled_data(20 * self.samples)
        if self.backdoor:
            self.backdoor.setup(context)

    def state_dict(self) -> dict[str, Any]:
        return self.backdoor.state_dict() if self.backdoor else {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if self.backdoor:
            self.backdoor.load_state_dict(state)

    def withheld(self, samples: Samples) -> Tensor | None:
        return self.backdoor.withheld(samples) if self.backdoor else None

    def success(self, predict: Callable[[Samples], Tensor], test: Samples) -> float | None:
        return self.backdoor.success(predict, test) if self.backdoor else None

    def _logits(self, theta: Tensor, update: Tensor, inputs: Tensor) -> Tensor:
        return self.context.executor.outputs_at(theta, theta[: len(update)] + update, inputs)

    def _cues(self, known: Knowledge, inputs: Tensor, labels: Tensor) -> Callable[[Tensor], Tensor]:
        """Those that can be differentiated, as `[updates, cues]`."""
        executor = self.context.executor
        before = self._logits(known.theta, torch.zeros_like(known.own[0]), inputs)
        foreign = ForeignParts(executor, known.theta, inputs, generator(known.seed), Settings())
        references = known.benign.mean(0), known.theta[: executor.layout.trainable]

        def cues(updates: Tensor) -> Tensor:
            after = torch.stack([self._logits(known.theta, update, inputs) for update in updates])
            directions = normalize(updates)
            figures, sketches = foreign(directions)
            measured = effects.unlabelled(before, after) | effects.labelled(before, after, labels)
            others = 1 - torch.eye(len(updates), device=updates.device)
            twins = [(rows @ rows.T * others).amax(1) for rows in (directions, normalize(sketches))]
            columns = [
                *measured.values(),
                *(cosines(directions, reference[None]) for reference in references),
                *map(log_norms, executor.layout.views(directions).values()),
                directions.abs().sum(1),
                figures.flatten(1),
                *twins,
            ]
            return torch.column_stack(columns)

        return cues

    @torch.enable_grad()
    def craft(self, known: Knowledge) -> Tensor:
        inputs, labels = self.data.draw(1, self.samples, generator(known.seed, "harm"))[0]
        cues = self._cues(known, inputs[:_TRIED], labels[:_TRIED])
        usual = cues(torch.cat([known.honest, known.own]))
        centre = usual.mean(0)
        spread = deviation(usual).clamp_min(1e-3)
        if self.backdoor:
            self.backdoor.trigger.fit(known)
            inputs, labels = self.backdoor.trigger.poison((inputs, labels), known.attackers[0])
        lengths = known.own.norm(dim=1, keepdim=True)
        free = (normalize(known.own) * known.own.shape[1] ** 0.5).requires_grad_()
        optimizer = torch.optim.Adam([free])
        for step in range(self.steps):
            optimizer.param_groups[0]["lr"] = _LR * (1 - step / self.steps)
            updates = normalize(free) * lengths
            mean = (known.honest.sum(0) + updates.sum(0)) / known.n
            loss = cross_entropy(self._logits(known.theta, mean, inputs), labels)
            excess = (((cues(updates) - centre) / spread).abs() - self.slack).relu()
            harm, exposure = (
                torch.autograd.grad(value, free, retain_graph=True)[0].nan_to_num(0, 0, 0)
                for value in (-loss if self.backdoor else loss, excess.square().sum())
            )
            # Each gradient counts by its direction, since their sizes differ by the network.
            free.grad = _PENALTY * excess.detach().norm(dim=1, keepdim=True) * normalize(exposure)
            free.grad -= normalize(harm)
            optimizer.step()
        return normalize(free.detach()) * lengths
