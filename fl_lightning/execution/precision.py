"""In what type, and by which library, a network's products are computed."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

import torch

from fl_lightning.core.errors import UserError

_ONEDNN_PRODUCTS: Any = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]


def wants_bfloat16(precision: str) -> bool:
    """From the Trainer's option, of which two values are supported."""
    if precision not in ("32-true", "bf16-mixed"):
        raise UserError(f"trainer.precision is {precision}, but must be 32-true or bf16-mixed")
    return precision == "bf16-mixed"


@contextmanager
def full_precision() -> Iterator[None]:
    """Undo the Trainer's autocast, which would round sums, distances and cues as well."""
    with ExitStack() as stack:
        for device in filter(torch.is_autocast_enabled, ("cpu", "cuda")):
            stack.enter_context(torch.autocast(device, enabled=False))
        yield


def has_bfloat16(device: torch.device) -> bool:
    """Whether the device computes in bfloat16, and does not merely emulate it."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.ops.mkldnn._is_mkldnn_bf16_supported() and any(
        _cpu_has(feature) for feature in ("avx512_bf16", "amx_bf16", "bf16")
    )


def _cpu_has(feature: str) -> bool:
    return bool(torch.cpu.get_capabilities().get(feature))


@contextmanager
def _products_by_onednn() -> Iterator[None]:
    before = _ONEDNN_PRODUCTS.fp32_precision
    _ONEDNN_PRODUCTS.fp32_precision = "bf16"
    try:
        yield
    finally:
        _ONEDNN_PRODUCTS.fp32_precision = before


@cache
def onednn_is_exact() -> bool:
    """Whether allowing bfloat16 in float32 products changes only who computes them.

    It sends them from MKL, which uses no AVX-512 on AMD's CPUs, to oneDNN, which does. oneDNN takes
    up the offer of less precision only on a CPU with AMX.
    """
    if not (_cpu_has("avx512_bf16") and has_bfloat16(torch.device("cpu"))) or _cpu_has("amx_bf16"):
        return False
    every_bit = torch.full((256, 256), 1 + 2**-23)
    with _products_by_onednn(), full_precision():
        return torch.equal(every_bit @ torch.eye(256), every_bit)


@contextmanager
def computing(device: torch.device, large_products: bool, bfloat16: bool) -> Iterator[None]:
    """The fastest exact products or, if asked, bfloat16's. A call to oneDNN costs a small one more
    than it saves."""
    with torch.autocast(device.type, torch.bfloat16, bfloat16, cache_enabled=False):
        if large_products and device.type == "cpu" and onednn_is_exact():
            with _products_by_onednn():
                yield
        else:
            yield
