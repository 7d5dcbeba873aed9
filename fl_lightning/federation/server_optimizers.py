"""How the aggregate becomes the server's step. Its negative is the optimiser's gradient."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor

from fl_lightning.core.errors import check_fraction, check_positive

Moments = dict[str, Tensor]


class ServerOptimizer(ABC):
    """It keeps no state, so that a round which is discarded leaves no trace."""

    @abstractmethod
    def step(self, update: Tensor, moments: Moments) -> tuple[Tensor, Moments]:
        """The change to the trainable parameters, and the next moments. The first are empty."""


class FedAvgM(ServerOptimizer):
    """m ← βm + Δ, and the step is lr · m (Hsu, Qi and Brown 2019).

    Args:
        lr: The server's learning rate.
        momentum: β.
    """

    def __init__(self, lr: float = 1.0, momentum: float = 0.9) -> None:
        check_positive("server_optimizer.lr", lr)
        check_fraction("server_optimizer.momentum", momentum)
        self.lr = lr
        self.momentum = momentum

    def step(self, update: Tensor, moments: Moments) -> tuple[Tensor, Moments]:
        m = self.momentum * moments.get("m", 0) + update
        return self.lr * m, {"m": m}


class FedAdam(ServerOptimizer):
    """m ← β₁m + (1 − β₁)Δ and v ← β₂v + (1 − β₂)Δ², and the step is lr · m / (√v + τ).

    As in Reddi et al. (ICLR 2021), v starts at τ² and no bias is corrected.

    Args:
        lr: The server's learning rate.
        beta1: β₁.
        beta2: β₂.
        tau: τ; smaller is more adaptive.
    """

    def __init__(
        self, lr: float = 0.01, beta1: float = 0.9, beta2: float = 0.99, tau: float = 1e-3
    ) -> None:
        check_positive("server_optimizer.lr", lr)
        check_fraction("server_optimizer.beta1", beta1)
        check_fraction("server_optimizer.beta2", beta2)
        check_positive("server_optimizer.tau", tau)
        self.lr = lr
        self.beta1 = beta1
        self.beta2 = beta2
        self.tau = tau

    def step(self, update: Tensor, moments: Moments) -> tuple[Tensor, Moments]:
        m = self.beta1 * moments.get("m", 0) + (1 - self.beta1) * update
        v = moments["v"] if moments else torch.full_like(update, self.tau**2)
        v = self.second_moment(v, update.square())
        return self.lr * m / (v.sqrt() + self.tau), {"m": m, "v": v}

    def second_moment(self, v: Tensor, squares: Tensor) -> Tensor:
        return v.lerp(squares, 1 - self.beta2)


class FedYogi(FedAdam):
    """`FedAdam` with v ← v − (1 − β₂)Δ² · sign(v − Δ²)."""

    def second_moment(self, v: Tensor, squares: Tensor) -> Tensor:
        return v - (1 - self.beta2) * squares * (v - squares).sign()
