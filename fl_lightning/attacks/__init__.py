"""Poisoning attacks, one a file."""

from fl_lightning.attacks.adaptive.camouflage import Camouflage
from fl_lightning.attacks.adaptive.probe import Probe
from fl_lightning.attacks.adaptive.rl import RLAttack
from fl_lightning.attacks.backdoor.attack import Backdoor
from fl_lightning.attacks.backdoor.targeted_eb import TargetedEB
from fl_lightning.attacks.backdoor.targeted_flip import TargetedFlip
from fl_lightning.attacks.base import Attack, Knowledge
from fl_lightning.attacks.context import Context
from fl_lightning.attacks.untargeted.alie import ALIE
from fl_lightning.attacks.untargeted.eb import EB
from fl_lightning.attacks.untargeted.false_buffers import FalseBuffers
from fl_lightning.attacks.untargeted.free_rider import FreeRider
from fl_lightning.attacks.untargeted.gaussian import Gaussian
from fl_lightning.attacks.untargeted.ipm import IPM
from fl_lightning.attacks.untargeted.label_flip import LabelFlip
from fl_lightning.attacks.untargeted.line_search import LineSearch
from fl_lightning.attacks.untargeted.lmp import LMP, LMPPartial
from fl_lightning.attacks.untargeted.lmp_krum import LMPKrum
from fl_lightning.attacks.untargeted.mimic import Mimic
from fl_lightning.attacks.untargeted.min_max import MinMax, MinSum
from fl_lightning.attacks.untargeted.mpaf import MPAF
from fl_lightning.attacks.untargeted.poisonedfl import PoisonedFL
from fl_lightning.attacks.untargeted.rescale import Rescale
from fl_lightning.attacks.untargeted.rop import ROP
from fl_lightning.attacks.untargeted.sign_flip import SignFlip
from fl_lightning.attacks.untargeted.sparse import Sparse

__all__ = [
    "ALIE",
    "EB",
    "IPM",
    "LMP",
    "MPAF",
    "ROP",
    "Attack",
    "Backdoor",
    "Camouflage",
    "Context",
    "FalseBuffers",
    "FreeRider",
    "Gaussian",
    "Knowledge",
    "LMPKrum",
    "LMPPartial",
    "LabelFlip",
    "LineSearch",
    "Mimic",
    "MinMax",
    "MinSum",
    "PoisonedFL",
    "Probe",
    "RLAttack",
    "Rescale",
    "SignFlip",
    "Sparse",
    "TargetedEB",
    "TargetedFlip",
]
