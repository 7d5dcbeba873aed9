"""All that the default has learned."""

from pathlib import Path
from typing import Self

from torch import nn

from fl_lightning.core import storage
from fl_lightning.core.errors import UserError
from fl_lightning.defenses.adaaggrl.scorer import Scorer
from fl_lightning.defenses.adaaggrl.weighting import ACTIONS, OBSERVATIONS
from fl_lightning.rl.td3 import actor_network

SHIPPED_POLICY = Path(__file__).with_name("policy.pt")
HIDDEN = (64, 64)


class Policy(nn.Module):
    """The scorer, and TD3's actor."""

    def __init__(self) -> None:
        super().__init__()
        self.scorer = Scorer()
        self.actor = actor_network(OBSERVATIONS, len(ACTIONS), HIDDEN)

    def save(self, file: Path) -> None:
        storage.save({"policy": dict(self.state_dict())}, file)

    def load(self, file: Path) -> Self:
        """From a file that `save` wrote, or from a run's checkpoint."""
        contents = storage.load(file, "policy")
        owner = contents.get("federation", {}).get("defense", contents)
        try:
            self.load_state_dict(owner.get("policy", {}))
        except RuntimeError:
            raise UserError(
                f"{file} holds no policy that fits this defense; make one with train-policy"
            ) from None
        return self
