"""FedProx: Li et al., MLSys 2020."""

from typing import Any

from torch import Tensor

from fl_lightning.client import Client
from fl_lightning.core.errors import check_range
from fl_lightning.data import Batch


class FedProx(Client):
    """Adds μ/2 · ‖w − θ‖² to the loss, which keeps a client near the global model θ.

    Args:
        mu: μ.
    """

    def __init__(self, mu: float = 0.01, **training: Any) -> None:
        super().__init__(**training)
        check_range("client.mu", mu, 0)
        self.mu = mu

    def on_train_start(self) -> None:
        self._pairs = [(w, w.detach().clone()) for w in self.parameters() if w.requires_grad]

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        drift = sum((w - theta).square().sum() for w, theta in self._pairs)
        return super().training_step(batch, batch_idx) + self.mu / 2 * drift
