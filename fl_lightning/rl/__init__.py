"""The TD3 learner that the defence and the RL attack share."""

from fl_lightning.rl.environment import RoundEnv
from fl_lightning.rl.td3 import TD3, TD3Settings

__all__ = ["TD3", "RoundEnv", "TD3Settings"]
