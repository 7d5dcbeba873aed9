"""Label flipping, as in Blades (Li et al. 2024)."""

from dataclasses import replace

from torch import Tensor

from fl_lightning.attacks.base import Attack, Knowledge


class LabelFlip(Attack):
    """Each attacker trains as usual, with label y replaced by classes − 1 − y."""

    def craft(self, known: Knowledge) -> Tensor:
        federation, jobs = self.federation, []
        for client in known.attackers:
            shard = federation.shards[client]
            flipped = replace(shard, labels=federation.shards.classes - 1 - shard.labels)
            jobs.append(federation.job(flipped, client, known.seed))
        return federation.executor.train(known.theta, jobs)[:, : known.own.shape[1]]
