"""TD3 (Fujimoto, van Hoof and Meger, ICML 2018), assembled from TorchRL's parts."""

from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Any

import torch
from tensordict import TensorDict, TensorDictBase
from tensordict.nn import TensorDictModule
from torch import Tensor, nn
from torchrl.data import Bounded, LazyTensorStorage, TensorDictReplayBuffer
from torchrl.modules import MLP, ValueOperator
from torchrl.objectives import SoftUpdate, TD3Loss

from fl_lightning.core import storage
from fl_lightning.core.errors import UserError, check_positive, check_range
from fl_lightning.core.seeding import generator, seeded
from fl_lightning.core.state import Stateful

_TRANSITION = (
    "observation",
    "action",
    *(("next", key) for key in ("observation", "reward", "done", "terminated")),
)


@dataclass(frozen=True)
class TD3Settings:
    """The defaults are the AdaAggRL paper's.

    Args:
        hidden: Units in the hidden layers of the actor and the critics.
        lr: Adam's learning rate.
        batch_size: Transitions a gradient step.
        gamma: The discount.
        noise: Standard deviation of the exploration noise.
        buffer: Transitions remembered.
        random_steps: Uniformly random actions before learning starts.
    """

    hidden: tuple[int, ...] = (256, 128)
    lr: float = 1e-5
    batch_size: int = 64
    gamma: float = 0.99
    noise: float = 0.1
    buffer: int = 1000
    random_steps: int = 100

    def __post_init__(self) -> None:
        check_positive("agent.lr", self.lr)
        check_range("agent.hidden", min(self.hidden, default=0), 1)
        check_range("agent.batch_size", self.batch_size, 1)
        check_range("agent.gamma", self.gamma, 0, 1)
        check_range("agent.noise", self.noise, 0)
        check_range("agent.buffer", self.buffer, 1)
        check_range("agent.random_steps", self.random_steps, 0)


class _Clamp(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        ctx.save_for_backward(x)
        return x.clamp(0, 1)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        (x,) = ctx.saved_tensors
        return gradient * torch.where(gradient < 0, 1 - x, x).clamp(-1, 1) * 2


class _UnitCube(nn.Module):
    """Bounds the action by inverting gradients (Hausknecht and Stone, ICLR 2016): a gradient fades
    towards the bound that it pushes to. Behind a sigmoid, an actor that reached a corner while the
    critic was still wrong would stay there."""

    def forward(self, x: Tensor) -> Tensor:
        return _Clamp.apply(0.5 + x / 4)


def actor_network(observations: int, actions: int, hidden: tuple[int, ...]) -> TensorDictModule:
    policy = MLP(observations, actions, num_cells=list(hidden), activation_class=nn.ReLU)
    nn.init.zeros_(policy[-1].weight)
    nn.init.zeros_(policy[-1].bias)
    return TensorDictModule(nn.Sequential(policy, _UnitCube()), ["observation"], ["action"])


class TD3(Stateful):
    """A learner for actions in the unit cube. Its untrained actor answers 0.5 throughout.

    It is small and stays on the CPU. Its randomness is derived from the seed and its counters.
    """

    stateful = ("loss", "actor_optimizer", "critic_optimizer", "steps", "updates")

    def __init__(self, observations: int, actions: int, settings: TD3Settings, seed: int) -> None:
        self.settings = settings
        self.seed = seed
        self.actions = actions
        self.steps = self.updates = 0
        with seeded(seed, "td3"):
            shape = {"num_cells": list(settings.hidden), "activation_class": nn.ReLU}
            self.actor = actor_network(observations, actions, settings.hidden)
            critic = ValueOperator(
                MLP(observations + actions, 1, **shape), ["observation", "action"]
            )
            # TD3's usual smoothing, 0.2 clipped at 0.5, is for actions twice as wide.
            self.loss = TD3Loss(
                self.actor,
                critic,
                action_spec=Bounded(0.0, 1.0, (actions,)),
                policy_noise=0.1,
                noise_clip=0.25,
            )
        self.loss.make_value_estimator(gamma=settings.gamma)
        self.targets = SoftUpdate(self.loss, tau=0.005)
        self.buffer = TensorDictReplayBuffer(storage=LazyTensorStorage(settings.buffer))
        self.actor_optimizer, self.critic_optimizer = (
            torch.optim.Adam(list(parameters.values(True, True)), lr=settings.lr)
            for parameters in (self.loss.actor_network_params, self.loss.qvalue_network_params)
        )

    @torch.no_grad()
    def act(self, state: TensorDictBase, explore: bool = False) -> TensorDictBase:
        """A copy of `state` with the action added."""
        state = self.actor(state.copy())
        if explore:
            draw = generator(self.seed, "explore", self.steps)
            if self.steps < self.settings.random_steps:
                state["action"] = torch.rand(state["action"].shape, generator=draw)
            else:
                noisy = torch.normal(state["action"], self.settings.noise, generator=draw)
                state["action"] = noisy.clamp(0, 1)
        return state

    def remember(self, transitions: TensorDictBase) -> None:
        """Store one transition, or a batch of them."""
        transitions = transitions.select(*_TRANSITION).reshape(-1)
        self.buffer.extend(transitions)
        self.steps += len(transitions)

    def learn(self) -> dict[str, float]:
        """One step for the critics and, every second time, for the actor. Returns the losses."""
        if self.steps < max(1, self.settings.random_steps):
            return {}
        self.updates += 1
        with seeded(self.seed, "learn", self.updates), torch.enable_grad():
            batch = self.buffer.sample(self.settings.batch_size)
            losses = {
                "critic_loss": _descend(self.critic_optimizer, self.loss.value_loss(batch)[0])
            }
            if self.updates % 2 == 0:
                losses["actor_loss"] = _descend(
                    self.actor_optimizer, self.loss.actor_loss(batch)[0]
                )
                self.targets.step()
        return losses

    def slow_to(self, share: float) -> None:
        """Go on at this share of the learning rate."""
        for optimizer in (self.actor_optimizer, self.critic_optimizer):
            optimizer.param_groups[0]["lr"] = max(0, share) * self.settings.lr

    def state_dict(self) -> dict[str, Any]:
        """With the buffer's filled rows only; its own state has the whole uninitialised storage."""
        filled = self.buffer[:].select(*_TRANSITION).clone().to_dict() if self.steps else {}
        return super().state_dict() | {"transitions": filled}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.buffer.empty()
        if self.steps:
            filled = TensorDict(state["transitions"], [min(self.steps, self.settings.buffer)])
            self.buffer.extend(filled)
            if written := self.steps % len(filled):  # puts the cursor back after a wrap-around
                self.buffer.extend(filled[:written])

    def policy(self) -> dict[str, Tensor]:
        """The actor and the critics, as plain tensors."""
        return {k: v.clone() for k, v in self.loss.state_dict().items() if isinstance(v, Tensor)}

    def load_policy(self, file: str | Path, *place: str) -> None:
        """From a policy file, or from the learner under the keys `place` in a run's checkpoint."""
        contents = storage.load(Path(file), "policy")
        saved = contents.get("policy")
        if saved is None:
            keys = ("federation", *place, "learner", "loss")
            saved = reduce(lambda tree, key: tree.get(key, {}), keys, contents)
        policy = {name: value for name, value in saved.items() if isinstance(value, Tensor)}
        if {k: v.shape for k, v in policy.items()} != {
            k: v.shape for k, v in self.policy().items()
        }:
            raise UserError(f"{file} holds no policy that fits this {place[0]} and network")
        self.loss.load_state_dict(self.loss.state_dict() | policy)


def _descend(optimizer: torch.optim.Optimizer, loss: Tensor) -> float:
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss.item()
