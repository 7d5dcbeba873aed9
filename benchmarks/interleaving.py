"""Times a real run's rounds in turn with a plain loop's, so that a machine's drift hits both.

The plain loop gets the run's network, cohort and test set, and a process of its own with
PyTorch's default settings.
"""

import contextlib
import io
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from copy import deepcopy
from functools import cache
from multiprocessing import get_context
from statistics import median

import torch
from lightning.pytorch import Callback
from plain import PlainLoop

import fl_lightning

WARM_UP = 1  # rounds


@cache
def other_process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, get_context("spawn"))


def _receive(plain: bytes, threads: int) -> None:
    global _plain
    _plain = torch.load(io.BytesIO(plain), weights_only=False)
    torch.set_num_threads(threads)


def _time(work: str) -> float:
    start = time.perf_counter()
    getattr(_plain, work)()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - start


def plain_loop(loop) -> PlainLoop:
    client = loop.federation.executor.client
    shards = [loop.federation.shards[k].batch() for k in loop.federation.draw(0).clients]
    network = deepcopy(loop.network)
    test = loop.test_set.batch()
    return PlainLoop(network, shards, test, client._optimizer, client.lr, client.batch_size)


class InTurn(Callback):
    """Our round is all the time from one round's start to the next one's, files included."""

    latest = None

    def __init__(self, work: str, phase: str | None = None) -> None:
        self.work = work
        self.phase = phase
        self.pairs: list[tuple[float, float]] = []
        self.started = None
        InTurn.latest = self

    def on_train_start(self, trainer, pl_module) -> None:
        torch.save(plain_loop(pl_module), plain := io.BytesIO())
        other_process().submit(_receive, plain.getvalue(), torch.get_num_threads()).result()

    def on_train_epoch_start(self, trainer, pl_module) -> None:
        if self.started:
            ours = time.perf_counter() - self.started
            ours = pl_module.record.seconds[self.phase] if self.phase else ours
            self.pairs.append((ours, other_process().submit(_time, self.work).result()))
        self.started = time.perf_counter()

    def on_train_end(self, trainer, pl_module) -> None:
        self.on_train_epoch_start(trainer, pl_module)


def compare(settings: dict, work: str, rounds: int, phase: str | None = None) -> tuple[float, ...]:
    """The medians of our seconds, the plain loop's, and their ratio. `work` is one of its methods.

    Nobody attacks, so every client trains.
    """
    timer = {"class_path": InTurn, "init_args": {"work": work, "phase": phase}}
    own = {"attack": None, "trainer.callbacks": [timer], "trainer.max_epochs": WARM_UP + rounds}
    with tempfile.TemporaryDirectory() as out, quiet():
        fl_lightning.fit(None, settings | own, out=out)
    ours, theirs = zip(*(pairs := InTurn.latest.pairs[WARM_UP:]), strict=True)
    return median(ours), median(theirs), median(a / b for a, b in pairs)


@contextlib.contextmanager
def quiet():
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        yield
