"""How many clients to run at once."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from fl_lightning.core import memory
from fl_lightning.core.seeding import seeded


@contextmanager
def measuring_memory() -> Iterator[Callable[[], int]]:
    """Yields a function that gives the bytes which autograd has kept for backward passes."""
    sizes: dict[int, int] = {}

    def note(tensor: Tensor) -> Tensor:
        storage = tensor.untyped_storage()
        sizes[storage.data_ptr()] = storage.nbytes()
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        yield lambda: sum(sizes.values())


@torch.enable_grad()
def bytes_for_a_sample(network: nn.Module, inputs: Tensor) -> int:
    """What autograd keeps for one more sample, and so without the weights."""

    def kept(count: int) -> int:
        with measuring_memory() as used, seeded("trial"):
            network(inputs[[0] * count])
        return used()

    return max(1, kept(3) - kept(2))


def capacity(bytes_each: int, device: torch.device) -> int:
    """Clients that fit at once. Peak use is about three times what autograd keeps."""
    budget = 2**27 + 2**26
    if device.type == "cuda":
        budget = memory.total(device) // 8
    return max(1, budget // max(1, bytes_each))


def chunks[T](items: Sequence[T], most: int) -> list[Sequence[T]]:
    """The fewest runs of at most `most` items, as even as they can be."""
    count = -(-len(items) // most)
    return [items[i * len(items) // count : (i + 1) * len(items) // count] for i in range(count)]


def slices(rows: Tensor, numbers_each: int) -> list[slice]:
    """Runs of rows that are few enough to keep a dozen copies of."""
    numbers = 2**22 if rows.is_cpu else 2**27
    runs = chunks(range(len(rows)), max(1, numbers // numbers_each))
    return [slice(run[0], run[-1] + 1) for run in runs]


def in_slices(
    work: Callable[[slice], dict[str, Tensor]], rows: Tensor, numbers_each: int
) -> dict[str, Tensor]:
    """The results of `work` on each of `slices`, joined by name.

    They are written in place. Many small results, each kept between large temporaries, would stop
    the allocator from using that memory again.
    """
    whole: dict[str, Tensor] = {}
    for some in slices(rows, numbers_each):
        for name, part in work(some).items():
            if name not in whole:
                whole[name] = part.new_empty(len(rows), *part.shape[1:])
            whole[name][some] = part
    return whole
