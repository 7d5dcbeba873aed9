"""FLTrust: Cao et al., NDSS 2021."""

from torch import Tensor

from fl_lightning.core import geometry
from fl_lightning.core.errors import check_range
from fl_lightning.defenses.base import Aggregate, Defense
from fl_lightning.defenses.server import Round, Server


class FLTrust(Defense):
    """Updates rescaled to the length of the server's own, u₀, and weighted by max(0, cos(u, u₀)).

    The server takes as many steps as a client does. Alone, pass u₀ as `Round(reference=...)`.

    Args:
        root: Samples of the holdout that the server trains on; by default all.
    """

    def __init__(self, root: int | None = None) -> None:
        check_range("defense.root", 1 if root is None else root, 1)
        self.root = root

    def setup(self, server: Server) -> None:
        server.require_holdout(self)
        check_range("defense.root", self.root or 1, 1, len(server.holdout))
        super().setup(server)

    def aggregate(self, updates: Tensor, round: Round) -> Aggregate:
        reference = round.reference
        if reference is None:
            root = self.server.holdout[: self.root]
            reference = self.server.train(round.model, root, round.seed, round.index)
        trust = geometry.cosines(updates, reference).clamp_min(0)
        factors = geometry.ratio(geometry.norms(reference), geometry.norms(updates))
        return Aggregate.mean(updates, trust, factors)
