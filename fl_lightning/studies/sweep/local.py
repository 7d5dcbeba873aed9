"""Runs cells in worker processes on this machine."""

import os
import signal
import sys
import threading
from collections.abc import Generator, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from multiprocessing import (
    active_children,
    forkserver,
    get_context,
    parent_process,
    resource_tracker,
)
from multiprocessing.context import BaseContext
from queue import SimpleQueue
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # a new worker imports this file, and must ignore Ctrl-C before it imports torch
    from fl_lightning.studies.sweep.cell_run import CellRun

Outcomes = Generator[tuple["CellRun", str | None]]


def prepare_workers() -> BaseContext:
    """How workers on CPUs are started.

    On Linux they are copies of one process that has imported the package. The first call starts
    that process, and does not wait for it.
    """
    if sys.platform != "linux":
        return get_context("spawn")
    forkserver.set_forkserver_preload(["fl_lightning.studies.sweep.cell_run"])
    resource_tracker.ensure_running()  # first, since it unblocks the signal
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})  # which it inherits
    forkserver.ensure_running()
    signal.pthread_sigmask(signal.SIG_SETMASK, before)
    return get_context("forkserver")


def _start_worker(environment: dict[str, str]) -> None:
    def end_with_parent() -> None:
        parent = parent_process()
        assert parent is not None
        parent.join()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides what Ctrl-C ends
    os.environ.clear()
    os.environ.update(environment)
    threading.Thread(target=end_with_parent, daemon=True).start()


def _gpus() -> list[str]:
    import torch

    count = torch.cuda.device_count()
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return visible.split(",")[:count] if visible else [str(index) for index in range(count)]


def run_locally(runs: Sequence[CellRun], workers: int | None) -> Outcomes:
    """Each run as it ends, and why it failed. By default a worker for each GPU, or else core.

    Each worker is a pool of its own, since a process that dies takes its whole pool down.
    """
    gpus = _gpus()
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    count = min(workers or len(gpus) or cores or 1, len(runs))

    def pool(slot: int) -> ProcessPoolExecutor:
        gpu = {"CUDA_VISIBLE_DEVICES": gpus[slot % len(gpus)]} if gpus else {}
        context = get_context("spawn") if gpus else prepare_workers()  # a copy cannot use CUDA
        return ProcessPoolExecutor(1, context, _start_worker, (os.environ | gpu,))

    pools = [pool(slot) for slot in range(count)]
    idle = SimpleQueue[int]()
    for slot in range(count):
        idle.put(slot)

    def send(run: CellRun) -> tuple[CellRun, str | None]:
        slot = idle.get()
        try:
            return run, pools[slot].submit(run).result()
        except BrokenProcessPool:
            pools[slot] = pool(slot)
            return run, "its process died, perhaps for lack of memory"
        finally:
            idle.put(slot)

    senders = ThreadPoolExecutor(count)
    others = set(active_children())
    try:
        yield from (done.result() for done in as_completed([senders.submit(send, r) for r in runs]))
    finally:
        senders.shutdown(wait=False, cancel_futures=True)
        for worker in set(active_children()) - others:
            worker.terminate()  # one that is training finishes its round and saves
        for executor in (senders, *pools):
            executor.shutdown()
