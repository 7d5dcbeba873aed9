"""Tokens have no gradient, so their embeddings are fitted in their place."""

import torch
from torch import Tensor, nn

from fl_lightning.core.seeding import generator


class EmbeddingBypass:
    """Makes the network's largest `nn.Embedding` return `fitted`.

    The network itself is given `tokens`, all 1, so its masks hide nothing and its other embeddings
    work as ever. Without an `nn.Embedding`, `fitted` has no effect and only the labels are found.

    Attributes:
        start: `[samples, ...]`, a Gaussian draw. Zeros would tie all positions.
    """

    fitted: Tensor

    @torch.no_grad()
    def __init__(self, network: nn.Module, like: Tensor, samples: int) -> None:
        self.tokens = like.new_ones(samples, *like.shape[1:])
        self.start = torch.zeros(samples, 1, device=like.device)
        shapes = {t: s for t, s in _lookups(network, self.tokens).items() if samples in s[:2]}
        if not shapes:
            return
        table = max(shapes, key=lambda table: table.num_embeddings)
        self._axis = shapes[table].index(samples)
        self._positions = [size for axis, size in enumerate(shapes[table]) if axis != self._axis]
        self._look_up = table.forward
        rows = table(torch.arange(table.num_embeddings, device=like.device))
        self._dtype = rows.dtype
        shape = samples, *self._positions, rows.shape[1]
        draw = torch.randn(shape, generator=generator("embeddings"))
        self.start = draw.to(like.device) * rows.float().std()
        table.forward = self._forward  # type: ignore[method-assign]

    def _forward(self, input: Tensor) -> Tensor:
        shape = list(self._positions)
        shape.insert(self._axis, len(self.fitted))
        if list(input.shape) != shape:
            return self._look_up(input)
        return self.fitted.movedim(0, self._axis).to(self._dtype)


def _lookups(network: nn.Module, tokens: Tensor) -> dict[nn.Embedding, torch.Size]:
    """The shape of the tokens that each table is first asked for."""
    shapes: dict[nn.Embedding, torch.Size] = {}

    def note(table: nn.Embedding, arguments: tuple[Tensor]) -> None:
        shapes.setdefault(table, arguments[0].shape)

    tables = (module for module in network.modules() if isinstance(module, nn.Embedding))
    hooks = [table.register_forward_pre_hook(note) for table in tables]
    network(tokens)
    for hook in hooks:
        hook.remove()
    return shapes
