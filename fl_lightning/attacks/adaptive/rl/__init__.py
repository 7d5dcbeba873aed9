"""The RL attack: Li, Sun and Zheng, NeurIPS 2022."""

from fl_lightning.attacks.adaptive.rl.attack import RLAttack

__all__ = ["RLAttack"]
