"""The RL attack's three phases."""

from typing import Literal

from torch import Tensor
from torchrl.envs.utils import step_mdp

from fl_lightning.attacks.adaptive.rl.crafting import FLTrustAttack, Reversal
from fl_lightning.attacks.adaptive.rl.pool import Pool
from fl_lightning.attacks.adaptive.rl.simulator import Simulator, observation
from fl_lightning.attacks.base import Attack, Knowledge
from fl_lightning.attacks.context import Context
from fl_lightning.core.errors import UserError, check_range
from fl_lightning.core.seeding import derive
from fl_lightning.defenses import Defense, FLTrust, Krum
from fl_lightning.rl import TD3, TD3Settings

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

    needs_classes = True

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
        check_range("attack.watch", watch, 0)
        check_range("attack.samples", samples, 1)
        check_range("attack.inversion_steps", inversion_steps, 0)
        check_range("attack.steps", steps, 0)
        check_range("attack.episode", episode, 1)
        self.quiet_rounds = watch
        self.samples = samples
        self.inversion_steps = inversion_steps
        self.steps, self.policy = (steps, policy) if action == "learned" else (0, None)
        self.episode = episode
        self.against = against
        self.settings = agent

    def setup(self, context: Context) -> None:
        super().setup(context)
        executor = context.executor
        seed = derive(context.seed, "rl")
        if not len(real := context.pooled_data(self.samples)):
            raise UserError("RLAttack needs an attacker, but model.malicious_fraction gives none")
        self.pool = Pool(real, executor, self.inversion_steps, seed)
        self.against = self.against or context.defense
        self.crafting: Reversal | FLTrustAttack
        if isinstance(self.against, FLTrust):
            self.crafting = FLTrustAttack(executor)
        else:
            ranges = (9.9, 21) if isinstance(self.against, Krum) else (29.9, 49)
            self.crafting = Reversal(executor, *ranges)
        theta = executor.layout.flatten(executor.network)
        cohort = context.cohort
        size = len(observation(executor, theta, 0, cohort)["observation"])
        self.learner = TD3(size, self.crafting.actions, self.settings, seed)
        if self.policy and not context.resumed:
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
            self.context, self.against, self.pool, self._carry_out, actions, theta, self.episode
        )

    def _learn_policy(self, theta: Tensor) -> None:
        env = self.simulator(theta)
        learner = self.learner
        step = None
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
        state = observation(self.context.executor, known.theta, known.m, self.context.cohort)
        return self._carry_out(self.learner.act(state)["action"], known)
