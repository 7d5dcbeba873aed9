"""Reads what a client sent, trusting none of it."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import median

import numpy as np
import torch
from flwr.app import Array, Message
from torch import Tensor

_HEADER = 4096  # bytes that a NumPy file may take beyond its numbers


class Refused(Exception):
    """Why a reply gets no weight."""


def _tensor(name: str, array: Array, model: Tensor) -> Tensor:
    if len(array.data) > 2 * model.nbytes + _HEADER:
        raise Refused(f"{name} is too large")
    try:
        tensor = torch.from_numpy(np.require(array.numpy(), requirements=["C", "W"]))
    except Exception as error:  # foreign bytes fail in many ways
        raise Refused(f"{name} is not an array of numbers") from error
    if tensor.dtype != model.dtype or tensor.shape != model.shape:
        raise Refused(f"{name} is not {model.dtype} {tuple(model.shape)}")
    # The sum is the quick test. A mask holds infinities, and a finite tensor's sum may overflow.
    if not (tensor.sum().isfinite() or (tensor.isfinite() | (tensor == model.cpu())).all()):
        raise Refused(f"{name} is not finite")
    return tensor


def tensors(reply: Message, model: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The reply's state dict, if it has the keys, shapes and types of `model`."""
    if reply.has_error():
        raise Refused("it reported an error")
    records = list(reply.content.array_records.values())
    if len(records) != 1 or set(records[0]) != set(model):
        raise Refused("its arrays are not named as the model's")
    return {name: _tensor(name, records[0][name], tensor) for name, tensor in model.items()}


def metrics(reply: Message) -> dict[str, float]:
    """The reply's metrics that are single finite numbers."""
    records = [] if reply.has_error() else reply.content.metric_records.values()
    return {
        name: value
        for record in records
        for name, value in record.items()
        if isinstance(value, int | float) and abs(value) < 1e300
    }


def sample_count(reply: Message, key: str, most: int) -> int:
    count = metrics(reply).get(key, math.nan)
    if not 1 <= count <= most or count % 1:
        raise Refused(f"its {key} is not a whole number from 1 to {most}")
    return int(count)


def medians(replies: Sequence[Message]) -> dict[str, float]:
    """The median of each metric that most of the replies have."""
    values = defaultdict(list)
    for reply in replies:
        for name, value in metrics(reply).items():
            values[name].append(value)
    return {name: median(seen) for name, seen in values.items() if 2 * len(seen) > len(replies)}
