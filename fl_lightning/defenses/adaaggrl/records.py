"""What the server remembers of each client."""

import torch
from torch import Tensor

from fl_lightning.core.state import Stateful


class Records(Stateful):
    """Each client's running means of some values, over its last `memory` visits or so."""

    stateful = ("rows",)

    def __init__(self, memory: int) -> None:
        self.memory = memory
        self.rows: dict[int, Tensor] = {}  # the visits, then the means

    def read(self, clients: list[int], width: int) -> tuple[Tensor, Tensor]:
        """The visits `[n]` so far, up to `memory`, and the means `[n, width]`, at first 0."""
        blank = torch.zeros(1 + width)
        rows = torch.stack([self.rows.get(client, blank) for client in clients])
        return rows[:, 0], rows[:, 1:]

    def add(self, clients: list[int], values: Tensor) -> tuple[Tensor, Tensor]:
        """Count a visit with `values` `[n, width]`, and return what `read` now would."""
        visits, means = self.read(clients, values.shape[1])
        visits = (visits + 1).clamp_max(self.memory)
        means = means.lerp(values, 1 / visits[:, None])
        rows = torch.column_stack([visits, means])
        self.rows |= {client: row.clone() for client, row in zip(clients, rows, strict=True)}
        return visits, means
