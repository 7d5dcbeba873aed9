"""A round as a researcher would write it in plain PyTorch: one client after another."""

from copy import deepcopy
from dataclasses import dataclass

import torch
from torch.nn.functional import cosine_similarity, cross_entropy
from torch.nn.utils import parameters_to_vector, vector_to_parameters


@dataclass
class PlainLoop:
    """The inputs are standardised tensors already, so none of its time goes to loading."""

    model: torch.nn.Module
    shards: list
    test: tuple
    optimizer: str = "SGD"
    lr: float = 0.05
    batch_size: int = 64

    def train(self, invert: bool = False) -> None:
        start = parameters_to_vector(self.model.parameters()).detach()
        total = torch.zeros_like(start)
        for inputs, labels in self.shards:
            client = deepcopy(self.model).train()
            optimizer = getattr(torch.optim, self.optimizer)(client.parameters(), self.lr)
            for batch in torch.randperm(len(labels)).split(self.batch_size):
                optimizer.zero_grad()
                cross_entropy(client(inputs[batch]), labels[batch]).backward()
                optimizer.step()
            update = parameters_to_vector(client.parameters()).detach() - start
            total += len(labels) * update
            if invert:
                _invert(client, -update)
        samples = sum(len(labels) for _, labels in self.shards)
        vector_to_parameters(start + total / samples, self.model.parameters())

    def train_and_invert(self) -> None:
        self.train(invert=True)

    @torch.no_grad()
    def evaluate(self, memory_format=torch.contiguous_format) -> tuple[float, float]:
        model = deepcopy(self.model).eval().to(memory_format=memory_format)
        inputs, labels = self.test
        logits = torch.cat([model(batch) for batch in inputs.split(250)])
        accuracy = (logits.argmax(1) == labels).float().mean()
        return accuracy.item(), cross_entropy(logits, labels).item()

    def evaluate_channels_last(self) -> None:
        self.evaluate(torch.channels_last)

    def train_and_evaluate(self) -> None:
        self.train()
        self.evaluate()


def _invert(model: torch.nn.Module, target: torch.Tensor) -> None:
    """As the AdaAggRL paper describes it, for Fashion-MNIST."""
    images = target.new_zeros(16, 1, 28, 28).requires_grad_()
    logits = torch.randn(16, 10, device=target.device).requires_grad_()
    optimizer = torch.optim.Adam([images, logits], 0.05)
    for _ in range(30):
        loss = cross_entropy(model(images), logits.softmax(1))
        gradients = torch.autograd.grad(loss, model.parameters(), create_graph=True)
        cosine = cosine_similarity(torch.cat([g.flatten() for g in gradients]), target, 0)
        variation = images.diff(dim=2).abs().mean() + images.diff(dim=3).abs().mean()
        optimizer.zero_grad()
        (1 - cosine + 1e-4 * variation).backward(inputs=[images, logits])
        images.grad.sign_()
        optimizer.step()
        images.data.clamp_(-0.81, 2.02)
