"""Every number of the default that is set by hand."""

from dataclasses import asdict, dataclass

from fl_lightning.core.errors import check_positive, check_range


@dataclass(frozen=True)
class Settings:
    """The shipped policy was fitted with these values, but for the last two, which come after it.

    Args:
        samples: Of the holdout, at most, that each update is tried on.
        noises: Random inputs that it is tried on besides; four times as many without a holdout.
        sketch: Numbers that stand for an update, when it is compared or remembered.
        recent: Clients whose last updates are searched for a twin.
        layers: The most layers that are inverted in closed form.
        rows: Of such a layer's inputs, that describe the server's data.
        ridge: λ of that inversion, as a share of the inputs' mean eigenvalue.
        memory: Visits that a client's record averages, and rounds that the alarm does.
        youth: Rounds after which a run's age makes no difference.
        margin: Log-odds from a full weight to none.
        threshold: The agent's highest threshold, in log-odds. Its lowest is the negative.
        longest: The agent's highest limit on length, as a multiple of the usual one.
        growth: The most that the usual length may grow from one round to the next.
        probation: At first a client weighs at most as this share of a cohort of median clients,
            or as one of them.
        promotion: How many times more it may weigh with each visit.
        ruin: A step that multiplies the holdout's loss by more than this is shortened.
        setback: The most that the shortened step may multiply it by.
    """

    samples: int = 256
    noises: int = 32
    sketch: int = 1024
    recent: int = 64
    layers: int = 6
    rows: int = 512
    ridge: float = 0.1
    memory: int = 10
    youth: int = 20
    margin: float = 4.0
    threshold: float = 6.0
    longest: float = 5.0
    growth: float = 3.0
    probation: float = 0.25
    promotion: float = 2.0
    ruin: float = 2.0
    setback: float = 1.05

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            check_positive(f"defense.settings.{name}", value)
        check_range("defense.settings.setback", self.setback, 1, self.ruin)
