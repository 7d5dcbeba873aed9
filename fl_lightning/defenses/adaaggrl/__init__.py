"""AdaAggRL: gradient inversion, MMD cues, and a TD3 agent that sets the weights."""

from fl_lightning.defenses.adaaggrl.default import AdaAggRL
from fl_lightning.defenses.adaaggrl.paper import AdaAggRLPaper

__all__ = ["AdaAggRL", "AdaAggRLPaper"]
