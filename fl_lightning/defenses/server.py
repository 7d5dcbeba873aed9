"""What a defence may know. It includes neither the test set nor who is malicious."""

from dataclasses import dataclass, field, replace
from typing import Self

import torch
from torch import Tensor

from fl_lightning.client import Visit
from fl_lightning.core.errors import UserError
from fl_lightning.core.seeding import generator
from fl_lightning.core.timing import Stopwatch
from fl_lightning.data.samples import Samples
from fl_lightning.execution import Executor, Job


@dataclass(frozen=True)
class Server:
    """What stays the same through a run.

    Attributes:
        executor: Runs the network.
        holdout: The server's own samples, cut from the training set; it may be empty.
        cohort: Clients a round.
        client_steps: The steps that a client with a shard of the mean size takes.
        seed: The run's seed.
        resumed: Whether a checkpoint's state will replace what `setup` makes.
    """

    executor: Executor
    holdout: Samples
    cohort: int
    client_steps: int
    seed: int = 0
    resumed: bool = False

    def require_holdout(self, who: object) -> None:
        if not len(self.holdout):
            raise UserError(f"{type(who).__name__} needs data on the server, but data.holdout is 0")

    def noise(self, count: int, *keys: int | str) -> Samples:
        """Random inputs, with the classes as labels in turn."""
        inputs = self.holdout.noise(count, generator(*keys), self.executor.example[0])
        return Samples(inputs, torch.arange(count, device=inputs.device) % self.executor.outputs)

    def train(self, theta: Tensor, samples: Samples, seed: int, round: int = 0) -> Tensor:
        """The update of a client that took the usual number of steps on `samples`."""
        size = self.executor.client.batch_size
        job = Job(
            samples.draw(self.client_steps, size, generator(seed, "server")),
            seed,
            Visit(round=round),
        )
        return self.executor.train(theta, [job])[0, : self.executor.layout.trainable]


@dataclass(frozen=True)
class Round:
    """The second argument of a rule. Alone, a rule needs only the fields that it reads.

    Attributes:
        clients: Who sent each update; by default 0, 1, 2 and so on.
        sizes: Their numbers of samples; by default equal.
        theta: The global model, buffers included.
        reference: For `FLTrust`, the server's own update, if it is not to be trained here.
        malicious: Who attacks. Only a `clairvoyant` rule is told.
        index: Rounds before this one.
        seed: Of this round.
    """

    clients: list[int] = field(default_factory=list)
    sizes: list[int] = field(default_factory=list)
    theta: Tensor | None = None
    reference: Tensor | None = None
    malicious: list[bool] = field(default_factory=list)
    index: int = 0
    seed: int = 0
    stopwatch: Stopwatch = field(default_factory=Stopwatch)

    @property
    def model(self) -> Tensor:
        if self.theta is None:
            raise UserError("this rule needs the global model: pass Round(theta=...)")
        return self.theta

    def only(self, rows: list[int]) -> Self:
        """The round as if only these updates had come."""
        return replace(
            self,
            clients=[self.clients[i] for i in rows] if self.clients else rows,
            sizes=[self.sizes[i] for i in rows] if self.sizes else [1] * len(rows),
            malicious=[self.malicious[i] for i in rows] if self.malicious else [],
        )
