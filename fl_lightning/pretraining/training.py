"""TD3 on replayed rounds."""

from dataclasses import replace

import torch
from tensordict import TensorDict

from fl_lightning.core.seeding import generator
from fl_lightning.defenses.adaaggrl import weighting
from fl_lightning.defenses.adaaggrl.default import SETTINGS
from fl_lightning.pretraining.replay import cost
from fl_lightning.rl import TD3

_TRIED = 1024  # rounds tried at once
_STEPS_PER_TRY = 10


def train(rounds: TensorDict, steps: int, seed: int) -> TD3:
    """The reward is how much less an action costs than the fixed one, 0.5 throughout.

    That baseline takes out what a round costs whatever is done, which would drown the rest.
    """
    settings = replace(SETTINGS, lr=1e-3, batch_size=512, noise=0.2, buffer=100_000)
    learner = TD3(weighting.OBSERVATIONS, weighting.ACTIONS, settings, seed)
    baseline = cost(rounds, torch.full((len(rounds), weighting.ACTIONS), 0.5))
    # Rounds with new clients are the hardest, and the rarest, so they are tried more often.
    novelty = rounds["observation"][:, -1]
    for step in range(steps):
        if step % _STEPS_PER_TRY == 0:
            # The critic leads: an actor that outruns it is driven to a corner and stays there.
            learner.actor_optimizer.param_groups[0]["lr"] = 1e-4 * (step > steps // 10)
            drawn = novelty.multinomial(_TRIED, True, generator=generator(seed, "try", step))
            tried = learner.act(rounds[drawn], explore=True)
            reward = 5 * (baseline[drawn] - cost(tried, tried["action"]))[:, None]
            done = torch.ones_like(reward, dtype=torch.bool)
            ending = {"reward": reward.clamp(-3, 3), "done": done, "terminated": done}
            learner.remember(tried.set("next", tried.select("observation").update(ending)))
        learner.learn()
    return learner
