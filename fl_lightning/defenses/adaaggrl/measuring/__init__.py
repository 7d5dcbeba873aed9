"""The default's cues. None has a unit, so one scorer serves any data, network and training."""

from fl_lightning.defenses.adaaggrl.measuring.measurer import CUES, FACTS, GROUPS, Measurer

__all__ = ["CUES", "FACTS", "GROUPS", "Measurer"]
