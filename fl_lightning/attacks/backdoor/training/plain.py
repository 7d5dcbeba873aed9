"""Training as an honest client would."""

from torch import Tensor

from fl_lightning.attacks.backdoor.parts import Training
from fl_lightning.attacks.base import Knowledge
from fl_lightning.execution import Job


class Plain(Training):
    """The clients' own training, on poisoned batches."""

    stealthy = False

    def __call__(self, known: Knowledge, jobs: list[Job], scale: float) -> Tensor:
        return self.goal.executor.train(known.theta, jobs)[:, : known.own.shape[1]]
