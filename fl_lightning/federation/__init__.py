"""The round, written once, with its sampling, its server optimisers and its checks."""

from fl_lightning.federation.server_optimizers import FedAdam, FedAvgM, FedYogi, ServerOptimizer

__all__ = ["FedAdam", "FedAvgM", "FedYogi", "ServerOptimizer"]
