"""What an attack may know and use throughout a run."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from fl_lightning.core.seeding import generator
from fl_lightning.data import Samples
from fl_lightning.defenses import Defense
from fl_lightning.execution import Executor, Job


class Simulation(Protocol):
    """A federation of the attackers' making, which runs the real round."""

    def attackers_in(self, index: int) -> int:
        """How many attack in this round."""

    def next_model(self, theta: Tensor, index: int) -> Tensor:
        """The global model after this round."""


@dataclass(frozen=True)
class Context:
    """It holds no honest client's data, no test set and none of the server's secrets.

    Attributes:
        executor: Runs the network.
        shard: Gives an attacker's shard.
        attackers: The clients that the attack controls.
        like: No samples, in the form that the data has.
        classes: How many there are.
        clients: How many the federation has.
        cohort: Clients a round.
        client_steps: The steps that a client with a shard of the mean size takes.
        holdout_size: How many samples the server has.
        defense: A copy of the run's, which has seen nothing.
        job: The visit of a client to a shard, in the round with this index and seed.
        simulate: Makes a federation like the real one from shards, a defence, an attack and a seed.
        seed: The run's.
        resumed: Whether a checkpoint's state will replace what `setup` makes.
        vocabulary: The words of a text data set.
    """

    executor: Executor
    shard: Callable[[int], Samples]
    attackers: Sequence[int]
    like: Samples
    classes: int
    clients: int
    cohort: int
    client_steps: int
    holdout_size: int
    defense: Defense
    job: Callable[[Samples, int, int, int], Job]
    simulate: Callable[..., Simulation]
    seed: int
    resumed: bool
    vocabulary: Sequence[str] = ()

    def pooled_data(self, count: int | None) -> Samples:
        """Up to `count` samples, drawn from all the attackers' shards."""
        shards = [self.like, *map(self.shard, self.attackers)]
        inputs = torch.cat([shard.inputs for shard in shards])
        labels = torch.cat([shard.labels for shard in shards])
        order = torch.randperm(len(labels), generator=generator(self.seed, "pool"))
        return Samples(inputs, labels, self.like.pixels)[order[:count]]
