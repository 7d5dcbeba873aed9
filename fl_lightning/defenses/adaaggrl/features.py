"""Frozen extractors that turn reconstructions into feature vectors."""

from abc import ABC, abstractmethod
from functools import cached_property

import torch
from torch import Tensor, nn

from fl_lightning.client import Client
from fl_lightning.core.errors import check_range
from fl_lightning.core.seeding import derive, generator
from fl_lightning.core.state import Stateful
from fl_lightning.defenses.server import Server
from fl_lightning.execution import Job


class Features(Stateful, ABC):
    @abstractmethod
    def setup(self, server: Server) -> None: ...

    @abstractmethod
    def __call__(self, inputs: Tensor) -> Tensor:
        """`[samples, features]` from `[samples, ...]`."""


class HoldoutFeatures(Features):
    """What enters the last linear layer of the run's network, pre-trained on the holdout.

    Without a holdout the network keeps its random weights. For text, the features are the
    reconstructed embeddings, averaged over the positions.

    Args:
        steps: Steps of pre-training.
    """

    stateful = ("network",)

    def __init__(self, steps: int = 40) -> None:
        check_range("defense.features.steps", steps, 0)
        self.steps = steps

    def setup(self, server: Server) -> None:
        self._server = server

    @cached_property
    @torch.inference_mode(False)
    @torch.enable_grad()
    def network(self) -> nn.Module:
        """Trained at first use, when any frozen weights have been loaded."""
        server = self._server
        executor = server.executor
        if not executor.example[0].is_floating_point():
            return _MeanOverPositions()
        network = executor.copy(executor.fast)
        if len(server.holdout):
            plain = Client(executor.client.lr, executor.client.batch_size)
            draw = generator(server.seed, "features")
            executor = executor.with_client(plain)
            theta = executor.layout.flatten(network)
            for step in range(self.steps):  # one batch is in memory at a time
                job = Job(server.holdout.draw(1, plain.batch_size, draw), derive(server.seed, step))
                theta = theta + executor.train(theta, [job])[0]
            executor.layout.load(network, theta)
        if linear := [module for module in network.modules() if isinstance(module, nn.Linear)]:
            linear[-1].register_forward_pre_hook(self._note)
        return network

    def _note(self, layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        self._seen = inputs[0]

    @torch.no_grad()
    def __call__(self, inputs: Tensor) -> Tensor:
        output = self.network(inputs)
        return vars(self).pop("_seen", output).reshape(len(inputs), -1).float()


class _MeanOverPositions(nn.Module):
    def forward(self, embeddings: Tensor) -> Tensor:
        return embeddings.reshape(len(embeddings), -1, embeddings.shape[-1]).mean(1)
