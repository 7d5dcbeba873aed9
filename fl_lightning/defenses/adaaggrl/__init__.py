"""AdaAggRL: gradient inversion, MMD cues, and a TD3 agent that sets the weights."""

from fl_lightning.defenses.adaaggrl.default import AdaAggRL
from fl_lightning.defenses.adaaggrl.features import Features, HoldoutFeatures
from fl_lightning.defenses.adaaggrl.imagenet import ImageNetFeatures
from fl_lightning.defenses.adaaggrl.paper import AdaAggRLPaper

__all__ = ["AdaAggRL", "AdaAggRLPaper", "Features", "HoldoutFeatures", "ImageNetFeatures"]
