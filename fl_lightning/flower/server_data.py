"""What the server tries models on."""

import torch
from torch import nn

from fl_lightning.core.errors import UserError
from fl_lightning.core.seeding import generator
from fl_lightning.data import Batch, Samples
from fl_lightning.federation.guard import PROBE_SAMPLES


def server_samples(
    network: nn.Module, holdout: Batch | None, input_shape: tuple[int, ...] | None
) -> Samples:
    """The holdout, or else noise. Labels stay floats only if they are a regression's targets."""
    if holdout is None and input_shape is None:
        raise UserError("Defended needs a holdout or, without server data, an input_shape")
    inputs, labels = holdout or _noise(network, input_shape or ())
    if not 0 < len(inputs) == len(labels) == labels.numel():
        raise UserError("holdout must be inputs and as many labels")
    samples = Samples(inputs, labels.flatten()).to(next(network.parameters()).device)
    if labels.is_floating_point() and _regresses(network, samples):
        return Samples(samples.inputs, samples.labels.float())
    return Samples(samples.inputs, samples.labels.long())


@torch.no_grad()
def _regresses(network: nn.Module, samples: Samples) -> bool:
    """Whole numbers are classes, if the network has an output for each."""
    labels = samples.labels
    if (labels % 1).any() or labels.min() < 0:
        return True
    return bool(labels.max() > 1) and network(samples.inputs[:1]).numel() == 1


def _noise(network: nn.Module, input_shape: tuple[int, ...]) -> Batch:
    """Tokens if the network begins with an embedding, and else numbers."""
    first = next(module for module in network.modules() if list(module.parameters(False)))
    shape = PROBE_SAMPLES, *input_shape
    labels = torch.zeros(PROBE_SAMPLES, dtype=torch.long)
    if isinstance(first, nn.Embedding | nn.EmbeddingBag):
        return torch.randint(first.num_embeddings, shape, generator=generator("probe")), labels
    return torch.randn(shape, generator=generator("probe")), labels
