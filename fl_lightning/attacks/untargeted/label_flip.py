"""Label flipping, as in Blades (Li et al. 2024)."""

from dataclasses import replace

from torch import Tensor

from fl_lightning.attacks.base import Attack, Knowledge


class LabelFlip(Attack):
    """Each attacker trains as usual, with label y replaced by classes − 1 − y."""

    needs_classes = True

    def craft(self, known: Knowledge) -> Tensor:
        context = self.context
        jobs = []
        for client in known.attackers:
            shard = context.shard(client)
            flipped = replace(shard, labels=context.classes - 1 - shard.labels)
            jobs.append(context.job(flipped, client, known.index, known.seed))
        return context.executor.train(known.theta, jobs)[:, : known.own.shape[1]]
