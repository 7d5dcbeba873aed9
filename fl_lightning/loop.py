"""The LightningModule that runs the rounds."""

from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import Any

import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn
from torchmetrics import Metric

from fl_lightning import networks
from fl_lightning.attacks.base import Attack
from fl_lightning.client import Client
from fl_lightning.core.allocator import Trimmer
from fl_lightning.core.errors import UserError, check_range
from fl_lightning.core.migration import FILE_FORMAT_KEY, FORMAT, migrate
from fl_lightning.core.seeding import seeded
from fl_lightning.data import FederatedData
from fl_lightning.defenses.base import Aggregate, Defense
from fl_lightning.execution import Executor, Ranks
from fl_lightning.execution.adapting import materialize
from fl_lightning.execution.precision import full_precision, wants_bfloat16
from fl_lightning.federation import ServerOptimizer
from fl_lightning.federation.evaluation import Evaluator
from fl_lightning.federation.record import Record
from fl_lightning.federation.rounds import Federation
from fl_lightning.federation.sampling import USUAL_COHORT, Cohorts, Plan, clients_named
from fl_lightning.tasks import task_of


class FederatedLoop(LightningModule):
    """Federated training under attack. One epoch of the Trainer is one round.

    Args:
        network: The global model, or a class or function that builds it.
        defense: The server's aggregation rule.
        attack: What malicious clients do; None makes everybody honest.
        client: Local training; by default `Client()`.
        clients_per_round: The size of the cohort; by default 10, or all clients if they are fewer.
        malicious_fraction: The share of all clients that the attacker controls.
        attackers_per_round: A fixed number of attackers a round; by default whoever is drawn.
        attack_start: Clean rounds before the attack begins.
        attack_probability: The chance that the attackers strike in a round.
        attack_noise: Independent noise on each poisoned update, in honest standard deviations.
        evaluate_last: The last rounds, which are all evaluated and which a report averages.
        batched: False trains and inverts one client at a time, with the network's own layers.
        seed: What all of the run's randomness is derived from.
        server_optimizer: Turns the aggregate into the step; by default it is the step.
        init_from: A checkpoint or an export whose model the run starts from.
        attack_stop: The last round in which the attackers strike.
        attackers: The clients that the attacker controls, by name or number, in place of a share.
        new_identities: Attackers come as strangers each time that they strike.
        client_dropout: The chance that a client who is drawn does not answer. One always does.
        cuda_graphs: False launches each kernel by itself on a GPU.
        attack_every: Rounds from one strike to the next.
    """

    network: nn.Module
    data: FederatedData
    federation: Federation
    record: Record

    def __init__(
        self,
        network: nn.Module | Callable[..., nn.Module],
        defense: Defense,
        attack: Attack | None = None,
        client: Client | None = None,
        clients_per_round: int | None = None,
        malicious_fraction: float = 0.2,
        attackers_per_round: int | None = None,
        attack_start: int = 0,
        attack_probability: float = 1.0,
        attack_noise: float = 0.0,
        evaluate_last: int = 1,
        batched: bool = True,
        seed: int = 0,
        server_optimizer: ServerOptimizer | None = None,
        init_from: str | None = None,
        attack_stop: int | None = None,
        attackers: list[int | str] | int | str | None = None,
        new_identities: bool = False,
        client_dropout: float = 0.0,
        cuda_graphs: bool = True,
        attack_every: int = 1,
    ) -> None:
        super().__init__()
        check_range("model.attack_noise", attack_noise, 0)
        check_range("model.evaluate_last", evaluate_last, 1)
        self.automatic_optimization = False
        self.defense = defense
        self.attack = attack
        self.attack_noise = attack_noise
        self._executor = partial(Executor, batched=batched, cuda_graphs=cuda_graphs)
        self.seed = seed
        self.rounds = 0
        self.evaluate_last = evaluate_last
        self.ranks = Ranks()
        self._blueprints = network, client or Client()  # in a tuple, so not submodules
        self.resumed = False  # whether a checkpoint will be loaded, where that is known
        self._clients_per_round = clients_per_round
        self._cohorts = partial(
            Cohorts,
            malicious_fraction=malicious_fraction,
            attackers_per_round=attackers_per_round,
            attack_start=attack_start,
            attack_probability=attack_probability,
            seed=seed,
            attack_stop=attack_stop,
            new_identities=new_identities,
            client_dropout=client_dropout,
            attack_every=attack_every,
        )
        self.server_optimizer = server_optimizer
        self.init_from = init_from
        self._attackers = [attackers] if isinstance(attackers, int | str) else attackers
        self._logged: dict[str, float] = {}
        self._trim = Trimmer()

    def setup(self, stage: str) -> None:
        device = self.trainer.strategy.root_device
        if device.type == "mps":
            raise UserError('Apple\'s GPUs lack float64; give the Trainer accelerator="cpu"')
        bfloat16 = wants_bfloat16(self.trainer.precision)
        self._executor = partial(self._executor, bfloat16=bfloat16)
        if not hasattr(self, "federation"):
            self.ranks.rank = self.trainer.global_rank
            self.ranks.count = self.trainer.world_size
            self.assemble(self.trainer.datamodule, device)  # type: ignore[attr-defined]
        if stage == "fit" and not self.resumed:
            self.check_start(self.trainer.max_epochs)

    def check_start(self, rounds: int | None) -> None:
        """Refuse a new run whose figures would mislead."""
        if self.attack:
            self.federation.cohorts.check_attack(rounds, self.attack.quiet_rounds)
        executor = self.federation.executor
        if executor.task.has_classes and not executor.client.overrides("training_step"):
            networks.require_logits(executor.network, executor.example[0])

    def check(self, client_names: list[str]) -> Cohorts:
        """Refuse the settings that can be judged without reading the data."""
        clients = len(client_names)
        cohort = self._clients_per_round
        cohorts = self._cohorts(
            clients,
            min(USUAL_COHORT, clients) if cohort is None else cohort,
            chosen_attackers=None
            if self._attackers is None
            else clients_named(self._attackers, client_names),
        )
        self.defense.check(cohorts.clients_per_round)
        return cohorts

    def assemble(self, data: FederatedData, device: torch.device) -> None:
        """Build the network and the federation on data that has been read."""
        self.data = data
        self._names = data.client_names
        cohorts = self.check(self._names)
        client = self._blueprints[1]
        client.task = task_of(data.splits)
        client.participation = cohorts.clients_per_round / cohorts.clients
        with seeded(self.seed, "network"), torch.inference_mode(False), torch.enable_grad():
            network = self._build_network(cohorts.clients_per_round, device)
            shards = data.divide(self.seed, device)
            example = shards.samples[: client.batch_size].batch()
            materialize(network.to(device), example[0][:2])
            if self.init_from and not self.resumed:
                networks.load_start(network, self.init_from)
            self.network = client.extend(network, example).to(device)
            self._prefix = next((n for n, m in self.named_modules() if m is network), "network")
            self.federation = Federation(
                self._executor(self.network, client, example, ranks=self.ranks),
                shards,
                cohorts,
                self.defense,
                self.attack,
                self.attack_noise,
                self.resumed,
                self.server_optimizer,
            )
            self.federation.start()
        test, sites = data.test_samples()
        self.test_set = test.to(device)
        self.evaluator = Evaluator(self.federation, self.test_set, sites)

    def _build_network(self, cohort: int, device: torch.device) -> nn.Module:
        network = self._blueprints[0]
        self._from_data = {}
        if not isinstance(network, nn.Module):
            self._from_data = networks.from_data(network, self.data.splits)
            network = networks.build(partial(network, **self._from_data), cohort, device)
        if isinstance(network, networks.HuggingFace):
            network.fit_to(self.data)
            self._from_data["revision"] = network.revision
        return network

    def theta(self) -> Tensor:
        """The global model as one vector."""
        self.federation.executor.follow(self.network)
        return self.federation.executor.layout.flatten(self.network)

    @property
    def trained(self) -> nn.Module:
        """The global model, without any parts that the client has added."""
        return self.get_submodule(self._prefix)

    def training_step(self, tick: int, batch_idx: int) -> dict[str, Record]:
        self.run_round()
        self.optimizers().step()  # type: ignore[union-attr]
        self._log(self.record.metrics())
        self._trim()
        return {"record": self.record}

    @full_precision()
    def run_round(self) -> tuple[Plan, Aggregate]:
        """Move the global model on by one round, and note in `record` what happened."""
        plan = self.federation.draw(self.rounds)
        result, adoption = self.federation.run_round(self.theta(), plan)
        self.federation.executor.layout.load(self.network, adoption.model)
        self.rounds += 1
        self.record = Record.of(
            result,
            round=self.rounds,
            clients=plan.identities,
            names=[self._names[client] for client in plan.clients],
            sizes=self.federation.sizes(plan),
            malicious=plan.malicious,
            seconds=self.federation.stopwatch.seconds,
            skip=adoption.skip,
            rolled_back=adoption.rolled_back,
            logged=self._logged,
        )
        return plan, result

    def configure_optimizers(self) -> torch.optim.Optimizer:
        """An idle optimiser. Stepping it makes the Trainer's `global_step` count the rounds."""
        return torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=0)

    @full_precision()
    def evaluate(self) -> dict[str, float]:
        return self.evaluator.metrics(self.theta())

    def on_train_epoch_start(self) -> None:
        self._cadence = self.trainer.check_val_every_n_epoch
        if 0 < (self.trainer.max_epochs or 0) <= self.rounds + self.evaluate_last:
            self.trainer.check_val_every_n_epoch = 1

    def on_train_epoch_end(self) -> None:
        self.trainer.check_val_every_n_epoch = self._cadence
        self._logged = {}

    def validation_step(self, tick: int, batch_idx: int) -> None:
        with self.federation.stopwatch("evaluate"):
            metrics = self.evaluate()
        if self.trainer.state.fn == "fit" and not self.trainer.sanity_checking:
            self.record.scalars |= metrics
        self._log(metrics)

    def test_step(self, tick: int, batch_idx: int) -> None:
        self._log(self.evaluate())

    def _log(self, metrics: dict[str, float]) -> None:
        """For EarlyStopping, ModelCheckpoint and the Trainer's loggers, with rounds as steps."""
        metrics = metrics | {"step": self.rounds} if self.loggers else metrics
        for name, value in metrics.items():
            super().log(name, float(value), batch_size=1)

    def log(self, name: str, value: Any, *args: Any, **kwargs: Any) -> None:
        """What a callback logs also goes into the round's record, and so into `metrics.csv`."""
        super().log(name, value, *args, **kwargs)
        self._logged[name] = float(value.compute() if isinstance(value, Metric) else value)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint[FILE_FORMAT_KEY] = FORMAT
        checkpoint["federation"] = {
            "rounds": self.rounds,
            "data_sha256": self.data.checksum,
            "holdout_split": self.data.holdout_split,
            "notes": {  # for `export`
                "prefix": self._prefix + ".",
                "arguments": self._from_data,
                "classes": self.data.splits.classes,
                "input_shape": list(self.test_set.inputs.shape[1:]),
                "preprocessing": self.data.splits.preprocessing,
            },
            "clients": {k: state for k, state in self.federation.client_states.items() if state},
            "guard": self.federation.guard.state_dict(),
            "defense": self.defense.state_dict(),
            "attack": self.attack.state_dict() if self.attack else {},
        }

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        migrate(checkpoint, "the checkpoint")  # a Trainer of one's own reads the file itself
        saved = checkpoint["federation"]
        if saved["data_sha256"] != self.data.checksum:
            raise UserError(f"the data under {self.data.root} is not what the checkpoint ran on")
        if saved["holdout_split"] != self.data.holdout_split:
            self.data.holdout_split = saved["holdout_split"]
            self.assemble(self.data, self.federation.executor.device)
        self.rounds = saved["rounds"]
        self.federation.client_states = deepcopy(saved["clients"])
        self.federation.guard.load_state_dict(saved["guard"])
        self.defense.load_state_dict(saved["defense"])
        if self.attack:
            self.attack.load_state_dict(saved["attack"])
