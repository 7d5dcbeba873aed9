"""Makes any network take the data's inputs and give the task's outputs."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from fl_lightning.core.errors import UserError
from fl_lightning.data.samples import Batch
from fl_lightning.tasks import Task


@torch.no_grad()
def materialize(network: nn.Module, inputs: Tensor) -> None:
    """Give lazy layers their shapes."""
    if any(nn.parameter.is_lazy(tensor) for tensor in network.state_dict(keep_vars=True).values()):
        training = network.training
        _call_or_refuse(network, lambda: network.eval()(inputs), inputs)
        network.train(training)


@torch.no_grad()
def adapt(network: nn.Module, task: Task, inputs: Tensor) -> int:
    """Add hooks to a network in evaluation mode, and return how many outputs it has.

    In training mode it returns what it did, since a client may want more than the outputs.
    """
    network.register_forward_hook(partial(_as_outputs, task))
    dtype = next(network.parameters()).dtype
    if inputs.is_floating_point() and dtype != inputs.dtype:
        try:
            network(inputs)
        except RuntimeError:
            network.register_forward_pre_hook(partial(_as_type, dtype))
    return _call_or_refuse(network, lambda: network(inputs), inputs).shape[1]


def _as_outputs(task: Task, network: nn.Module, arguments: tuple[Tensor], returned: Any) -> Any:
    return returned if network.training else task.outputs(returned, len(arguments[0]))


def _as_type(dtype: torch.dtype, network: nn.Module, arguments: tuple[Tensor]) -> Tensor:
    return arguments[0].to(dtype)


def _call_or_refuse(network: nn.Module, call: Callable[[], Tensor], inputs: Tensor) -> Tensor:
    try:
        return call()
    except (RuntimeError, IndexError) as error:
        raise UserError(
            f"network {type(network).__name__} cannot take this data's inputs, of shape "
            f"{tuple(inputs.shape[1:])}: {error}"
        ) from error


@torch.no_grad()
def trains_on_one_sample(network: nn.Module, inputs: Tensor) -> bool:
    """BatchNorm does not, where a sample gives it one value. The network is changed."""
    try:
        with torch.random.fork_rng([]):
            network.train()(inputs[:1])
    except ValueError:
        return False
    return True


def without_single_samples(batches: list[Batch]) -> list[Batch]:
    """A batch of one sample joins the batch before it, or else is doubled."""
    joined: list[Batch] = []
    for inputs, labels in batches:
        if len(labels) == 1:
            other_inputs, other_labels = joined.pop() if joined else (inputs, labels)
            inputs = torch.cat([other_inputs, inputs])
            labels = torch.cat([other_labels, labels])
        joined.append((inputs, labels))
    return joined
