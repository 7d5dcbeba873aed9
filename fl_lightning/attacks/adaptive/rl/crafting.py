"""How an action becomes a poisoned update."""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from fl_lightning.attacks.base import Knowledge
from fl_lightning.attacks.training import finite_training
from fl_lightning.client import Client
from fl_lightning.core import geometry
from fl_lightning.core.seeding import generator
from fl_lightning.data import Samples
from fl_lightning.execution import Executor, Job

_BATCH = 200


def _between(low: float, high: float, share: Tensor) -> float:
    return low + (high - low) * share.item()


def _by_ratio(low: float, high: float, share: Tensor) -> float:
    return low * (high / low) ** share.item()


class Reversal:
    """u = −γ · (E steps of descent on the pool). The action sets γ and E within their ranges.

    Both are on a log scale. On a linear one the updates that Krum accepts fill so small a corner
    that a few hundred rounds do not find it.
    """

    actions = 2

    def __init__(self, executor: Executor, scale: float, steps: int) -> None:
        self.executor = executor.with_client(Client(executor.client.lr))
        self.scale = scale
        self.steps = steps

    def __call__(self, action: Tensor, pool: Samples, known: Knowledge) -> Tensor:
        steps = round(_by_ratio(1, self.steps, action[1]))
        job = Job(pool.draw(steps, _BATCH, generator(known.seed, "rl")), known.seed)
        descent = finite_training(self.executor, known.theta, [job])[0]
        return -_by_ratio(0.1, self.scale, action[0]) * descent


class FLTrustAttack:
    """Against FLTrust: E steps on α · (root loss) − (1 − α) · (own loss), kept at an honest length.

    The action sets the rate, E and α. The first 100 of the pool are the guess at the root set.
    """

    actions = 3

    def __init__(self, executor: Executor) -> None:
        self.executor = executor

    @torch.enable_grad()
    def __call__(self, action: Tensor, pool: Samples, known: Knowledge) -> Tensor:
        executor = self.executor
        root = pool[:100]
        draw = generator(known.seed, "rl")
        rate = _between(0.01, 0.09, action[0])
        steps = int(_between(1, 21, action[1]))
        honest = Job(executor.client.batches(pool[:1000], draw), known.seed)
        length = finite_training(executor, known.theta, [honest])[0].norm()
        start = known.theta[: executor.layout.trainable]
        update = torch.zeros_like(start)
        alpha = action[2].item()
        for own in pool.draw(steps, _BATCH, draw):
            weights = (start + update).requires_grad_()
            trusted, harmed = (
                cross_entropy(executor.outputs_at(known.theta, weights, inputs), labels)
                for inputs, labels in (root.batch(), own)
            )
            (gradient,) = torch.autograd.grad(alpha * trusted - (1 - alpha) * harmed, weights)
            update = length * geometry.unit(update - rate * gradient.nan_to_num(0, 0, 0))
        return update
