"""SCAFFOLD: Karimireddy et al., ICML 2020."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector
from torch.optim import Optimizer

from fl_lightning.client import Client
from fl_lightning.data import Batch


class _WithControl(nn.Module):
    """The server's control variate c is a buffer, so it is aggregated with the model."""

    control: Tensor

    def __init__(self, main: nn.Module) -> None:
        super().__init__()
        self.main = main
        size = sum(p.numel() for p in main.parameters() if p.requires_grad)
        self.register_buffer("control", torch.zeros(size))

    def forward(self, inputs: Tensor) -> Any:
        return self.main(inputs)


class SCAFFOLD(Client):
    """Steps along g − cᵢ + c. After a visit cᵢ is its mean gradient, as in the source's option II,
    and c moves by the change in cᵢ times the share of clients that a round draws."""

    network: _WithControl

    def extend(self, network: nn.Module, example: Batch) -> nn.Module:
        return _WithControl(network)

    def on_train_start(self) -> None:
        self._trainable = [p for p in self.parameters() if p.requires_grad]
        self._own = self.state.get("control", torch.zeros_like(self.network.control))
        self._gradient_sum = torch.zeros_like(self._own)
        self._steps = 0

    def on_before_optimizer_step(self, optimizer: Optimizer) -> None:
        gradients = [torch.zeros_like(p) if p.grad is None else p.grad for p in self._trainable]
        self._gradient_sum += parameters_to_vector(gradients)
        self._steps += 1
        corrections = (self.network.control - self._own).split([g.numel() for g in gradients])
        for gradient, correction in zip(gradients, corrections, strict=True):
            gradient.add_(correction.view_as(gradient))

    def on_train_end(self) -> None:
        self.state["control"] = self._gradient_sum / self._steps
        self.network.control += self.participation * (self.state["control"] - self._own)
