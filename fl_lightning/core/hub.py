"""Whether models may be fetched from Hugging Face."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from fl_lightning.core.errors import UserError

_OFFLINE = ContextVar("offline", default=False)


class NotDownloaded(UserError):
    """A model would have had to be fetched."""


def offline() -> bool:
    return _OFFLINE.get()


@contextmanager
def downloads(allowed: bool) -> Iterator[None]:
    token = _OFFLINE.set(not allowed)
    try:
        yield
    finally:
        _OFFLINE.reset(token)


def failure(message: str) -> UserError:
    return (NotDownloaded if offline() else UserError)(message)
