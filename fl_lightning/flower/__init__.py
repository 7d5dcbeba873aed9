"""Any defence as a Flower strategy. It needs the `flower` extra."""

from fl_lightning.flower.strategy import Defended

__all__ = ["Defended"]
