"""What a run changes in its process, and puts back when it ends."""

import gc
import logging
import os
import random
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from jsonargparse import set_parsing_settings
from jsonargparse._common import parsing_settings
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from fl_lightning.core.allocator import keeping_freed_memory
from fl_lightning.core.errors import UserError
from fl_lightning.execution.graphs import free_graphs

_NEEDLESS_ADVICE = (
    ".*LeafSpec",
    ".*not yet implemented the batching rule",
    ".*in eval mode at the start of training",  # the global model is never trained itself
    ".*sync_dist=True",  # every rank logs the same metrics
    r".*add the following callbacks: \['RunFolder'\]",  # `test` writes no folder
)
# Lightning sets these. What it sets for several ranks has to last as long as their processes do.
_VARIABLES = ("PL_GLOBAL_SEED", "PL_SEED_WORKERS", "CUBLAS_WORKSPACE_CONFIG")


@contextmanager
def running() -> Iterator[None]:
    """Prepare the process for runs, and raise the user's mistakes as plain `UserError`s."""
    with ExitStack() as stack:
        for change in (_quiet, _fast, _kept_random_state, _parsing, plain_errors):
            stack.enter_context(change())
        yield


@contextmanager
def arithmetic(threads: int | None, tf32: bool) -> Iterator[None]:
    """Compute on this many threads for a while, and on GPUs with or without TF32.

    The order of sums, and so rounding, follows the threads.
    """
    with ExitStack() as undo:
        undo.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(threads or torch.get_num_threads())
        cudnn: Any = torch.backends.cudnn
        for backend in (torch.backends.cuda.matmul, cudnn.conv, cudnn.rnn):
            undo.callback(setattr, backend, "fp32_precision", backend.fp32_precision)
            backend.fp32_precision = "tf32" if tf32 else "ieee"
        yield


@contextmanager
def _quiet() -> Iterator[None]:
    with warnings.catch_warnings(), ExitStack() as undo:
        for advice in _NEEDLESS_ADVICE:
            warnings.filterwarnings("ignore", advice)
        for logger in map(logging.getLogger, ("lightning.pytorch", "lightning.fabric")):
            undo.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.WARNING)
        yield


@contextmanager
def _fast() -> Iterator[None]:
    with ExitStack() as undo:
        undo.callback(free_graphs)
        # A Trainer sets these two, whatever its options.
        undo.callback(setattr, torch.backends.cudnn, "benchmark", torch.backends.cudnn.benchmark)
        undo.callback(
            torch.use_deterministic_algorithms,
            torch.are_deterministic_algorithms_enabled(),
            warn_only=torch.is_deterministic_algorithms_warn_only_enabled(),
        )
        if not gc.get_freeze_count():
            gc.freeze()  # what has been imported need not be searched for garbage again
            undo.callback(gc.unfreeze)
        undo.enter_context(keeping_freed_memory())
        yield


@contextmanager
def _kept_random_state() -> Iterator[None]:
    devices = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
    with torch.random.fork_rng(devices, device_type="cuda"), ExitStack() as undo:
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state())
        for name in _VARIABLES:
            if name in os.environ:
                undo.callback(os.environ.update, {name: os.environ[name]})
            else:
                undo.callback(os.environ.pop, name, None)
        yield


@contextmanager
def _parsing() -> Iterator[None]:
    with ExitStack() as undo:
        undo.callback(parsing_settings.update, dict(parsing_settings))
        # Settings may come from a checkpoint, so they build only classes of the kind asked for.
        set_parsing_settings(instantiate_subclass_spec_in_any=False, import_path_denylist=[])
        if (folder := os.getcwd()) not in sys.path:  # as under `python -m`, for users' classes
            sys.path.append(folder)
            undo.callback(sys.path.remove, folder)
        yield


@contextmanager
def plain_errors() -> Iterator[None]:
    """Raise what the user can put right as a `UserError`, without what was put around it."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        exhausted = isinstance(error, MemoryError | torch.OutOfMemoryError)
        if not exhausted and "allocate memory" not in str(error):
            raise
        raise UserError(
            "out of memory. Lower --model.clients_per_round, --client.batch_size or the size of "
            "the network or the data; the last checkpoint is whole"
        ) from None
    except (ValueError, MisconfigurationException) as error:
        cause = _innermost_mistake(error)
        if cause is None or (cause is error and isinstance(error, UserError)):
            raise
        raise UserError(str(cause)) from None


def _innermost_mistake(error: BaseException | None) -> BaseException | None:
    """jsonargparse puts its own errors around those of the classes that it builds."""
    found = None
    while error:
        if isinstance(error, UserError | MisconfigurationException):
            found = error
        error = error.__cause__
    return found
