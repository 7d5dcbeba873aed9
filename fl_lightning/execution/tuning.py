"""Settings of the whole process, which the commands make and importing must not."""

import ctypes
import gc
import logging
import platform
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_NEEDLESS_ADVICE = (
    ".*LeafSpec",
    ".*sync_dist=True",  # every rank logs the same figures
    r".*add the following callbacks: \['RunFolder'\]",  # `test` writes no folder
)


@cache
def tune_process() -> None:
    """Use TF32 on GPUs, and keep freed memory, which every step would otherwise fault in anew."""
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    for advice in _NEEDLESS_ADVICE:
        warnings.filterwarnings("ignore", advice)
    gc.freeze()  # what has been imported need not be searched for garbage again
    torch.backends.cuda.matmul.allow_tf32 = True
    if platform.libc_ver()[0] == "glibc":
        for setting in (_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD):
            ctypes.CDLL(None).mallopt(setting, 2**30)


@contextmanager
def threads(count: int | None) -> Iterator[None]:
    """Compute on this many threads for a while. The order of sums, and so rounding, follows it."""
    before = torch.get_num_threads()
    torch.set_num_threads(count or before)
    try:
        yield
    finally:
        torch.set_num_threads(before)
