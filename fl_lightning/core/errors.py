"""Mistakes that the user can put right."""

import math
from collections.abc import Iterable
from difflib import get_close_matches


class UserError(ValueError):
    """A bad setting or file. The command line prints its message without a traceback."""


def check_range(name: str, value: float, low: float, high: float = math.inf) -> None:
    """Refuse a value outside [low, high], NaN and infinity included."""
    if not (math.isfinite(value) and low <= value <= high):
        bounds = f"at least {low}" if high == math.inf else f"between {low} and {high}"
        raise UserError(f"{name} is {value}, but must be {bounds}")


def suggestion(word: str, names: Iterable[str], prefix: str = "") -> str:
    """The end of a message that offers the nearest name, if one is near."""
    by_lower = {name.lower(): name for name in names}
    nearest = get_close_matches(word.lower(), by_lower, 1)
    return f"; did you mean {prefix}{by_lower[nearest[0]]}?" if nearest else ""


def check_positive(name: str, value: float | None) -> None:
    """Refuse a value that is given, and is not a finite number above 0."""
    if value is not None and not 0 < value < math.inf:
        raise UserError(f"{name} is {value}, but must be above 0")


def check_fraction(name: str, value: float) -> None:
    """Refuse a value outside [0, 1)."""
    if not 0 <= value < 1:
        raise UserError(f"{name} is {value}, but must be at least 0 and below 1")
