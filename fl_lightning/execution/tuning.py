"""Settings of the whole process, which the command line makes and a library must not."""

import ctypes
import gc
import platform

import torch

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def tune_process() -> None:
    """Use TF32 on GPUs, and keep freed memory, which every step would otherwise fault in anew."""
    gc.freeze()  # what has been imported need not be searched for garbage again
    torch.backends.cuda.matmul.allow_tf32 = True
    if platform.libc_ver()[0] == "glibc":
        for setting in (_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD):
            ctypes.CDLL(None).mallopt(setting, 2**30)
