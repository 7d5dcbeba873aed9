"""Networks. Any `nn.Module` that returns class logits will do as well."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from fl_lightning.core import memory, storage
from fl_lightning.core.errors import UserError
from fl_lightning.data.samples import DataSplits
from fl_lightning.networks.cnn import CNN
from fl_lightning.networks.huggingface import HuggingFace
from fl_lightning.networks.mlp import MLP
from fl_lightning.networks.resnet import ResNet8, ResNet18
from fl_lightning.networks.textcnn import TextCNN

__all__ = [
    "CNN",
    "FROM_DATA",
    "MLP",
    "HuggingFace",
    "ResNet8",
    "ResNet18",
    "TextCNN",
    "build",
    "from_data",
    "load_start",
    "require_logits",
]

FROM_DATA = ("num_classes", "input_shape", "vocabulary_size")
_RESHAPING = ("View", "Reshape", "Squeeze", "Select", "ConstantPad", "ToCopy")
_COPIES = 3  # of the cohort's updates that a round holds at the least


def from_data(factory: Callable[..., nn.Module], splits: DataSplits) -> dict[str, Any]:
    """Those of the arguments in `FROM_DATA` that `factory` names."""
    facts = (len(splits.classes) or 1, tuple(splits.train.inputs.shape[1:]), len(splits.vocabulary))
    wanted = inspect.signature(factory).parameters
    return {k: v for k, v in zip(FROM_DATA, facts, strict=True) if k in wanted}


def build(factory: Callable[[], nn.Module], cohort: int, device: torch.device) -> nn.Module:
    """Call `factory`, but stop it as soon as a cohort's updates could not fit on the device."""
    sizes: dict[int, int] = {}

    def count(module: nn.Module, name: str, parameter: nn.Parameter) -> None:
        if parameter.requires_grad and not isinstance(parameter, nn.UninitializedParameter):
            sizes[id(parameter)] = parameter.nbytes
        remedy = "lower model.clients_per_round or the network's size"
        size = _COPIES * cohort * sum(sizes.values())
        memory.require(size, f"the updates of {cohort} clients", remedy, device)

    if getattr(factory, "func", None) is HuggingFace:  # whose weights are frozen once loaded
        return factory()
    try:
        with nn.modules.module.register_module_parameter_registration_hook(count):
            return factory()
    except RuntimeError as error:
        if "allocate memory" not in str(error) and "overflow" not in str(error):
            raise
        raise UserError("the network does not fit in memory; lower its size") from error


@torch.inference_mode(False)
@torch.enable_grad()
def require_logits(network: nn.Module, inputs: Tensor) -> None:
    """Cross-entropy would squash probabilities a second time, and the network hardly learn."""
    outputs = network(inputs)
    last_step = outputs.grad_fn
    while type(last_step).__name__.startswith(_RESHAPING) and last_step:
        last_step = last_step.next_functions[0][0]
    sums_to_one = outputs.min() >= 0 and (outputs.sum(-1) - 1).abs().max() < 1e-4
    if sums_to_one or type(last_step).__name__.startswith("Sigmoid"):
        raise UserError(
            f"network {type(network).__name__} returns probabilities, but must return logits; "
            "remove its last softmax or sigmoid"
        )


def load_start(network: nn.Module, path: str) -> None:
    """Give the network the weights of a checkpoint or an export."""
    try:
        network.load_state_dict(storage.load_weights(Path(path)))
    except RuntimeError as error:
        why = " ".join(str(error).split("\n")[1].split())
        raise UserError(f"model.init_from holds another network: {why:.200}") from error
