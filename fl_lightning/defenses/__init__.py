"""Aggregation rules, one a file."""

from fl_lightning.defenses.adaaggrl import AdaAggRL, AdaAggRLPaper
from fl_lightning.defenses.alignins import AlignIns
from fl_lightning.defenses.backdoor_indicator import BackdoorIndicator
from fl_lightning.defenses.base import Aggregate, Defense
from fl_lightning.defenses.bulyan import Bulyan
from fl_lightning.defenses.caf import CAF
from fl_lightning.defenses.centered_clipping import CenteredClipping
from fl_lightning.defenses.chain import Chain
from fl_lightning.defenses.clipping import ClippedMedian, Clipping
from fl_lightning.defenses.deepsight import DeepSight
from fl_lightning.defenses.dnc import DnC
from fl_lightning.defenses.fedavg import FedAvg
from fl_lightning.defenses.feddefender import FedDefender
from fl_lightning.defenses.fedval import FedVal
from fl_lightning.defenses.fine_tuning import FineTuning
from fl_lightning.defenses.flame import FLAME
from fl_lightning.defenses.fldetector import FLDetector
from fl_lightning.defenses.fltrust import FLTrust
from fl_lightning.defenses.foolsgold import FoolsGold
from fl_lightning.defenses.foundationfl import FoundationFL
from fl_lightning.defenses.geometric_median import GeometricMedian
from fl_lightning.defenses.krum import Krum, MultiKrum
from fl_lightning.defenses.lasa import LASA
from fl_lightning.defenses.mars import MARS
from fl_lightning.defenses.masa import MASA
from fl_lightning.defenses.median import Median
from fl_lightning.defenses.multi_metrics import MultiMetrics
from fl_lightning.defenses.oracle import Oracle
from fl_lightning.defenses.preaggregators import ARC, NNM, Bucketing, Clip, PreAggregator
from fl_lightning.defenses.rlr import RLR
from fl_lightning.defenses.server import Round, Server
from fl_lightning.defenses.signguard import SignGuard
from fl_lightning.defenses.subsets import MDA, SMEA
from fl_lightning.defenses.trimmed_mean import TrimmedMean
from fl_lightning.defenses.weak_dp import WeakDP
from fl_lightning.defenses.zeno import Zeno

__all__ = [
    "ARC",
    "CAF",
    "FLAME",
    "LASA",
    "MARS",
    "MASA",
    "MDA",
    "NNM",
    "RLR",
    "SMEA",
    "AdaAggRL",
    "AdaAggRLPaper",
    "Aggregate",
    "AlignIns",
    "BackdoorIndicator",
    "Bucketing",
    "Bulyan",
    "CenteredClipping",
    "Chain",
    "Clip",
    "ClippedMedian",
    "Clipping",
    "DeepSight",
    "Defense",
    "DnC",
    "FLDetector",
    "FLTrust",
    "FedAvg",
    "FedDefender",
    "FedVal",
    "FineTuning",
    "FoolsGold",
    "FoundationFL",
    "GeometricMedian",
    "Krum",
    "Median",
    "MultiKrum",
    "MultiMetrics",
    "Oracle",
    "PreAggregator",
    "Round",
    "Server",
    "SignGuard",
    "TrimmedMean",
    "WeakDP",
    "Zeno",
]
