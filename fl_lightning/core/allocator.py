"""glibc's allocator, tuned for large tensors that come and go. Elsewhere this does nothing."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

import psutil

_LIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_GLIBC_MMAP_THRESHOLD = 2**25  # where glibc's own adjustment ends; it trims at twice this
_KEPT = 2**30  # bytes
_GROWTH = 2**26  # bytes, after which free memory is handed back


@contextmanager
def keeping_freed_memory() -> Iterator[None]:
    """Every step would otherwise fault it in anew."""
    if _LIBC:
        _LIBC.mallopt(_M_MMAP_THRESHOLD, _KEPT)
        _LIBC.mallopt(_M_TRIM_THRESHOLD, _KEPT)
    try:
        yield
    finally:
        if _LIBC:
            _LIBC.mallopt(_M_TRIM_THRESHOLD, 2 * _GLIBC_MMAP_THRESHOLD)
            _LIBC.mallopt(_M_MMAP_THRESHOLD, _GLIBC_MMAP_THRESHOLD)
            _LIBC.malloc_trim(0)


class Trimmer:
    """Call it after each round. It hands free memory back whenever the process has grown.

    What a defence remembers of new clients lands between a round's large tensors, whose places
    are then never used again.
    """

    def __init__(self) -> None:
        self._usual: int | None = None

    def __call__(self) -> None:
        now = psutil.Process().memory_info().rss
        self._usual = self._usual or now
        if _LIBC and now > self._usual + _GROWTH:
            _LIBC.malloc_trim(0)
            self._usual = None
