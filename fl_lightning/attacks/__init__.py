"""Poisoning attacks, one a file."""

from fl_lightning.attacks.base import Knowledge, Attack
from fl_lightning.attacks.eb import EB
from fl_lightning.attacks.ipm import IPM
from fl_lightning.attacks.lmp import LMP

__all__ = ["Attack", "EB", "IPM", "Knowledge", "LMP"]
