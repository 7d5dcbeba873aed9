"""f, the number of attackers that a rule assumes."""

from abc import ABC, abstractmethod

from fl_lightning.core.errors import UserError, check_range


class Tolerant(ABC):
    """A rule with a bound on f.

    Args:
        f: Attackers assumed in a round; by default a fifth of the cohort, or the most allowed.
    """

    bound: str

    def __init__(self, f: int | None = None) -> None:
        check_range("defense.f", f or 0, 0)
        self.f = f

    @abstractmethod
    def max_f(self, n: int) -> int:
        """The largest f that meets the bound for n updates."""

    def check(self, cohort: int) -> None:
        if self.f and self.f > self.max_f(cohort):
            raise UserError(
                f"{type(self).__name__} needs {self.bound}, so with n = {cohort} updates a round "
                f"f is at most {max(0, self.max_f(cohort))}, not {self.f}"
            )

    def effective_f(self, n: int) -> int:
        """f for a round of n finite updates, lowered if dropped ones have broken the bound."""
        return max(0, min(round(n / 5) if self.f is None else self.f, self.max_f(n)))
