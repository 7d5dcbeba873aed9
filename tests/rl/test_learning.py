"""TD3, the policy's pre-training, and the RL attack."""

from functools import partial

import pytest
import torch
from helpers import (
    QUICK,
    SMALL,
    Small,
    assembled,
    last,
    plain_steps,
    play,
    summary,
    theta_of,
)
from tensordict import TensorDict
from torchrl.envs.utils import check_env_specs

from fl_lightning import FederatedData, UserError, cli
from fl_lightning import attacks as A
from fl_lightning import defenses as D
from fl_lightning.attacks import Knowledge
from fl_lightning.core.seeding import generator
from fl_lightning.defenses.adaaggrl.agent import Agent
from fl_lightning.networks import MLP
from fl_lightning.rl import TD3Settings


def test_td3_learns_to_answer_each_of_two_states():
    settings = TD3Settings(hidden=(32, 32), lr=1e-3, gamma=0.3, noise=0.3, random_steps=100)
    agent, best = Agent(1, 1, settings, seed=0), {-1.0: 0.2, 1.0: 0.8}
    for draw in torch.rand(900, generator=generator(0)):
        state = -1.0 if draw < 0.5 else 1.0
        agent.env.pose(torch.tensor([state]), lambda a, s=state: -abs(a.item() - best[s]))
        agent.explore()
    for state, action in best.items():
        assert agent.learner.act(TensorDict(observation=torch.tensor([state])))[
            "action"
        ].item() == pytest.approx(action, abs=0.1)


def test_the_rl_attack_reverses_descent_on_its_pool():
    loop = assembled(D.Krum(), A.RLAttack(samples=40, action="constant"))
    theta = theta_of(loop)
    view = Knowledge(torch.zeros(5, len(theta)), torch.zeros(2, len(theta)), theta)
    expected = -(0.99**0.5) * plain_steps(loop, loop.attack.pool.real.batch(), 5, 0.05)
    assert torch.allclose(loop.attack.craft(view), expected, atol=1e-4)


def test_the_three_phases_follow_each_other():
    loop = assembled(D.Krum(), A.RLAttack(**QUICK | {"watch": 2}), attackers_per_round=2)
    assert [sum(plan.malicious) for plan, _ in play(loop, 4)] == [0, 0, 2, 2]
    assert len(loop.attack.pool.samples) == 40 + 2 * 32
    assert loop.attack.learner.steps == 3


@pytest.mark.parametrize("defense", [D.Krum, D.FLTrust])
def test_the_simulator_meets_its_specs_and_holds_only_the_pool(defense):
    loop = assembled(defense(), A.RLAttack(**QUICK | {"episode": 5}))
    env = loop.attack.simulator(theta_of(loop))
    check_env_specs(env)
    assert torch.equal(env._federation.shards.samples.inputs, loop.attack.pool.real.inputs)
    assert env._federation.defense is not loop.defense


def test_alternation_hands_the_policies_on(tmp_path):
    options = [f"--attack.{name}={value}" for name, value in QUICK.items()]
    options += ["--attack.agent.random_steps=1", "--trainer.max_epochs=3"]
    cli.main(["alternate", "--out", str(tmp_path), "--config", "quickstart", *SMALL, *options])
    stages = sorted(tmp_path.iterdir())
    assert [summary(stage)["rounds"] for stage in stages] == [3] * 5
    states = [
        torch.load(last(stage))["federation"]["attack"]["learner"]["loss"] for stage in stages
    ]
    actor = "actor_network_params.module.0.4.bias"
    same = [torch.equal(states[i][actor], states[i + 1][actor]) for i in range(4)]
    assert same == [True, False, True, True]
    wider = partial(assembled, D.Krum(), data=FederatedData(Small(), clients=15, holdout=40))
    with pytest.raises(UserError, match="no policy that fits"):
        wider(A.RLAttack(policy=str(last(stages[0]))), clients_per_round=9)


def test_the_rl_attack_learns_to_do_more_harm_than_its_constant_action():
    def final_loss(action):
        settings = {"watch": 2, "samples": 300, "inversion_steps": 0, "steps": 120, "episode": 4}
        agent = TD3Settings(hidden=(32, 32), lr=1e-3, gamma=0.5, random_steps=60)
        attack = A.RLAttack(**settings, action=action, agent=agent)
        data = FederatedData(Small(2000, 500), clients=15, holdout=0)
        loop = assembled(D.FedAvg(), attack, partial(MLP, 8), data, attackers_per_round=1)
        play(loop, 8)
        return loop.evaluate()["test_loss"]

    assert final_loss("learned") > 1.2 * final_loss("constant")
