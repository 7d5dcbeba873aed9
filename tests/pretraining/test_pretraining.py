"""Fitting the default's policy."""

from functools import partial

import pytest
import torch
from helpers import Small, assembled, assert_same, refusal
from tensordict import TensorDict

from fl_lightning import UserError, cli
from fl_lightning import defenses as D
from fl_lightning.core import storage
from fl_lightning.core.seeding import seeded
from fl_lightning.defenses.adaaggrl.measuring import CUES, FACTS
from fl_lightning.pretraining import command
from fl_lightning.pretraining.agent_training import cost, train_agent
from fl_lightning.pretraining.episodes import rounds_of
from fl_lightning.pretraining.scorer_fitting import fit_scorer


def episode(rounds=5, clients=4):
    """Client 0 attacks, and shows in one cue only."""
    count = rounds * clients
    visits = TensorDict({name: torch.randn(count) for name in CUES}, count)
    visits.update({name: torch.zeros(count) for name in (*FACTS, "length")})
    visits["client"] = torch.arange(count) % clients
    visits["round"] = torch.arange(count) // clients
    visits["malicious"] = visits["client"] == 0
    visits["twin"] += 9 * visits["malicious"]
    return rounds_of({"visits": visits.to_dict()})


def test_the_scorer_finds_the_cue_that_tells_and_names_it():
    with seeded(0):
        episodes = [episode() for _ in range(60)]
    scorer = fit_scorer(episodes, 60, 0)
    cohorts = torch.cat([own[-1] for own in episodes])
    assert ((cohorts["score"] > 0) == cohorts["malicious"]).float().mean() > 0.95
    assert scorer.reasons(episodes[0][-1]["inputs"])[0] == "is too like another client's"


def test_the_agent_learns_to_be_strict_enough():
    for cohort in (rounds := episode()):
        cohort["score"] = torch.tensor([-4.0, -19, -19, -19])
    fixed = cost([rounds], lambda state: state.set("action", torch.full((3,), 0.5)))
    assert fixed == pytest.approx(4 * 0.25)
    assert cost([rounds], train_agent([rounds], 300, 0).act) < 0.2


def test_train_policy_writes_a_policy_that_a_run_starts_from(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(command, "FashionMNIST", partial(Small, 2000))
    cli.main(["train-policy", f"--out={tmp_path}", "--federations=5", "--rounds=2", "--steps=4"])
    assert "best constant action" in capsys.readouterr().out
    file = tmp_path / "policy.pt"
    loop = assembled(D.AdaAggRL(policy=str(file)))
    assert_same(dict(loop.defense.policy.state_dict()), torch.load(file)["policy"])
    assert "exists" in refusal(capsys, "train-policy", f"--out={tmp_path}")
    storage.save({"policy": {}}, file)
    with pytest.raises(UserError, match="no policy that fits"):
        assembled(D.AdaAggRL(policy=str(file)))
