"""Callbacks that log, save, place and stop a run."""

from .briefing import Briefing
from .checkpoint import RoundCheckpoint
from .placement import Placement
from .progress import RoundProgress
from .run_folder import RunFolder
from .stop import GracefulStop
from .tensorboard import TensorBoard

__all__ = [
    "Briefing",
    "GracefulStop",
    "Placement",
    "RoundCheckpoint",
    "RoundProgress",
    "RunFolder",
    "TensorBoard",
]
