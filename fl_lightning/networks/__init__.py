"""Networks. Any `nn.Module` that returns class logits will do as well."""

import inspect
from collections.abc import Callable

from torch import nn

from fl_lightning.data.samples import Corpus
from fl_lightning.networks.cnn import CNN
from fl_lightning.networks.resnet import ResNet18
from fl_lightning.networks.textcnn import TextCNN

__all__ = ["CNN", "FROM_DATA", "ResNet18", "TextCNN", "build"]

FROM_DATA = ("num_classes", "input_shape", "vocabulary_size")


def build(factory: Callable[..., nn.Module], corpus: Corpus) -> nn.Module:
    """Call `factory` with those of the arguments in `FROM_DATA` that it names."""
    facts = (len(corpus.classes), tuple(corpus.train.inputs.shape[1:]), len(corpus.vocabulary))
    wanted = inspect.signature(factory).parameters
    return factory(**{k: v for k, v in zip(FROM_DATA, facts, strict=True) if k in wanted})
