"""The parts that the published defence and the default one share."""

from collections.abc import Sequence
from typing import ClassVar

from torch import Tensor

from fl_lightning.core.errors import UserError, check_range
from fl_lightning.defenses.adaaggrl.cues import History
from fl_lightning.defenses.adaaggrl.features import Features, HoldoutFeatures
from fl_lightning.defenses.adaaggrl.inversion import Inverted, invert
from fl_lightning.defenses.base import Defense
from fl_lightning.defenses.server import Round, Server
from fl_lightning.inversion.inverter import Inverter


class AgentDefense(Defense):
    """Inverts the updates, and keeps each client's features from its last visit."""

    cue_names: ClassVar[tuple[str, ...]]
    follows_clients = True

    def __init__(
        self, images: int, steps: int, features: Features | None, without: Sequence[str]
    ) -> None:
        check_range("defense.images", images, 1, 4096)
        check_range("defense.steps", steps, 1)
        if not set(without) < set(self.cue_names):
            raise UserError(
                f"defense.without is {list(without)}, but must name some, not all, of "
                f"{', '.join(self.cue_names)}"
            )
        self.images = images
        self.steps = steps
        self.features = features or HoldoutFeatures()
        self.history = History()
        self.without = without

    def setup(self, server: Server) -> None:
        super().setup(server)
        self.features.setup(server)
        self.inverter = Inverter(server.executor, server.holdout.pixels, self.images, self.steps)

    def invert(self, updates: Tensor, round: Round, seeds: list[int]) -> Inverted:
        with round.stopwatch("invert"):
            return invert(self.inverter, self.features, round.model, updates, seeds)
