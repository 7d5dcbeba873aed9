"""Cohorts, and every defence with every attack."""

import gc
import io
from itertools import cycle

import pytest
import torch
from helpers import ATTACKS, RULES, Small, assembled, assert_same, fit, make, play, theta_of

from fl_lightning import FederatedData, UserError
from fl_lightning import attacks as A
from fl_lightning import defenses as D
from fl_lightning.federation.sampling import Cohorts


def tiny(defense, attack, **settings):
    data = FederatedData(Small(65, 20), clients=15, holdout=20)
    network = torch.nn.Sequential(
        torch.nn.AvgPool2d(7), torch.nn.Flatten(), torch.nn.Linear(16, 10)
    )
    network[2].weight.data = torch.linspace(-1, 1, 160).view(10, 16).sin() / 10
    network[2].bias.data.zero_()
    settings = {"attackers_per_round": 2} | settings
    return assembled(make(defense), make(attack), network, data, **settings)


@pytest.mark.parametrize("defense", RULES)
def test_every_pair_runs_two_rounds(defense):
    for attack in ATTACKS:
        loop = tiny(defense, attack)
        (_, _), (plan, result) = play(loop, 2)
        assert sum(plan.malicious) == 2
        assert not result.dropped.any(), attack
        assert theta_of(loop).isfinite().all(), attack


@pytest.mark.parametrize("attack", ATTACKS)
def test_rounds_with_only_attackers_and_with_none(attack):
    for attackers in (7, 0):
        loop = tiny("AdaAggRL", attack, malicious_fraction=0.5, attackers_per_round=attackers)
        plan, result = play(loop, 2)[-1]
        assert sum(plan.malicious) == attackers
        assert not result.dropped.any()


@pytest.mark.parametrize(
    ("defense", "attack"),
    [(name, "ALIE") for name in RULES] + [("Median", name) for name in ATTACKS],
)
def test_every_method_resumes_exactly(defense, attack):
    def state(loop):
        saved = {"model": loop.network.state_dict()}
        loop.on_save_checkpoint(saved)
        return saved

    unbroken, first, second = (tiny(defense, attack) for _ in range(3))
    play(unbroken, 7)
    play(first, 4)
    torch.save(state(first), file := io.BytesIO())
    saved = torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    second.on_load_checkpoint(saved)
    second.network.load_state_dict(saved["model"])
    play(second, 3)
    assert_same(state(second), state(unbroken))


@pytest.mark.parametrize(("defense", "attack"), list(zip(RULES, cycle(ATTACKS))))
def test_every_method_runs_from_the_command_line_with_its_defaults(tmp_path, defense, attack):
    options = f"--defense={defense}", f"--attack={attack}", "--model.attackers_per_round=2"
    quick_watch = ["--attack.watch=1", "--attack.steps=0"] * (attack == "RLAttack")
    assert fit(tmp_path, 2, *options, *quick_watch)["rounds"] == 2


def test_cohorts():
    cohorts = Cohorts(100, 10, 0.2)
    plans = [cohorts.draw(index) for index in range(300)]
    assert all(len(set(plan.clients)) == 10 for plan in plans)
    drawn = {k for p in plans for k, bad in zip(p.clients, p.malicious, strict=True) if bad}
    assert drawn == set(cohorts.attackers().tolist())
    assert len(drawn) == 20
    assert {sum(plan.malicious) for plan in plans} >= {0, 1, 2, 3, 4}


def test_a_fixed_count_a_late_start_and_striking_now_and_then():
    cohorts = Cohorts(100, 10, 0.2, attackers_per_round=3, attack_start=50, attack_probability=0.3)
    counts = [sum(cohorts.draw(index).malicious) for index in range(550)]
    assert not any(counts[:50])
    assert set(counts) == {0, 3}
    assert counts.count(3) == pytest.approx(150, abs=30)
    with pytest.raises(UserError, match="attackers_per_round"):
        Cohorts(100, 10, 0.02, attackers_per_round=3)


def test_the_defence_changes_neither_shards_cohorts_nor_the_first_model():
    first, second = assembled(D.Median(), A.IPM()), assembled(D.AdaAggRL(), A.IPM())
    assert torch.equal(theta_of(first), theta_of(second))
    assert_same(first.federation.shards.indices, second.federation.shards.indices)
    assert [plan for plan, _ in play(first, 3)] == [plan for plan, _ in play(second, 3)]


def test_an_attack_sees_this_rounds_updates_and_a_defence_not_who_attacks():
    seen = []

    class Spy(A.Attack):
        def craft(self, known):
            seen.append(known.honest)
            return known.own

    class Curious(D.Median):
        def aggregate(self, updates, round):
            assert not round.malicious
            seen.append(updates)
            return super().aggregate(updates, round)

    played = play(assembled(Curious(), Spy(), attackers_per_round=2), 2)
    for (plan, _), honest, everyone in zip(played, seen[::2], seen[1::2], strict=True):
        assert torch.equal(honest, everyone[~torch.tensor(plan.malicious)])


def test_state_is_kept_only_for_clients_seen():
    data = FederatedData(clients=7000, holdout=40)
    loop = assembled(D.AdaAggRL(), data=data)
    seen = {client for plan, _ in play(loop, 3) for client in plan.clients}
    assert loop.defense.history.last.keys() == loop.defense.records.rows.keys() == seen


def test_no_tensor_is_leaked_by_rounds_or_by_runs():
    def tensors():
        gc.collect()
        return sum(type(thing) is torch.Tensor for thing in gc.get_objects())

    counts = []
    for _ in range(5):
        play(tiny("AdaAggRL", "LMP"), 3)
        counts.append(tensors())
    assert counts[-1] <= counts[0]
    loop = tiny("AdaAggRL", "LMP")
    play(loop, 30)
    before = tensors()
    play(loop, 170)
    assert tensors() <= before
