"""The Flower strategy, with Flower's own messages handed over in the process."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import Stateful, assert_same, blocks, sample
from test_federation import RULES
from torch import nn

pytest.importorskip("flwr")

from flwr.app import Array, ArrayRecord, Context, Error, Message, MetricRecord, RecordDict
from flwr.cli.config_utils import load_and_validate
from flwr.serverapp.strategy import FedAvg
from flwr.supercore.task_identity import TaskIdentity

from fl_lightning import UserError
from fl_lightning import defenses as D
from fl_lightning.flower import Defended

TaskIdentity.run_id = TaskIdentity.node_id = TaskIdentity.task_id = 1
NODES = [2**64 - 1 - part for part in range(7)]


class Grid:
    def __init__(self, answer, nodes=4):
        self.answer, self.nodes = answer, NODES[:nodes]

    def get_node_ids(self):
        return self.nodes

    def send_and_receive(self, messages, timeout):
        replies = (self.answer(m, self.nodes.index(m.metadata.dst_node_id)) for m in messages)
        return [reply for reply in replies if reply is not None]


def reply(message, arrays, **metrics):
    metrics = {"num-examples": metrics.pop("count", 10)} | metrics
    content = {"arrays": ArrayRecord(arrays), "metrics": MetricRecord(metrics)}
    return Message(RecordDict(content), reply_to=message)


def weight(value, dtype="f4", shape=(2, 1)):
    return {"weight": Array(np.full(shape, value, dtype))}


def one_round(first, defense=None, cohort=4):
    """Node 0 answers with `first`; the others send 1, 2 and 3."""
    network = nn.Linear(1, 2, bias=False)
    nn.init.zeros_(network.weight)
    strategy = Defended(
        defense or D.FedAvg(), network, cohort=cohort, examples=10, input_shape=(1,)
    )
    grid = Grid(lambda m, part: reply(m, weight(part), loss=part) if part else first(m))
    return strategy, strategy.start(grid, strategy.arrays, 1)


def forged(shape):
    """An array whose header promises more than its bytes hold."""
    array = weight(0)["weight"]
    array.data = array.data.replace(b"(2, 1), }".ljust(len(shape) + 3), shape + b", }")
    return {"weight": array}


@pytest.mark.parametrize(
    ("first", "reason"),
    [
        (lambda m: None, "did not reply"),
        (lambda m: Message(Error(0), reply_to=m), "error"),
        (lambda m: Message(RecordDict(), reply_to=m), "not named"),
        (lambda m: reply(m, weight(9) | {"more": Array(np.ones(1))}), "not named"),
        (lambda m: reply(m, weight(9, shape=(1, 2))), "(2, 1)"),
        (lambda m: reply(m, weight(9, shape=(9999, 1))), "too large"),
        (lambda m: reply(m, weight(9, "i4")), "float32"),
        (lambda m: reply(m, weight(9, "U1")), "not an array"),
        (lambda m: reply(m, {"weight": Array("float32", (2, 1), "numpy.ndarray", b"")}), "array"),
        (lambda m: reply(m, forged(b"(1000000000000000, 1)")), "not an array"),
        (lambda m: reply(m, weight(np.nan)), "not finite"),
        (lambda m: reply(m, weight(-np.inf)), "not finite"),
        *(
            (lambda m, count=count: reply(m, weight(9), count=count), "num-examples")
            for count in (0, -5, 2.5, 1001, 10**400, np.nan, [10])
        ),
    ],
)
def test_a_bad_reply_costs_its_sender_and_not_the_round(first, reason):
    strategy, result = one_round(first)
    assert result.arrays["weight"].numpy().flatten().tolist() == pytest.approx([2, 2])
    assert [strategy.weights[node] for node in NODES[:4]] == pytest.approx([0, *[1 / 3] * 3])
    assert reason in strategy.refused[NODES[0]]
    assert dict(result.train_metrics_clientapp[1]) == {"loss": 2, "refused": 1, "excluded": 1}
    assert result.evaluate_metrics_clientapp[1]["loss"] == 2


def test_an_inflated_count_or_metric_gains_little():
    strategy, result = one_round(lambda m: reply(m, weight(0), count=1000, loss=1e99, mine=1))
    assert strategy.weights[NODES[0]] == pytest.approx(20 / 50)
    assert dict(result.evaluate_metrics_clientapp[1]) == {"loss": 2.5}


def test_fewer_nodes_than_the_rule_needs():
    _, result = one_round(lambda m: reply(m, weight(1e38)), D.Krum(f=2), cohort=7)
    assert 1 <= result.arrays["weight"].numpy().max() <= 3


def test_mistakes():
    with pytest.raises(UserError, match="Oracle"):
        one_round(None, D.Oracle())
    with pytest.raises(UserError, match="holdout"):
        one_round(None, D.FLTrust())


def noisy(message, part):
    state = message.content["arrays"].to_torch_state_dict()
    torch.manual_seed(part)
    moved = {k: v + 0.01 * torch.rand(v.shape) if v.dim() else v + 1 for k, v in state.items()}
    return reply(message, moved) if part else None


@pytest.mark.parametrize("rule", sorted(RULES.keys() - {"Oracle"}))
def test_every_rule_goes_on_from_a_saved_state(rule, tmp_path):
    def make(seed):
        torch.manual_seed(seed)
        settings = {"holdout": sample().train[:40].batch(), "fraction_evaluate": 0}
        return Defended(RULES[rule](), Stateful(), cohort=7, examples=20, **settings)

    unbroken, restored, grid = make(0), make(1), Grid(noisy, 7)
    unbroken.start(grid, unbroken.arrays, 2)
    unbroken.save(tmp_path / "state.pt")
    restored.load(tmp_path / "state.pt")
    for strategy in (unbroken, restored):
        strategy.start(grid, strategy.arrays, 1)
    assert_same(unbroken.state_dict(), restored.state_dict())
    assert restored.rounds == 3
    assert restored.network[1].num_batches_tracked == 0


def test_flower_accepts_the_manuals_project(tmp_path):
    for _, file, code in blocks("flower.md"):
        if file:
            (tmp_path / file).write_text(code)
    project, _ = load_and_validate(tmp_path / "pyproject.toml")
    assert project["project"]["name"] == "defended"


def test_the_manuals_app_learns_where_flowers_fedavg_does_not(tmp_path):
    exec(blocks("flower.md")[0][2], app := {})
    torch.manual_seed(0)
    grid = Grid(lambda m, k: app["client"](m, Context(1, 1, {"partition-id": k}, RecordDict(), {})))
    app["main"](grid, SimpleNamespace(run_config={"state": str(tmp_path / "state.pt")}))
    network, (inputs, labels) = app["CNN"](8), sample().test.batch()
    plain = FedAvg(fraction_evaluate=0).start(grid, ArrayRecord(network.state_dict()), 5)
    accuracies = []
    for state in (
        plain.arrays.to_torch_state_dict(),
        torch.load(tmp_path / "state.pt")["strategy"]["network"],
    ):
        network.load_state_dict(state)
        accuracies.append((network(inputs).argmax(1) == labels).float().mean())
    assert accuracies[0] < 0.2 < 0.6 < accuracies[1]
