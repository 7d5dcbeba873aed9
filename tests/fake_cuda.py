"""A device that computes on the CPU, and keeps CUDA's rules on mixing devices and on capture.

It cannot see streams, cuDNN, NCCL or rounding.
"""

import traceback
import weakref
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace
from unittest import mock

import torch
from torch._C import _functorch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from fl_lightning.execution.graphs import free_graphs

GPU, CPU = torch.device("cuda", 0), torch.device("cpu")
READS = {"tolist", "item", "__bool__", "__int__", "__float__", "__index__"}
UNTOUCHED = {"__set__", "_parse_to", "_has_compatible_shallow_copy_type", "device"}
NEEDS_HOST = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


def tensors_in(*trees):
    return [leaf for leaf in tree_leaves(trees) if isinstance(leaf, torch.Tensor)]


def storage_of(tensor):
    with torch._C.DisableTorchFunction():
        while _functorch.is_functorch_wrapped_tensor(tensor):
            tensor = _functorch.get_unwrapped(tensor)
        return tensor.untyped_storage()


class Generator(torch.Generator):
    def __new__(cls, device="cpu"):
        return super().__new__(cls)

    def __init__(self, device="cpu"):
        self.on_gpu = torch.device(device).type == "cuda"


class Device(TorchFunctionMode):
    """A tensor is on the device if its storage is. `faults` holds each rule that was broken."""

    def __init__(self):
        super().__init__()
        self.storages, self.faults = weakref.WeakSet(), set()
        self.capturing, self.replays, self.free_bytes = False, 0, 2**34

    def holds(self, tensor):
        return storage_of(tensor) in self.storages

    def fault(self, rule):
        frames = [f for f in traceback.extract_stack() if "/fl_lightning/" in f.filename]
        self.faults.add(f"{rule} at {frames[-1].filename}:{frames[-1].lineno}" if frames else rule)

    def placed(self, result, on_gpu, but=()):
        for storage in map(storage_of, tensors_in(result) if on_gpu else ()):
            if not any(storage is storage_of(tensor) for tensor in but):
                self.storages.add(storage)
        return result

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = getattr(function, "__name__", ""), dict(kwargs or {})
        if name == "__get__":
            return self.attribute(function, args[0])
        if name in UNTOUCHED:
            return function(*args, **kwargs)
        if name in ("to", "cpu", "cuda"):
            return self.moved(name, args[0], [*args[1:], *kwargs.values()], kwargs.get("copy"))
        tensors = tensors_in(args, kwargs)
        on_host = [tensor for tensor in tensors if not self.holds(tensor)]
        on_gpu = self.checked(name, args, kwargs, len(on_host) < len(tensors), on_host)
        return self.placed(function(*args, **kwargs), on_gpu, but=on_host)

    def attribute(self, getter, tensor):
        name, on_gpu = getattr(getter.__self__, "__name__", ""), self.holds(tensor)
        answers = {"device": GPU if on_gpu else CPU, "is_cuda": on_gpu, "is_cpu": not on_gpu}
        return (
            answers[name]
            if name in answers
            else self.placed(getter(tensor), on_gpu and name == "grad")
        )

    def moved(self, name, tensor, targets, copy):
        was_on_gpu = self.holds(tensor)
        on_gpu, dtype = {"cpu": False, "cuda": True}.get(name, was_on_gpu), tensor.dtype
        for target in targets:
            if isinstance(target, torch.Tensor):
                on_gpu, dtype = self.holds(target), target.dtype
            elif isinstance(target, torch.dtype):
                dtype = target
            elif isinstance(target, str | torch.device):
                on_gpu = torch.device(target).type == "cuda"
        if on_gpu != was_on_gpu and self.capturing:
            self.fault("a copy to or from the host in a capture")
        return self.placed(tensor.to(dtype, copy=bool(copy) or on_gpu != was_on_gpu), on_gpu)

    def checked(self, name, args, kwargs, any_on_gpu, on_host):
        """Whether the result is on the device."""
        on_gpu = any_on_gpu
        if any_on_gpu and name in ("numpy", "__array__"):
            self.fault("NumPy on the device")
        if any_on_gpu and name in READS and self.capturing:
            self.fault("a read in a capture")
        if kwargs.get("device") is not None:
            on_gpu, kwargs["device"] = torch.device(kwargs["device"]).type == "cuda", "cpu"
        elif name in ("__getitem__", "__setitem__"):
            on_gpu = self.holds(args[0])
            self.check_indexing(on_gpu, args[1], args[2:])
        elif (
            name.endswith(("_like", "_as"))
            or name.startswith("new_")
            or name in ("copy_", "__deepcopy__")
        ):
            on_gpu = self.holds(tensors_in(args, kwargs)[0])
        elif any_on_gpu and any(tensor.dim() for tensor in on_host):
            self.fault(f"two devices in {name}")
        if (drawn := kwargs.get("generator")) and getattr(drawn, "on_gpu", False) != on_gpu:
            self.fault(f"another device's generator in {name}")
        return on_gpu

    def check_indexing(self, on_gpu, index, values):
        parts = index if isinstance(index, tuple) else (index,)
        if not on_gpu and any(self.holds(part) and part.dim() for part in tensors_in(parts)):
            self.fault("a device's index into the host's tensor")
        scattered = any(isinstance(part, list | torch.Tensor) for part in parts)
        if scattered and any(v.dim() and self.holds(v) != on_gpu for v in tensors_in(values)):
            self.fault("values scattered from another device")


class Graph(TorchDispatchMode):
    """Replays the operations that it saw, on the tensors that it saw."""

    def __init__(self, device):
        super().__init__()
        self.device, self.operations = device, []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if {*operation.tags} & {*NEEDS_HOST, torch.Tag.nondeterministic_seeded}:
            self.device.fault(f"{operation} in a capture")
        result = operation(*args, **kwargs or {})
        if not operation.is_view:
            self.operations.append((operation, args, kwargs or {}, result))
        return result

    def pool(self):
        return None

    def replay(self):
        self.device.replays += 1
        with torch._C.DisableTorchFunction(), torch.no_grad():
            for operation, args, kwargs, result in self.operations:
                anew = tensors_in(operation(*args, **kwargs))
                for old, new in zip(tensors_in(result), anew, strict=True):
                    if storage_of(old) is not storage_of(new):
                        old.data.copy_(new)

    def __del__(self):
        if self.device.capturing:
            self.device.fault("a graph destroyed in another's capture")


@contextmanager
def fake_cuda():
    device = Device()

    @contextmanager
    def capture(graph, *args, **kwargs):
        device.capturing = True
        try:
            with graph:
                yield
        finally:
            device.capturing = False

    def stream():
        return SimpleNamespace(wait_stream=lambda other: None)

    stand_ins = {
        "CUDAGraph": lambda: Graph(device),
        "graph": capture,
        "mem_get_info": lambda: (device.free_bytes, 2**34),
        "get_device_properties": lambda _: SimpleNamespace(total_memory=2**34),
        **dict.fromkeys(("Stream", "current_stream"), stream),
        **dict.fromkeys(("stream", "device", "set_stream", "synchronize"), nullcontext),
    }
    with (
        mock.patch.multiple(torch.cuda, **stand_ins),
        mock.patch.object(torch, "Generator", Generator),
        device,
    ):
        try:
            yield device
        finally:
            free_graphs()
