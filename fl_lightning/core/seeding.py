"""Randomness derived from keys such as (seed, purpose, round, client).

No random state is carried from one round to the next, so a run is the same after a resume, on any
number of ranks, and whatever else the process has drawn.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import blake2b

import torch


def derive(*keys: int | str) -> int:
    """A seed that depends on every key."""
    return int.from_bytes(blake2b(repr(keys).encode(), digest_size=7).digest())


def generator(*keys: int | str, device: torch.device | str = "cpu") -> torch.Generator:
    return torch.Generator(device).manual_seed(derive(*keys))


@contextmanager
def seeded(*keys: int | str) -> Iterator[None]:
    """Seed the global generators for code that cannot be given one, and restore them after."""
    devices = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
    with torch.random.fork_rng(devices, device_type="cuda"):
        torch.default_generator.manual_seed(derive(*keys))
        if devices:
            torch.cuda.manual_seed(derive(*keys))
        yield
