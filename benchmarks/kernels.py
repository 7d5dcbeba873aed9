"""Times each hand-written kernel beside the library call that it replaces."""

import contextlib
import timeit

import torch
from torch.nn.functional import cross_entropy

from fl_lightning.core import geometry
from fl_lightning.execution import lowering, precision
from fl_lightning.experiment import process
from fl_lightning.networks import CNN

CPU = torch.device("cpu")


def milliseconds(call, context=contextlib.nullcontext) -> float:
    with context():
        return 1000 * min(timeit.repeat(call, number=5, repeat=7)) / 5


def row(name: str, ours: float, theirs: float) -> None:
    print(f"| {name} | {ours:.1f} | {theirs:.1f} | {ours / theirs:.2f} |", flush=True)


def training(network: torch.nn.Module):
    inputs = torch.randn(64, 1, 28, 28)
    labels = torch.arange(64) % 10
    return lambda: cross_entropy(network(inputs), labels).backward()


def inversion(network: torch.nn.Module):
    inputs = torch.randn(16, 1, 28, 28, requires_grad=True)

    def step() -> None:
        loss = cross_entropy(network(inputs), torch.arange(16) % 10)
        gradients = torch.autograd.grad(loss, network.parameters(), create_graph=True)
        torch.autograd.grad(gradients, inputs, [gradient.detach() for gradient in gradients])

    return step


def networks() -> None:
    def exact():
        return precision.computing(CPU, True, False)

    def rounded():
        return precision.computing(CPU, True, True)

    native = lowering.channels_last(CNN())
    lowered = lowering.lower(CNN())
    step = training(lowered)
    if precision.onednn_is_exact():
        row("Products by oneDNN, a training step", milliseconds(step, exact), milliseconds(step))
    for name, work, other, context in (
        ("Winograd tile, a training step", training, native, exact),
        ("Winograd tile, an inversion step", inversion, native, exact),
        ("Fourier tile in bfloat16, a training step", training, native, rounded),
    ):
        if context is exact or precision.has_bfloat16(CPU):
            row(name, milliseconds(work(lowered), context), milliseconds(work(other), context))


def rows() -> None:
    updates = torch.randn(100, 710_000)
    weights = torch.rand(100)
    block = geometry.blocks(updates)[0]
    for name, ours, theirs in (
        ("Sorting by NumPy", lambda: geometry.sort(block), lambda: block.sort(0)),
        (
            "Scaling into huge pages",
            lambda: geometry.scaled(updates, weights),
            lambda: updates * weights[:, None],
        ),
    ):
        row(name, milliseconds(ours), milliseconds(theirs))


def allocator() -> None:
    """It goes first, since a process cannot wholly undo it."""
    network = lowering.lower(CNN())
    images = torch.randn(250, 1, 28, 28)
    evaluate = torch.no_grad()(lambda: network(images))
    without = milliseconds(evaluate)
    row("Keeping freed memory, 250 predictions", milliseconds(evaluate, process.running), without)


if __name__ == "__main__":
    print("| Milliseconds | With | Without | Ratio |\n" + "| --- " * 4 + "|")
    allocator()
    with process.running():
        networks()
    rows()
