"""A network as one vector."""

from collections.abc import Iterable, Mapping
from copy import deepcopy
from itertools import chain

import torch
from torch import Tensor, nn

from fl_lightning.core import geometry
from fl_lightning.core.errors import UserError

Tensors = dict[str, Tensor]


class Layout:
    """Where each of a network's tensors lies in a flat vector.

    The first `trainable` numbers are the trainable parameters; the float buffers follow, up to
    `size`. Frozen parameters, integer buffers and masks (buffers that begin with infinite values)
    are left out, so no client ever changes them.
    """

    def __init__(self, network: nn.Module) -> None:
        parameters = {name: p for name, p in network.named_parameters() if p.requires_grad}
        if not parameters:
            raise UserError(f"network {type(network).__name__} has no trainable parameter")
        saved = network.state_dict()
        buffers = {
            name: b
            for name, b in network.named_buffers()
            if b.is_floating_point() and name in saved and b.isfinite().all()
        }
        self.parameters = list(parameters)
        self.shapes = {name: tensor.shape for name, tensor in (parameters | buffers).items()}
        self.dtypes = {name: tensor.dtype for name, tensor in (parameters | buffers).items()}
        self.spans: dict[str, slice] = {}
        self.size = 0
        for name, shape in self.shapes.items():
            self.spans[name] = slice(self.size, self.size + shape.numel())
            self.size += shape.numel()
        self.trainable = self.spans[self.parameters[-1]].stop
        self.variances = [self.spans[name] for name in buffers if name.endswith("running_var")]

    def possible_buffers(self, theta: Tensor, updates: Tensor) -> Tensor:
        """Which of `[n, size]` updates leave every buffer finite and no variance negative."""
        possible = geometry.finite(theta[self.trainable :] + updates[:, self.trainable :])
        for span in self.variances:
            possible &= (theta[span] + updates[:, span] >= 0).all(1)
        return possible

    def views(self, vectors: Tensor) -> dict[str, Tensor]:
        """Named zero-copy views of `[..., size]`, or of the parameters in `[..., trainable]`."""
        return {
            name: vectors[..., span].view((*vectors.shape[:-1], *self.shapes[name]))
            for name, span in self.spans.items()
            if span.stop <= vectors.shape[-1]
        }

    def cast(self, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """In the types that the network has. A flat vector is float32, whatever those are."""
        return {name: t.to(self.dtypes.get(name, t.dtype)) for name, t in tensors.items()}

    def flatten(self, network: nn.Module) -> Tensor:
        return self.join(network.state_dict())

    def join(self, tensors: Mapping[str, Tensor]) -> Tensor:
        return torch.cat([tensors[name].reshape(-1).float() for name in self.shapes])

    def load(self, network: nn.Module, vector: Tensor) -> None:
        tensors = network.state_dict()
        for name, view in self.views(vector).items():
            tensors[name].copy_(view)


def apply_update(theta: Tensor, updates: Tensor) -> Tensor:
    """θ + u for updates of the trainable part alone; the buffers stay as they are."""
    models = theta.expand(*updates.shape[:-1], -1).clone()
    models[..., : updates.shape[-1]] += updates
    return models


def fixed_tensors(network: nn.Module, layout: Layout) -> dict[str, Tensor]:
    """The parameters and buffers that are no part of the flat vector."""
    tensors = chain(network.named_parameters(), network.named_buffers())
    return {name: tensor for name, tensor in tensors if name not in layout.spans}


def frozen_parameters(network: nn.Module) -> list[Tensor]:
    return [parameter for parameter in network.parameters() if not parameter.requires_grad]


def copy_sharing(network: nn.Module, shared: Iterable[Tensor]) -> nn.Module:
    """A deep copy in which the `shared` tensors lie in the original's memory."""
    aliases = {
        id(t): nn.Parameter(t.detach(), False) if isinstance(t, nn.Parameter) else t for t in shared
    }
    return deepcopy(network, aliases)


def last_linear(network: nn.Module) -> str:
    """The name of the network's last linear layer, taken to be its classifier."""
    names = [name for name, module in network.named_modules() if isinstance(module, nn.Linear)]
    if not names:
        raise UserError(f"this method needs an nn.Linear layer; {type(network).__name__} has none")
    return names[-1]
