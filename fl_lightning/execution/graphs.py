"""CUDA graphs: many kernels for the price of one launch.

Destroying a graph ruins any capture that is under way, and frees a cuBLAS workspace that other
graphs of its stream still use. So this module alone holds the graphs, where no garbage collection
can reach them, and frees them only all together and between captures.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from weakref import ReferenceType, ref

import torch
from torch import Tensor

MOST_GRAPHS = 96  # of one function
MEMORY_SHARE = 0.25  # of the free memory, that one graph's own copies of its tensors may take

_Shapes = tuple[torch.Size, ...]


@dataclass
class _Captures:
    """One owner's graphs, which share a stream, a memory pool and the tensors that they work on."""

    stream: torch.cuda.Stream
    graphs: dict[_Shapes, tuple[torch.cuda.CUDAGraph, list[Tensor]]] = field(default_factory=dict)
    slots: dict[tuple[int, torch.Size], Tensor] = field(default_factory=dict)


_CAPTURES: dict[ReferenceType[Graphed], _Captures] = {}


def free_graphs() -> None:
    """Owners that go on capture theirs again."""
    if _CAPTURES:
        torch.cuda.synchronize()
        _CAPTURES.clear()


class Graphed:
    """Calls a function that works in place on its tensors; on CUDA, by replaying a graph.

    There is a graph for each set of shapes. Where there can be none, the function runs as it is,
    and `fell_back` is told why.
    """

    def __init__(
        self, function: Callable[..., None], fell_back: Callable[[str], None], enabled: bool = True
    ) -> None:
        self.function = function
        self.fell_back = fell_back
        self.enabled = enabled

    @property
    def graphs(self) -> dict[_Shapes, tuple[torch.cuda.CUDAGraph, list[Tensor]]]:
        captures = _CAPTURES.get(ref(self))
        return captures.graphs if captures else {}

    def __call__(self, *tensors: Tensor) -> None:
        shapes = tuple(tensor.shape for tensor in tensors)
        if self.enabled and tensors[0].is_cuda and shapes not in self.graphs:
            with torch.cuda.device(tensors[0].device):  # a capture uses the current one
                if reason := self._capture(shapes, tensors):
                    self.enabled = False
                    self.fell_back(reason)
        if shapes not in self.graphs:
            self.function(*tensors)
            return
        graph, slots = self.graphs[shapes]
        for slot, tensor in zip(slots, tensors, strict=True):
            slot.copy_(tensor)
        graph.replay()
        for slot, tensor in zip(slots, tensors, strict=True):
            tensor.copy_(slot)

    def _capture(self, shapes: _Shapes, tensors: tuple[Tensor, ...]) -> str | None:
        """Returns why there is no graph, if there is none."""
        if any(owner() is None for owner in _CAPTURES):
            free_graphs()
        if len(self.graphs) >= MOST_GRAPHS:
            return f"the batches have more than {MOST_GRAPHS} shapes"
        if sum(tensor.nbytes for tensor in tensors) > MEMORY_SHARE * torch.cuda.mem_get_info()[0]:
            return "too little memory is free"
        own = _CAPTURES.setdefault(ref(self), _Captures(torch.cuda.Stream()))
        for place, tensor in enumerate(tensors):
            if (place, tensor.shape) not in own.slots:
                own.slots[place, tensor.shape] = tensor.new_empty(tensor.shape)
        slots = [own.slots[place, t.shape].copy_(t) for place, t in enumerate(tensors)]
        # Libraries make a stream's handles and workspaces on a first call, which capture forbids.
        main = torch.cuda.current_stream()
        own.stream.wait_stream(main)
        with torch.cuda.stream(own.stream):
            self.function(*slots)
        main.wait_stream(own.stream)
        pool = next((graph.pool() for graph, _ in own.graphs.values()), None)
        graph = torch.cuda.CUDAGraph()
        try:
            with torch.cuda.graph(graph, pool, own.stream, capture_error_mode="thread_local"):
                self.function(*slots)
        except RuntimeError as error:
            torch.cuda.set_stream(main)
            free_graphs()  # along with the broken one
            return str(error).partition("\n")[0]
        own.graphs[shapes] = graph, slots
        return None
