"""The default's cues. None has a unit, so one scorer serves any data, network and training."""

from fl_lightning.defenses.adaaggrl.measuring.measurer import CUES, FACTS, Measurer

__all__ = ["CUES", "FACTS", "Measurer"]
