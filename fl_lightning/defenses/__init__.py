"""Aggregation rules, one a file."""

from fl_lightning.defenses.adaaggrl import AdaAggRL, AdaAggRLPaper
from fl_lightning.defenses.base import Aggregate, Defense
from fl_lightning.defenses.fedavg import FedAvg
from fl_lightning.defenses.median import Median
from fl_lightning.defenses.oracle import Oracle
from fl_lightning.server import Round, Server

__all__ = [
    "AdaAggRL",
    "AdaAggRLPaper",
    "Aggregate",
    "Defense",
    "FedAvg",
    "Median",
    "Oracle",
    "Round",
    "Server",
]
