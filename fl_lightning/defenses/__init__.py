"""Aggregation rules, one a file."""

from fl_lightning.defenses.adaaggrl import AdaAggRL, AdaAggRLPaper
from fl_lightning.defenses.base import Aggregate, Defense
from fl_lightning.defenses.bulyan import Bulyan
from fl_lightning.defenses.centered_clipping import CenteredClipping
from fl_lightning.defenses.chain import Chain
from fl_lightning.defenses.clipping import ClippedMedian, Clipping
from fl_lightning.defenses.dnc import DnC
from fl_lightning.defenses.fedavg import FedAvg
from fl_lightning.defenses.feddefender import FedDefender
from fl_lightning.defenses.fedval import FedVal
from fl_lightning.defenses.flame import FLAME
from fl_lightning.defenses.fldetector import FLDetector
from fl_lightning.defenses.fltrust import FLTrust
from fl_lightning.defenses.foolsgold import FoolsGold
from fl_lightning.defenses.geometric_median import GeometricMedian
from fl_lightning.defenses.krum import Krum, MultiKrum
from fl_lightning.defenses.median import Median
from fl_lightning.defenses.oracle import Oracle
from fl_lightning.defenses.preaggregators import ARC, NNM, Bucketing, Clip, PreAggregator
from fl_lightning.defenses.server import Round, Server
from fl_lightning.defenses.signguard import SignGuard
from fl_lightning.defenses.trimmed_mean import TrimmedMean

__all__ = [
    "ARC",
    "FLAME",
    "NNM",
    "AdaAggRL",
    "AdaAggRLPaper",
    "Aggregate",
    "Bucketing",
    "Bulyan",
    "CenteredClipping",
    "Chain",
    "Clip",
    "ClippedMedian",
    "Clipping",
    "Defense",
    "DnC",
    "FLDetector",
    "FLTrust",
    "FedAvg",
    "FedDefender",
    "FedVal",
    "FoolsGold",
    "GeometricMedian",
    "Krum",
    "Median",
    "MultiKrum",
    "Oracle",
    "PreAggregator",
    "Round",
    "Server",
    "SignGuard",
    "TrimmedMean",
]
