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
from fl_lightning.pretraining.paper import command as paper_command
from fl_lightning.pretraining.paper import recording as paper_recording
from fl_lightning.pretraining.recording import recording
from fl_lightning.pretraining.scenarios import THEMES, Theme
from fl_lightning.pretraining.scorer_fitting import fit_scorer
from fl_lightning.pretraining.transformer import Transformer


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


@pytest.mark.parametrize("theme", Theme)
def test_each_theme_records_its_rounds(theme, tmp_path):
    source = Small(2000).read(None)
    visits = recording(THEMES.index(theme), source, tmp_path, 1)["visits"]
    assert set(CUES) < set(visits)
    assert visits["length"].isfinite().all()


def test_adapters_start_as_the_pretrained_model_and_alone_train_with_the_head():
    network, words = Transformer((6,), 20, 2), torch.arange(12).view(2, 6)
    before = network(words)
    network.adapt(4, trains_a=False)
    assert torch.equal(network(words), before)
    trained = sum(weight.numel() for weight in network.parameters() if weight.requires_grad)
    assert trained == 2 * 2 * 32 * 4 + 33 * 2


def test_the_published_agent_learns_the_action_that_the_recorded_tries_reward():
    with seeded(0):
        actions = torch.rand(20, 32, 5)
        rounds = {"state": torch.rand(20, 10, 4), "actions": actions}
    rounds["rewards"] = torch.arange(20.0)[:, None] - 0.1 * (actions[..., -1] - 0.9).abs()
    learner = paper_command.train_agent([rounds], 250, 0)
    assert learner.act(TensorDict(observation=torch.rand(40)))["action"][-1] > 0.7


def test_train_paper_policy_writes_a_policy_that_a_run_starts_from(tmp_path, monkeypatch):
    for name in ("MNIST", "FashionMNIST"):
        monkeypatch.setattr(paper_command, name, partial(Small, 1500))
    monkeypatch.setattr(paper_recording, "_KINDS", paper_recording._KINDS[::-1][1:])
    cli.main(["train-paper-policy", f"--out={tmp_path}", "--episodes=1", "--rounds=2", "--steps=2"])
    loop = assembled(D.AdaAggRLPaper(policy=str(file := tmp_path / "policy.pt")))
    assert_same(loop.defense.agent.learner.policy(), torch.load(file)["policy"])
