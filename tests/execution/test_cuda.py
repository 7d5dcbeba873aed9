"""A real GPU against the CPU."""

from itertools import cycle

import pytest
import torch
from helpers import ATTACKS, RULES, Stateful, assembled, make, play, theta_of, uneven

from fl_lightning import attacks as A
from fl_lightning import defenses as D
from fl_lightning.execution.graphs import Graphed
from fl_lightning.experiment.process import arithmetic

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture(autouse=True)
def without_tf32():
    with arithmetic(1, tf32=False):
        yield


def test_a_graph_replays_on_new_values():
    double = Graphed(lambda x: x.mul_(2), pytest.fail)
    for value in (1.0, 3.0):
        x = torch.full((4,), value, device="cuda")
        double(x)
        assert x.tolist() == [2 * value] * 4
    assert len(double.graphs) == 1


@pytest.mark.parametrize("network", [None, Stateful])
@pytest.mark.parametrize("rule", [D.AdaAggRL, D.Median, D.Krum, D.FLTrust, D.Bulyan, D.FLAME])
def test_cuda_matches_the_cpu(rule, network):
    settings = {"noise": 0} if rule is D.FLAME else {}
    loops = [assembled(rule(**settings), A.IPM(), network, uneven(), d) for d in ("cpu", "cuda")]
    results = [play(loop, 2)[0][1] for loop in loops]
    executor = loops[1].federation.executor
    assert executor.fallbacks == {}
    assert executor.trainer._graphed.graphs
    assert rule is not D.AdaAggRL or loops[1].defense.inverter._run.graphs
    assert torch.allclose(theta_of(loops[0]), theta_of(loops[1]).cpu(), atol=2e-3)
    for name, cue in results[0].cues.items():
        assert torch.allclose(cue, results[1].cues[name].cpu(), atol=0.05, equal_nan=True)


@pytest.mark.parametrize(
    ("defense", "attack"), [*zip(RULES, cycle(ATTACKS)), ("AdaAggRL", "Probe")]
)
def test_each_method_runs_with_graphs(defense, attack):
    loop = assembled(make(defense), make(attack), Stateful, device="cuda", attackers_per_round=2)
    start = loop.theta().clone()
    play(loop, 3)
    assert loop.federation.executor.fallbacks == {}
    assert loop.theta().isfinite().all()
    assert not torch.equal(loop.theta(), start)
