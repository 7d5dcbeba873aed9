"""CUDA graphs: many kernels for the price of one launch."""

import warnings
from collections.abc import Callable

import torch
from torch import Tensor

_Shapes = tuple[torch.Size, ...]


class Graphed:
    """Calls a function that works in place on its tensors; on CUDA, by replaying a graph.

    There is a graph for each of the first `limit` sets of shapes, all in one memory pool. Other
    shapes, and functions that cannot be captured, run as they are.
    """

    def __init__(self, function: Callable[..., None], limit: int = 96) -> None:
        self.function = function
        self.limit = limit
        self._graphs: dict[_Shapes, tuple[torch.cuda.CUDAGraph, list[Tensor]]] = {}
        self._slots: dict[tuple[int, torch.Size], Tensor] = {}

    def __call__(self, *tensors: Tensor) -> None:
        shapes = tuple(tensor.shape for tensor in tensors)
        if tensors[0].is_cuda and shapes not in self._graphs and len(self._graphs) < self.limit:
            self._capture(shapes, tensors)
        if shapes not in self._graphs:
            self.function(*tensors)
            return
        graph, slots = self._graphs[shapes]
        for slot, tensor in zip(slots, tensors, strict=True):
            slot.copy_(tensor)
        graph.replay()
        for slot, tensor in zip(slots, tensors, strict=True):
            tensor.copy_(slot)

    def _capture(self, shapes: _Shapes, tensors: tuple[Tensor, ...]) -> None:
        slots = [
            self._slots.setdefault((place, t.shape), t.new_empty(t.shape)).copy_(t)
            for place, t in enumerate(tensors)
        ]
        # Libraries make their handles and workspaces on a first call, which capture forbids.
        main = torch.cuda.current_stream()
        side = torch.cuda.Stream()
        side.wait_stream(main)
        with torch.cuda.stream(side):
            self.function(*slots)
        main.wait_stream(side)
        pool = next((graph.pool() for graph, _ in self._graphs.values()), None)
        graph = torch.cuda.CUDAGraph()
        try:
            with torch.cuda.graph(graph, pool=pool, capture_error_mode="thread_local"):
                self.function(*slots)
        except RuntimeError as error:
            warnings.warn(f"running without CUDA graphs: {error}", stacklevel=2)
            torch.cuda.set_stream(main)
            self.limit = 0
        else:
            self._graphs[shapes] = graph, slots
