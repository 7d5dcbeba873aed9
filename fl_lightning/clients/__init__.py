"""Published ways of local training, one a file."""

from fl_lightning.clients.fedprox import FedProx
from fl_lightning.clients.scaffold import SCAFFOLD
from fl_lightning.clients.worker_momentum import WorkerMomentum

__all__ = ["SCAFFOLD", "FedProx", "WorkerMomentum"]
