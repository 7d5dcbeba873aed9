"""The Flower strategy, with Flower's own messages handed over in the process."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import RULES, Masked, Stateful, assert_same, blocks, last, rows, sample
from torch import nn

pytest.importorskip("flwr")

from flwr.app import Array, ArrayRecord, Context, Error, Message, MetricRecord, RecordDict
from flwr.cli.config_utils import load_and_validate
from flwr.serverapp.strategy import FedAvg
from flwr.supercore.task_identity import TaskIdentity

from fl_lightning import Client, UserError
from fl_lightning import defenses as D
from fl_lightning.federation import FedAvgM
from fl_lightning.flower import Defended
from fl_lightning.studies.report.reporting import report

TaskIdentity.run_id = TaskIdentity.node_id = TaskIdentity.task_id = 1
NODES = [2**64 - 1 - part for part in range(7)]


class Grid:
    def __init__(self, answer, nodes=4):
        self.answer, self.nodes = answer, NODES[:nodes]

    def get_node_ids(self):
        return self.nodes

    def push_messages(self, messages):
        self.messages = messages
        for number, message in enumerate(messages):
            vars(message.metadata)["_message_id"] = f"message {number}"
        return [message.metadata.message_id for message in messages]

    def pull_messages(self, pending):
        """Nobody who has not answered is waited for."""
        pending.clear()
        replies = (self.answer(m, self.nodes.index(m.metadata.dst_node_id)) for m in self.messages)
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
    assert dict(result.train_metrics_clientapp[1]) == {
        "loss": 2,
        "refused": 1,
        "excluded": 1,
        "skipped": 0,
    }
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


def trained(message, part, network):
    """The state dict after an honest node's training."""
    network.load_state_dict(message.content["arrays"].to_torch_state_dict())
    optimizer = torch.optim.SGD(network.parameters(), 0.05)
    for inputs, labels in sample().train.batches(200 * part + torch.arange(200), 50):
        optimizer.zero_grad()
        nn.functional.cross_entropy(network(inputs), labels).backward()
        optimizer.step()
    return network.state_dict()


def defended(rule, network, cohort):
    torch.manual_seed(0)
    settings = {"holdout": sample().train[-200:].batch(), "client": Client(batch_size=50)}
    return Defended(rule, network(), cohort=cohort, examples=200, fraction_evaluate=0, **settings)


def accuracy(strategy):
    inputs, labels = sample().test.batch()
    return (strategy.network.eval()(inputs).argmax(1) == labels).float().mean()


@pytest.mark.parametrize("variance", [-1000, 1e30])
@pytest.mark.parametrize(("rule", "liars"), [(D.Krum, 1), (D.AdaAggRL, 3)])
def test_false_variances_do_not_stop_the_federation(rule, liars, variance):
    def answer(message, part):
        state = trained(message, part, Stateful())
        if part < liars and message.content["config"]["server-round"] == 2:
            state["1.running_var"].fill_(variance)
        return reply(message, state, count=200)

    strategy = defended(rule(), Stateful, 6)
    result = strategy.start(Grid(answer, 6), strategy.arrays, 5)
    assert result.train_metrics_clientapp[2]["refused"] == liars * (variance < 0)
    assert 0 < strategy.network[1].running_var.min() < strategy.network[1].running_var.max() < 9
    assert accuracy(strategy) > 0.5


def test_a_network_with_a_mask_trains():
    strategy = defended(D.Median(), Masked, 4)
    grid = Grid(lambda m, part: reply(m, trained(m, part, Masked())))
    strategy.start(grid, strategy.arrays, 3)
    assert not strategy.refused
    assert accuracy(strategy) > 0.4


def test_the_server_uses_the_frozen_weights_that_the_run_starts_from():
    def backbone():
        body = nn.Linear(784, 16).requires_grad_(False)
        return nn.Sequential(nn.Flatten(), body, nn.ReLU(), nn.Linear(16, 10))

    strategy, pretrained = defended(D.FLTrust(), backbone, 4), backbone()
    grid = Grid(lambda m, part: reply(m, trained(m, part, backbone())))
    strategy.start(grid, ArrayRecord(pretrained.state_dict()), 1)
    server = strategy.defense.server
    logits = server.executor.predict(server.executor.layout.flatten(pretrained), server.holdout)
    assert torch.allclose(logits, pretrained(server.holdout.inputs), atol=1e-6)


def test_a_server_optimiser_steps_and_is_saved(tmp_path):
    def make():
        nn.init.zeros_((network := nn.Linear(1, 2, bias=False)).weight)
        settings = {"cohort": 4, "examples": 10, "input_shape": (1,), "fraction_evaluate": 0}
        return Defended(D.Median(), network, server_optimizer=FedAvgM(1, 0.5), **settings)

    first, second, grid = make(), make(), Grid(lambda m, part: reply(m, weight(4)))
    first.start(grid, first.arrays, 1)
    first.save(tmp_path / "state.pt")
    second.load(tmp_path / "state.pt")
    second.start(grid, second.arrays, 1)
    assert second.network.weight.flatten().tolist() == [4 + 0.5 * 4] * 2


def test_a_skipped_round_is_logged_with_its_cause(caplog):
    strategy, result = one_round(lambda m: reply(m, weight(3e38)))
    assert not result.arrays["weight"].numpy().any()
    assert strategy.skipped_rounds == result.train_metrics_clientapp[1]["skipped"] == 1
    assert "round 1 was skipped (1 of 1 so far): the new model's" in caplog.text


def test_a_state_of_format_1_loads_and_stays_beside_the_new_one(tmp_path):
    strategy, _ = one_round(lambda m: None)
    state = {key: strategy.state_dict()[key] for key in ("rule", "rounds", "network", "defense")}
    torch.save({"strategy": state, "fl_lightning_format": 1}, file := tmp_path / "state.pt")
    old, restored = file.read_bytes(), one_round(lambda m: reply(m, weight(9)))[0]
    restored.load(file)
    restored.save(file)
    assert_same(restored.state_dict(), strategy.state_dict())
    assert (tmp_path / "state.format-1.pt").read_bytes() == old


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
    app["main"](grid, SimpleNamespace(run_config={"out": str(tmp_path)}))
    network, (inputs, labels) = app["CNN"](8), sample().test.batch()
    plain = FedAvg(fraction_evaluate=0).start(grid, ArrayRecord(network.state_dict()), 5)
    accuracies = []
    for state in (
        plain.arrays.to_torch_state_dict(),
        torch.load(last(tmp_path))["strategy"]["network"],
    ):
        network.load_state_dict(state)
        accuracies.append((network(inputs).argmax(1) == labels).float().mean())
    assert accuracies[0] < 0.2 < 0.6 < accuracies[1]


def linear_strategy(defense=None, network=None, **options):
    settings = {"cohort": 4, "examples": 10, "input_shape": (1,)} | options
    return Defended(defense or D.FedAvg(), network or nn.Linear(1, 2, bias=False), **settings)


def test_flowers_options_mean_what_flower_says():
    def count(contents, key):
        return MetricRecord({"samples": sum(content["metrics"][key] for content in contents)})

    combine = {"train_metrics_aggr_fn": count, "evaluate_metrics_aggr_fn": count}
    strategy = linear_strategy(fraction_train=0.5, **combine)
    result = strategy.start(Grid(lambda m, part: reply(m, weight(1)), 6), strategy.arrays, 1)
    assert result.train_metrics_clientapp[1]["samples"] == 30
    assert result.evaluate_metrics_clientapp[1]["samples"] == 60


@pytest.mark.parametrize(
    ("outputs", "targets", "dtype"),
    [(1, [0.5, 1.5], torch.float32), (1, [3.0, 7.0], torch.float32), (2, [0.0, 1.0], torch.int64)],
)
def test_float_targets_are_a_regressions_unless_they_are_classes(outputs, targets, dtype):
    holdout = torch.ones(2, 1), torch.tensor(targets)
    labels = linear_strategy(
        D.FLTrust(), nn.Linear(1, outputs), holdout=holdout
    ).defense.server.holdout.labels
    assert (labels.tolist(), labels.dtype) == (targets, dtype)


def test_a_server_without_data_takes_a_network_for_tokens():
    def network():
        return nn.Sequential(nn.Embedding(9, 4), nn.Flatten(), nn.Linear(20, 2))

    strategy = linear_strategy(D.AdaAggRL(), network(), input_shape=(5,), fraction_evaluate=0)
    strategy.start(Grid(noisy), strategy.arrays, 1)
    assert list(strategy.refused) == [NODES[0]]


def test_a_folder_is_reported_and_goes_on_after_a_restart(tmp_path, caplog):
    def run(folder, rounds):
        torch.manual_seed(0)
        strategy = linear_strategy(
            D.AdaAggRL(), out=folder, names={NODES[0]: "north"}, fraction_evaluate=0
        )
        metrics = MetricRecord({"accuracy": 0.5})
        strategy.start(Grid(noisy), strategy.arrays, rounds, evaluate_fn=lambda *_: metrics)
        return strategy

    unbroken = run(tmp_path / "unbroken", 3)
    run(tmp_path / "run", 2)
    assert_same(run(tmp_path / "run", 1).state_dict(), unbroken.state_dict())
    assert rows(tmp_path / "run", "clients.csv") == rows(tmp_path / "unbroken", "clients.csv")
    page = report(tmp_path / "run")[0].read_text()
    assert "<b>north</b> got little or no weight in 3 of its 3 rounds: it did not reply" in page
    assert "test accuracy is 50.0% after 3 rounds" in page
    assert "node north gets no weight: it did not reply" in caplog.text
    with pytest.raises(UserError, match="not this federation's"):
        linear_strategy(out=tmp_path / "run")
