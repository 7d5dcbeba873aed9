"""A tiny transformer, which stands in for the pretrained models that users fine-tune."""

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from fl_lightning.data import Samples

_WIDTH = 32
_LORA_GAIN = 2  # α / r
_PRETRAINING = 40, 32, 5e-3  # steps, their batch size, and Adam's learning rate


class _Adapted(nn.Module):
    """A frozen layer with LoRA."""

    def __init__(self, base: nn.Module, rank: int, trains_a: bool) -> None:
        super().__init__()
        self.base = base
        self.a = nn.Linear(_WIDTH, rank, bias=False).requires_grad_(trains_a)
        self.b = nn.Linear(rank, _WIDTH, bias=False)
        nn.init.zeros_(self.b.weight)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.base(inputs) + _LORA_GAIN * self.b(self.a(inputs))


class _Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.query: nn.Module = nn.Linear(_WIDTH, _WIDTH)
        self.key = nn.Linear(_WIDTH, _WIDTH)
        self.value: nn.Module = nn.Linear(_WIDTH, _WIDTH)
        self.mix = nn.Sequential(nn.Linear(_WIDTH, _WIDTH), nn.GELU(), nn.Linear(_WIDTH, _WIDTH))
        self.norm = nn.LayerNorm(_WIDTH)

    def forward(self, tokens: Tensor) -> Tensor:
        attention = (self.query(tokens) @ self.key(tokens).mT / _WIDTH**0.5).softmax(-1)
        tokens = tokens + attention @ self.value(tokens)
        return self.norm(tokens + self.mix(tokens))


class Transformer(nn.Module):
    """Its tokens are words, or without a vocabulary the rows of a picture."""

    def __init__(self, shape: tuple[int, ...], words: int, classes: int) -> None:
        super().__init__()
        rows = nn.Sequential(nn.Flatten(1, 2), nn.Linear(shape[-1], _WIDTH))
        self.embedding = nn.Embedding(words, _WIDTH) if words else rows
        self.positions = nn.Parameter(0.3 * torch.randn(shape[-1], _WIDTH))
        self.blocks = nn.Sequential(_Block(), _Block())
        self.head = nn.Linear(_WIDTH, classes)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.head(self.blocks(self.embedding(inputs) + self.positions).mean(1))

    def pretrain(self, samples: Samples) -> None:
        """Briefly, and then with a new head."""
        steps, batch_size, lr = _PRETRAINING
        optimizer = torch.optim.Adam(self.parameters(), lr)
        for rows in torch.randint(len(samples), (steps, batch_size)):
            inputs, labels = samples[rows].batch()
            cross_entropy(self(inputs), labels).backward()
            optimizer.step()
            optimizer.zero_grad()
        self.head.reset_parameters()

    def adapt(self, rank: int, trains_a: bool) -> None:
        """From now on only the head trains, and adapters on the queries and values."""
        self.requires_grad_(False)
        self.head.requires_grad_(True)
        for block in self.blocks:
            block.query = _Adapted(block.get_submodule("query"), rank, trains_a)
            block.value = _Adapted(block.get_submodule("value"), rank, trains_a)
