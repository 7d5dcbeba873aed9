"""The strategy."""

import time
from collections.abc import Callable, Iterable, Mapping
from copy import deepcopy
from dataclasses import replace
from logging import WARNING
from pathlib import Path
from typing import Any

import torch
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.common import log
from flwr.serverapp import Grid
from flwr.serverapp.strategy import FedAvg, Result
from torch import Tensor, nn

from fl_lightning.client import Client
from fl_lightning.core import storage
from fl_lightning.core.errors import UserError, check_range
from fl_lightning.core.seeding import derive, seeded
from fl_lightning.data import Batch
from fl_lightning.defenses import Aggregate, Defense, Round, Server
from fl_lightning.execution import Executor
from fl_lightning.federation import ServerOptimizer
from fl_lightning.federation.guard import Adoption, ModelGuard
from fl_lightning.federation.record import Record
from fl_lightning.flower import replies as untrusted
from fl_lightning.flower.folder import FlowerFolder
from fl_lightning.flower.server_data import server_samples
from fl_lightning.tasks import Regression

_MOST_WEIGHT = 2  # times that of a client with the usual number of samples


class Defended(FedAvg):
    """Aggregates with a defence. Clients send their trained state dict and their sample count.

    After a round, `weights` maps each node that was asked to its share, and `refused` says why a
    reply was not even shown to the defence. Clients' metrics are combined by their median,
    unless Flower's `train_metrics_aggr_fn` or `evaluate_metrics_aggr_fn` is given.

    Args:
        defense: Any rule but `Oracle`.
        network: The model, on the device where the defence is to run. It is copied.
        cohort: Nodes a round, or all that are connected if those are fewer. With Flower's
            `fraction_train` or `min_train_nodes`, those decide, and this is what the rule expects.
        examples: A client's usual number of samples. A larger count weighs at most twice this.
        holdout: The server's own inputs, as the network takes them, and labels.
        input_shape: Of one input, in place of a holdout.
        client: Training like the clients', for the server's own updates; by default `Client()`.
        server_optimizer: Turns the aggregate into the step; by default it is the step.
        max_examples: A larger count is taken to be false; by default 100 times `examples`.
        seed: Of the defence.
        out: A run folder to write after each round. A strategy goes on from what it holds.
        names: For that folder, the nodes' names by their IDs.
        options: For Flower's `FedAvg`, such as `fraction_evaluate` or `min_available_nodes`.
    """

    def __init__(
        self,
        defense: Defense,
        network: nn.Module,
        *,
        cohort: int,
        examples: int,
        holdout: Batch | None = None,
        input_shape: tuple[int, ...] | None = None,
        client: Client | None = None,
        server_optimizer: ServerOptimizer | None = None,
        max_examples: int | None = None,
        seed: int = 0,
        out: str | Path | None = None,
        names: Mapping[int, str] | None = None,
        **options: Any,
    ) -> None:
        self._own_sampling = not options.keys() & {"fraction_train", "min_train_nodes"}
        if self._own_sampling:
            # Flower takes the larger of the fraction and the minimum, and 0 would stop it training.
            options["fraction_train"] = 1e-9
        super().__init__(**options)
        self._combine_training = options.get("train_metrics_aggr_fn")
        self._combine_evaluation = options.get("evaluate_metrics_aggr_fn")
        check_range("cohort", cohort, 1)
        check_range("examples", examples, 1)
        if defense.clairvoyant:
            raise UserError("Oracle cannot run in a real federation, where nobody says who attacks")
        self.defense = defense
        self.network = deepcopy(network).eval()
        self.names = names or {}
        self.cohort = cohort
        self.examples = examples
        self.max_examples = max_examples or 100 * examples
        self.seed = seed
        self.rounds = 0
        self.skipped_rounds = 0
        self.weights: dict[int, float] = {}
        self.refused: dict[int, str] = {}
        self._asked: list[int] = []
        client = client or Client()
        samples = server_samples(self.network, holdout, input_shape)
        if samples.labels.is_floating_point():
            client.task = Regression()
        with seeded(seed, "setup"), torch.enable_grad():
            executor = Executor(self.network, client, samples[: client.batch_size].batch())
            own = samples if holdout else samples[:0]
            server = Server(executor, own, cohort, client.steps_on(examples), seed)
            defense.setup(server)
        self._updates = torch.empty(
            0, device=executor.device
        )  # kept, since new memory is slow to fill
        self._executor = executor
        self._layout = executor.layout
        self._guard = ModelGuard(server, server_optimizer)
        self._folder = FlowerFolder(Path(out).expanduser(), defense, seed) if out else None
        if self._folder and self._folder.saved:
            self.load_state_dict(self._folder.saved)

    @property
    def arrays(self) -> ArrayRecord:
        """The global model, for `start`."""
        return ArrayRecord(self.network.state_dict())

    def start(
        self,
        grid: Grid,
        initial_arrays: ArrayRecord,
        num_rounds: int = 3,
        timeout: float = 3600,
        train_config: ConfigRecord | None = None,
        evaluate_config: ConfigRecord | None = None,
        evaluate_fn: Callable[[int, ArrayRecord], MetricRecord | None] | None = None,
        should_stop: Callable[[int, Result], bool] | None = None,
    ) -> Result:
        """Flower's. The folder gets what `evaluate_fn` returns as the round's test metrics."""

        def end_round(server_round: int, arrays: ArrayRecord) -> MetricRecord | None:
            metrics = evaluate_fn(server_round, arrays) if evaluate_fn else None
            if self._folder and server_round:
                numbers = {k: v for k, v in (metrics or {}).items() if not isinstance(v, list)}
                self._record.scalars |= {f"test_{k}": v for k, v in numbers.items()}
                self._record.seconds["round"] = time.perf_counter() - self._started
                self._folder.append(self._record, self.state_dict())
            return metrics

        configs = train_config, evaluate_config
        return super().start(
            grid, initial_arrays, num_rounds, timeout, *configs, end_round, should_stop
        )

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        try:
            self.network.load_state_dict(arrays.to_torch_state_dict())
        except RuntimeError as error:
            raise UserError(f"initial_arrays is not the network's state dict: {error}") from error
        self._executor.follow(self.network)
        self._started = time.perf_counter()
        if self._own_sampling:
            connected = max(len(list(grid.get_node_ids())), self.min_available_nodes)
            self.min_train_nodes = min(self.cohort, connected)
        messages = list(super().configure_train(server_round, arrays, config, grid))
        self._asked = sorted(message.metadata.dst_node_id for message in messages)
        return messages

    def _read(self, reply: Message | None, theta: Tensor, update: Tensor) -> int:
        """Write a reply's update into `update`. Returns its number of samples."""
        if reply is None:
            raise untrusted.Refused("it did not reply")
        model = untrusted.tensors(reply, self.network.state_dict())
        for name, view in self._layout.views(update).items():
            view.copy_(model[name])
        update -= theta
        if not self._layout.possible_buffers(theta, update[None]):
            raise untrusted.Refused("its buffers cannot be true, as with a negative variance")
        return untrusted.sample_count(reply, self.weighted_by_key, self.max_examples)

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord, MetricRecord]:
        theta = self._layout.flatten(self.network)
        sent = _by_node(replies)
        # The rule always gets a whole cohort, and drops the rows that stay NaN.
        nodes = [*self._asked, *range(len(self._asked) - self.cohort, 0)]
        updates = self._updates.resize_(len(nodes), len(theta))
        updates[len(self._asked) :] = torch.nan
        sizes = [1] * len(nodes)
        self.refused = {}
        for row, node in enumerate(self._asked):
            try:
                sizes[row] = self._read(sent.get(node), theta, updates[row])
            except untrusted.Refused as reason:
                updates[row] = torch.nan
                self.refused[node] = str(reason)
        seed = derive(self.seed, "round", self.rounds)
        capped = [min(size, _MOST_WEIGHT * self.examples) for size in sizes]
        round = Round(nodes, capped, theta, index=self.rounds, seed=seed)
        result = self.defense.with_buffers(updates, self._layout, round)
        adoption = self._guard(theta, replace(result, dropped=result.dropped[: len(self._asked)]))
        self._layout.load(self.network, adoption.model)
        self.rounds += 1
        self._note(result, adoption, round, sizes)
        shares = ~result.dropped if result.weights is None else result.weights
        shares = shares / shares.sum().clamp_min(1e-30)
        self.weights = dict(zip(self._asked, shares.tolist(), strict=False))
        accepted = [sent[node] for node, weight in self.weights.items() if weight]
        counts = {"refused": len(self.refused), "excluded": len(self._asked) - len(accepted)}
        counts["skipped"] = int(adoption.skip is not None)
        return self.arrays, self._metrics(accepted, counts, self._combine_training)

    def _note(self, result: Aggregate, adoption: Adoption, round: Round, sizes: list[int]) -> None:
        """Make the round's record, and warn of what went wrong in it."""
        self._record = record = Record.of(
            result,
            round=self.rounds,
            clients=self._asked,
            names=[self.names.get(node, str(node)) for node in self._asked],
            sizes=sizes[: len(self._asked)],
            malicious=[False] * len(self._asked),
            seconds=round.stopwatch.seconds,
            skip=adoption.skip,
            rolled_back=adoption.rolled_back,
        )
        for row, node in enumerate(self._asked):
            record.reasons[row] = self.refused.get(node, record.reasons[row])
            if reason := record.reason(row):
                share = "no" if record.excluded[row] else "little"
                log(WARNING, "node %s gets %s weight: %s", record.names[row], share, reason)
        if adoption.skip:
            self.skipped_rounds += 1
            tally = f"{self.skipped_rounds} of {self.rounds} so far"
            log(WARNING, "round %s was skipped (%s): %s", self.rounds, tally, adoption.skip)
        if adoption.rolled_back:
            log(WARNING, "the global model went back to the last sound one")

    def aggregate_evaluate(
        self, server_round: int, replies: Iterable[Message]
    ) -> MetricRecord | None:
        answers = [reply for reply in _by_node(replies).values() if not reply.has_error()]
        return self._metrics(answers, {}, self._combine_evaluation) if answers else None

    def _metrics(
        self, replies: list[Message], own: dict[str, int], combine: Callable[..., Any] | None
    ) -> MetricRecord:
        if combine and replies:
            contents = [reply.content for reply in replies]
            return MetricRecord({**combine(contents, self.weighted_by_key), **own})
        metrics = untrusted.medians(replies)
        metrics.pop(self.weighted_by_key, None)
        return MetricRecord({**metrics, **own})

    def state_dict(self) -> dict[str, Any]:
        return {
            "rule": type(self.defense).__name__,
            "rounds": self.rounds,
            "skipped_rounds": self.skipped_rounds,
            "network": self.network.state_dict(),
            "guard": self._guard.state_dict(),
            "defense": self.defense.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state["rule"] != type(self.defense).__name__:
            raise UserError(f"the state is of {state['rule']}, not {type(self.defense).__name__}")
        try:
            self.network.load_state_dict(state["network"])
        except RuntimeError as error:
            raise UserError(f"the state is of another network: {error}") from error
        self.defense.load_state_dict(state["defense"])
        self._guard.load_state_dict(state["guard"])
        self.rounds = state["rounds"]
        self.skipped_rounds = state["skipped_rounds"]

    def save(self, path: str | Path) -> None:
        """Write the global model and all that the defence remembers, atomically."""
        storage.save({"strategy": self.state_dict()}, Path(path))

    def load(self, path: str | Path) -> None:
        saved = storage.load(Path(path), "saved strategy", "strategy")
        self.load_state_dict(saved["strategy"])
        storage.keep_old_format(Path(path), saved[storage.STORED_FORMAT_KEY])


def _by_node(replies: Iterable[Message]) -> dict[int, Message]:
    return {reply.metadata.src_node_id: reply for reply in replies}
