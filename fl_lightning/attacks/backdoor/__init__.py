"""Attacks that aim at chosen answers, and the parts that backdoors are built from."""

from fl_lightning.attacks.backdoor.parts import Goal, Training, Trigger
from fl_lightning.attacks.backdoor.training.critical_layers import CriticalLayers
from fl_lightning.attacks.backdoor.training.plain import Plain
from fl_lightning.attacks.backdoor.training.projected import PGD, Cerberus, Chameleon, Neurotoxin
from fl_lightning.attacks.backdoor.training.three_d_fed import ThreeDFed
from fl_lightning.attacks.backdoor.triggers.edge_case import EdgeCase
from fl_lightning.attacks.backdoor.triggers.fixed import DBA, Blend, Patch, Words
from fl_lightning.attacks.backdoor.triggers.iba import IBA
from fl_lightning.attacks.backdoor.triggers.learned import A3FL, Mirage

__all__ = [
    "A3FL",
    "DBA",
    "IBA",
    "PGD",
    "Blend",
    "Cerberus",
    "Chameleon",
    "CriticalLayers",
    "EdgeCase",
    "Goal",
    "Mirage",
    "Neurotoxin",
    "Patch",
    "Plain",
    "ThreeDFed",
    "Training",
    "Trigger",
    "Words",
]
