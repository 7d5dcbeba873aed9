"""An attacker who can ask the real defence what it would accept."""

from torch import Tensor

from fl_lightning import geometry
from fl_lightning.attacks.base import Attack, Knowledge
from fl_lightning.attacks.ipm import IPM
from fl_lightning.errors import within
from fl_lightning.federation import Federation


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
        within("attack.probes", probes, 1)
        self.aim, self.probes = aim or IPM(), probes
        self.quiet_rounds = self.aim.quiet_rounds

    def setup(self, federation: Federation) -> None:
        super().setup(federation)
        self.aim.setup(federation)

    def observe(self, theta: Tensor, index: int) -> None:
        self.aim.observe(theta, index)

    def craft(self, known: Knowledge) -> Tensor:
        way = self.aim.craft(known) - known.own
        reach = geometry.clip_factors(geometry.norms(way), 3 * geometry.norms(known.own))
        way, accepted = way * reach.to(way)[:, None], way.new_zeros(known.m, 1)
        for probe in range(1, self.probes + 1):
            tried = accepted + 0.5**probe
            accepted = tried.where(known.preview(known.own + tried * way)[:, None] >= 0.5, accepted)
        return known.own + accepted * way
