"""The adaptive attack that the AdaAggRL paper leaves as future work."""

import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity, cross_entropy, normalize

from fl_lightning.attacks.base import Attack, Knowledge, deviation
from fl_lightning.attacks.context import Context
from fl_lightning.core.errors import check_range
from fl_lightning.core.layout import apply_update
from fl_lightning.core.seeding import generator
from fl_lightning.defenses import Server
from fl_lightning.defenses.adaaggrl.bearings import Bearings
from fl_lightning.defenses.adaaggrl.effects import effects
from fl_lightning.inversion.inverter import Inverter

_PENALTY = 30
_STRAY = 0.1  # how far the cosine with the reconstruction's gradient may fall, for each slack


class Camouflage(Attack):
    """Optimises each update to raise the next global model's loss, while its cues stay honest.

    An update keeps the length of the attacker's honest one. It is penalised for falling more than
    `slack` below the honest clients in any cue or effect that `AdaAggRL` adds. It is also penalised
    for straying from the gradient of its honest update's reconstruction, which keeps the
    inversion's cues steady. The attackers know the method and the honest updates, and stand their
    own data in for the server's holdout.

    Args:
        steps: Steps of Adam.
        slack: In standard deviations of the honest clients' cues.
        samples: Of the attackers' data, to measure the loss on.
    """

    stateful = ("bearings",)
    needs_own_updates = True
    needs_classes = True

    def __init__(self, steps: int = 20, slack: float = 2.0, samples: int = 256) -> None:
        check_range("attack.steps", steps, 1)
        check_range("attack.slack", slack, 0)
        check_range("attack.samples", samples, 1)
        self.steps = steps
        self.slack = slack
        self.samples = samples
        self.bearings = Bearings()

    def setup(self, context: Context) -> None:
        super().setup(context)
        self.data = context.pooled_data(20 * self.samples)
        self.server = Server(context.executor, self.data, context.cohort, context.client_steps)
        self.inverter = Inverter(context.executor, self.data.pixels, steps=10)

    def observe(self, theta: Tensor, index: int) -> None:
        if len(self.data):
            anchor = self.server.train(theta, self.data, index, index)
            self.bearings.advance(theta, anchor.nan_to_num(0, 0, 0), index)

    @torch.enable_grad()
    def craft(self, known: Knowledge) -> Tensor:
        executor = self.context.executor
        own = known.own
        inputs, labels = self.data.draw(1, self.samples, generator(known.seed, "harm"))[0]
        references = torch.stack(self.bearings.references)
        explained = self.inverter.explained(
            apply_update(known.theta, own), -own, [known.seed] * known.m
        )
        lengths = own.norm(dim=1, keepdim=True)
        scale = lengths / own.shape[1] ** 0.5

        def logits(update: Tensor, samples: Tensor) -> Tensor:
            return executor.outputs_at(known.theta, known.theta[: len(update)] + update, samples)

        few = inputs[:128]
        before = logits(torch.zeros_like(own[0]), few)

        def cues(updates: Tensor) -> Tensor:
            soft = (10 * updates / scale.mean()).tanh()
            signs = updates.sign() + soft - soft.detach()  # exact, with a usable gradient
            agreement = cosine_similarity(signs, self.bearings.learnt.sign()[None])
            directions = normalize(updates)
            peers = (directions @ normalize(known.benign).T).quantile(0.5, dim=1)
            after = torch.stack([logits(update, few) for update in updates])
            measured = effects(before, after, labels[: len(few)])
            cosines = directions @ normalize(references).T
            return torch.column_stack([cosines, agreement, peers, measured])

        usual = cues(known.benign)
        least = usual.mean(0) - self.slack * deviation(usual)
        steady = cosine_similarity(-own, explained) - self.slack * _STRAY
        free = (own / scale).nan_to_num(0).requires_grad_()
        optimizer = torch.optim.Adam([free])
        for step in range(self.steps):
            optimizer.param_groups[0]["lr"] = 0.3 * (1 - step / self.steps)
            updates = normalize(free) * lengths
            mean = (known.honest.sum(0) + updates.sum(0)) / known.n
            harm = cross_entropy(logits(mean, inputs), labels).log()
            gaps = least - cues(updates), steady - cosine_similarity(-updates, explained)
            exposure = torch.column_stack(gaps).relu().square().sum()
            optimizer.zero_grad()
            (_PENALTY * exposure - harm).backward()
            optimizer.step()
        return normalize(free.detach()) * lengths
