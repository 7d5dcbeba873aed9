"""An attacker who can ask the real defence what it would accept."""

from collections.abc import Callable

from torch import Tensor

from fl_lightning.attacks.base import Attack, Knowledge
from fl_lightning.attacks.context import Context
from fl_lightning.attacks.untargeted.ipm import IPM
from fl_lightning.core import geometry
from fl_lightning.core.errors import check_range
from fl_lightning.data import Samples


class Probe(Attack):
    """Each attacker goes as far from its honest update towards a harmful one as it can, while
    keeping at least half an honest client's weight.

    It bisects, each time running the defence in its true state, secrets included.

    Args:
        aim: Makes the harmful update; by default `IPM`. A way longer than three times the honest
            update is cut to that.
        probes: Runs of the defence a round.
    """

    stateful = ("aim",)
    needs_own_updates = True

    def __init__(self, aim: Attack | None = None, probes: int = 4) -> None:
        check_range("attack.probes", probes, 1)
        self.aim = aim or IPM()
        self.probes = probes
        self.quiet_rounds = self.aim.quiet_rounds

    def setup(self, context: Context) -> None:
        super().setup(context)
        self.aim.setup(context)

    def observe(self, theta: Tensor, index: int) -> None:
        self.aim.observe(theta, index)

    def withheld(self, samples: Samples) -> Tensor | None:
        return self.aim.withheld(samples)

    def success(self, predict: Callable[[Samples], Tensor], test: Samples) -> float | None:
        return self.aim.success(predict, test)

    def craft(self, known: Knowledge) -> Tensor:
        way = self.aim.craft(known) - known.own
        reach = geometry.clip_factors(geometry.norms(way), 3 * geometry.norms(known.own))
        way, accepted = way * reach.to(way)[:, None], way.new_zeros(known.m, 1)
        for probe in range(1, self.probes + 1):
            tried = accepted + 0.5**probe
            accepted = tried.where(known.preview(known.own + tried * way)[:, None] >= 0.5, accepted)
        return known.own + accepted * way
