"""TextCNN: Kim, EMNLP 2014."""

import torch
from torch import Tensor, nn

from fl_lightning.core.errors import UserError, check_range
from fl_lightning.networks.base import Network

_WIDTHS = (3, 4, 5)
_GAIN = 30
_DEVIATION = 0.1


class _Embedding(nn.Embedding):
    """A word's gradient is tiny, so plain SGD hardly moves it. Storing the table small and reading
    it with a gain raises its learning rate alone, by the gain's square."""

    def reset_parameters(self) -> None:
        super().reset_parameters()
        self.weight.data *= _DEVIATION / _GAIN

    def forward(self, input: Tensor) -> Tensor:
        return _GAIN * super().forward(input)


class TextCNN(Network):
    """Convolutions of widths 3, 4 and 5 over word embeddings, and their maxima over positions.

    Args:
        embedding: Numbers for each word; they start at random.
        filters: For each width.
        dropout: Before the last layer.
    """

    def __init__(
        self,
        embedding: int = 100,
        filters: int = 100,
        dropout: float = 0.5,
        num_classes: int = 2,
        vocabulary_size: int = 20_002,
    ) -> None:
        super().__init__()
        if not vocabulary_size:
            raise UserError("network TextCNN needs a text data set")
        check_range("network.embedding", embedding, 1)
        check_range("network.filters", filters, 1)
        check_range("network.dropout", dropout, 0, 1)
        self.embedding = _Embedding(vocabulary_size, embedding, padding_idx=0)
        self.convolutions = nn.ModuleList(nn.Conv1d(embedding, filters, w) for w in _WIDTHS)
        self.dropout = nn.Dropout(dropout)
        self.classifier = nn.Linear(len(_WIDTHS) * filters, num_classes)

    def forward(self, tokens: Tensor) -> Tensor:
        words = self.embedding(tokens).mT.contiguous()
        peaks = [convolution(words).max(-1).values for convolution in self.convolutions]
        return self.classifier(self.dropout(torch.cat(peaks, 1).relu()))
