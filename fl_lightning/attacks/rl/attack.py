"""The RL attack's three phases."""

from typing import Literal

from torch import Tensor
from torchrl.envs.utils import step_mdp

from fl_lightning.attacks.base import Attack, Knowledge
from fl_lightning.attacks.rl.crafting import Reversal, Tethered
from fl_lightning.attacks.rl.pool import Pool
from fl_lightning.attacks.rl.simulator import Simulator, observation
from fl_lightning.defenses import Defense, FLTrust, Krum
from fl_lightning.errors import UserError, within
from fl_lightning.federation import Federation
from fl_lightning.rl import TD3, TD3Settings
from fl_lightning.seeding import derive

_AGENT = TD3Settings(lr=3e-4, gamma=0.5, buffer=100_000, random_steps=240)
_UPDATES_PER_STEP = 4


class RLAttack(Attack):
    """The attackers watch and learn the data, learn a policy in a simulator, and then use it.

    They see the global models and know the defence, but see no honest update.

    Args:
        watch: Rounds of phase 1, in which they are honest.
        samples: Real samples that they hold.
        inversion_steps: For each batch of reconstructions, and for the denoiser; 0 makes none.
        steps: Simulated rounds of phase 2; 0 keeps the policy as it is.
        episode: Rounds in an episode. Each starts from the model that phase 1 ended on.
        against: The defence in the simulator; by default the run's.
        policy: A checkpoint whose policy to start from.
        action: `constant` skips phase 2 and always takes the middle of the action's range.
        agent: TD3's settings.
    """

    stateful = ("pool", "learner")

    def __init__(
        self,
        watch: int = 20,
        samples: int = 2000,
        inversion_steps: int = 100,
        steps: int = 480,
        episode: int = 8,
        against: Defense | None = None,
        policy: str | None = None,
        action: Literal["learned", "constant"] = "learned",
        agent: TD3Settings = _AGENT,
    ) -> None:
        within("attack.watch", watch, 0)
        within("attack.samples", samples, 1)
        within("attack.inversion_steps", inversion_steps, 0)
        within("attack.steps", steps, 0)
        within("attack.episode", episode, 1)
        self.quiet_rounds, self.samples, self.inversion_steps = watch, samples, inversion_steps
        self.steps, self.policy = (steps, policy) if action == "learned" else (0, None)
        self.episode, self.against, self.settings = episode, against, agent

    def setup(self, federation: Federation) -> None:
        super().setup(federation)
        executor, seed = federation.executor, derive(federation.cohorts.seed, "rl")
        if not len(real := federation.attackers_data(self.samples)):
            raise UserError("RLAttack needs an attacker, but model.malicious_fraction gives none")
        self.pool = Pool(real, executor, self.inversion_steps, seed)
        self.against = self.against or federation.unused_defense
        self.crafting: Reversal | Tethered
        if isinstance(self.against, FLTrust):
            self.crafting = Tethered(executor)
        else:
            ranges = (9.9, 21) if isinstance(self.against, Krum) else (29.9, 49)
            self.crafting = Reversal(executor, *ranges)
        theta, cohort = (
            executor.layout.flatten(executor.network),
            federation.cohorts.clients_per_round,
        )
        size = len(observation(executor, theta, 0, cohort)["observation"])
        self.learner = TD3(size, self.crafting.actions, self.settings, seed)
        if self.policy and not federation.resumed:
            self.learner.load_policy(self.policy, "attack")

    def observe(self, theta: Tensor, index: int) -> None:
        if index <= self.quiet_rounds:
            self.pool.learn(theta, index)
        if index == self.quiet_rounds and self.steps:
            self._learn_policy(theta)

    def simulator(self, theta: Tensor) -> Simulator:
        assert self.against is not None
        actions = self.crafting.actions
        return Simulator(
            self.federation, self.against, self.pool, self._carry_out, actions, theta, self.episode
        )

    def _learn_policy(self, theta: Tensor) -> None:
        env, learner, step = self.simulator(theta), self.learner, None
        for _ in range(self.steps):
            if step is None or step["next", "done"]:
                state = learner.act(env.reset(), explore=True)
            elif learner.steps < self.settings.random_steps:
                # Harm builds up over rounds, so a random action is kept for its whole episode.
                state = step_mdp(step).set("action", step["action"])
            else:
                state = learner.act(step_mdp(step), explore=True)
            step = env.step(state)
            step["next", "terminated"] = step["next", "done"] & False  # an episode is only cut off
            learner.remember(step)
            for _ in range(_UPDATES_PER_STEP):
                learner.learn()

    def _carry_out(self, action: Tensor, known: Knowledge) -> Tensor:
        return self.crafting(action, self.pool.samples, known)

    def craft(self, known: Knowledge) -> Tensor:
        state = observation(self.federation.executor, known.theta, known.m, known.n)
        return self._carry_out(self.learner.act(state)["action"], known)
