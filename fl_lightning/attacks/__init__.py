"""Poisoning attacks, one a file."""

from fl_lightning.attacks.alie import ALIE
from fl_lightning.attacks.backdoor import Backdoor
from fl_lightning.attacks.base import Attack, Knowledge
from fl_lightning.attacks.camouflage import Camouflage
from fl_lightning.attacks.eb import EB
from fl_lightning.attacks.gaussian import Gaussian
from fl_lightning.attacks.ipm import IPM
from fl_lightning.attacks.label_flip import LabelFlip
from fl_lightning.attacks.lmp import LMP, LMPPartial
from fl_lightning.attacks.lmp_krum import LMPKrum
from fl_lightning.attacks.mimic import Mimic
from fl_lightning.attacks.min_max import MinMax, MinSum
from fl_lightning.attacks.mpaf import MPAF
from fl_lightning.attacks.probe import Probe
from fl_lightning.attacks.rl import RLAttack
from fl_lightning.attacks.sign_flip import SignFlip
from fl_lightning.attacks.targeted_eb import TargetedEB

__all__ = [
    "ALIE",
    "EB",
    "IPM",
    "LMP",
    "MPAF",
    "Attack",
    "Backdoor",
    "Camouflage",
    "Gaussian",
    "Knowledge",
    "LMPKrum",
    "LMPPartial",
    "LabelFlip",
    "Mimic",
    "MinMax",
    "MinSum",
    "Probe",
    "RLAttack",
    "SignFlip",
    "TargetedEB",
]
