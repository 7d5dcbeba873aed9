"""`fit` and `test`: from a command's words to a Trainer, a loop and its data."""

import os
import sys
import warnings
from argparse import SUPPRESS
from functools import partial
from inspect import signature
from pkgutil import resolve_name
from typing import Any

import torch
from jsonargparse import Namespace, set_parsing_settings
from lightning.pytorch import Trainer
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI
from torch import nn

from fl_lightning import Client, FederatedData, FederatedLoop, UserError, arguments, networks
from fl_lightning.attacks import Attack
from fl_lightning.defenses import Defense
from fl_lightning.errors import within
from fl_lightning.execution.tuning import threads
from fl_lightning.migration import FORMAT
from fl_lightning.mistakes import Parser
from fl_lightning.networks.base import Network

TRAINER_DEFAULTS = {
    "max_epochs": 500,
    "devices": 1,
    "logger": False,
    "log_every_n_steps": 1,
    "num_sanity_val_steps": 0,
    "enable_model_summary": False,
}


def _callback(name: str) -> Any:
    return resolve_name(f"fl_lightning.callbacks.{name}")


class Fitting(LightningCLI):
    """Federated learning under poisoning attacks.

    More commands: sweep, report, export, alternate, train-policy.
    """

    def __init__(self, args: list[str]) -> None:
        # Settings may come from a checkpoint, so they build only classes of the kind asked for.
        set_parsing_settings(instantiate_subclass_spec_in_any=False, import_path_denylist=[])
        if os.getcwd() not in sys.path:  # as under `python -m`, for the user's own classes
            sys.path.append(os.getcwd())
        args, self.resumed = arguments.expand(args)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "LightningCLI's args parameter")
            super().__init__(
                FederatedLoop,
                FederatedData,
                args=args,
                save_config_callback=None,
                trainer_defaults=TRAINER_DEFAULTS,
                seed_everything_default=0,
                auto_configure_optimizers=False,
                load_from_checkpoint_support=False,
                parser_kwargs={"prog": "fl-lightning", "description": self.__doc__},
                run=True,
            )

    @staticmethod
    def subcommands() -> dict[str, set[str]]:
        return {name: LightningCLI.subcommands()[name] for name in ("fit", "test")}

    def init_parser(self, **kwargs: Any) -> LightningArgumentParser:
        parser = Parser(**kwargs)
        parser.add_argument(
            "-c", "--config", action="config", help="A YAML file, or a shipped one."
        )
        return parser

    def add_core_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_argument("--format", type=int, default=FORMAT, help=SUPPRESS)
        parser.add_argument("--out", type=str | None, help="The run's folder; a new one in runs/.")
        parser.add_argument("--threads", type=int | None, help="On the CPU; torch's by default.")
        parser.add_argument("--defense", type=Defense)
        parser.add_argument("--attack", type=Attack | None)
        parser.add_argument("--client", type=Client)
        parser.add_subclass_arguments(
            (Network, nn.Module),
            "network",
            instantiate=False,
            skip=set(networks.FROM_DATA),
            required=True,
        )
        given = {"network", "defense", "attack", "client", "seed"}
        parser.add_class_arguments(FederatedLoop, "model", skip=given, instantiate=False)
        parser.add_lightning_class_args(FederatedData, "data")
        parser.add_class_arguments(_callback("RoundCheckpoint"), "checkpoint")
        parser.add_class_arguments(_callback("TensorBoard"), "tensorboard")
        parser.add_lightning_class_args(Trainer, "trainer")
        parser.set_defaults({f"trainer.{key}": value for key, value in TRAINER_DEFAULTS.items()})

    def _set_seed(self) -> None:
        within("seed_everything", self.config[self.subcommand].seed_everything, 0, 2**32 - 1)
        super()._set_seed()

    def _parse_ckpt_path(self) -> None:
        """Nothing to do: `arguments.expand` has put the checkpoint's settings first."""

    def instantiate_classes(self) -> None:
        config = self.config[self.subcommand]
        config.data.root = os.path.abspath(os.path.expanduser(config.data.root))
        if config.get("client") is None:  # named any earlier, it would pass its defaults on
            defaults = {name: p.default for name, p in signature(Client).parameters.items()}
            config.client = Namespace(
                class_path="fl_lightning.Client", init_args=Namespace(**defaults)
            )
        if config.defense is None:
            raise UserError("defense is blank; name a rule, or FedAvg for none")
        within("threads", 1 if config.threads is None else config.threads, 1, 1024)
        self.settings = arguments.settings(self._parser(self.subcommand), config)
        if self.resumed:
            self.resumed.check(self.settings)
        elif self.subcommand == "test":
            raise UserError("test needs --ckpt_path")
        self.config_init = self.parser.instantiate(self.config)
        parts = self.config_init[self.subcommand]
        self.datamodule = parts.data
        self.model = FederatedLoop(
            partial(resolve_name(config.network.class_path), **config.network.get("init_args", {})),
            parts.defense,
            parts.attack,
            parts.client,
            seed=int(config.seed_everything),
            **parts.model,
        )
        self.trainer = self._trainer(parts)

    def _run_subcommand(self, subcommand: str) -> None:
        with threads(self.config[subcommand].threads):
            super()._run_subcommand(subcommand)

    def _trainer(self, parts: Any) -> Trainer:
        options = parts.trainer.as_dict()
        if (cadence := options["check_val_every_n_epoch"]) is not None:
            within("trainer.check_val_every_n_epoch", cadence, 1)
        if options["accelerator"] == "auto" and not torch.cuda.is_available():
            options["accelerator"] = "cpu"  # not Apple's GPUs, which lack float64
        own = options["callbacks"] or []
        callbacks = [_callback("Placement")(), *(own if isinstance(own, list) else [own])]
        if self.subcommand == "fit":
            out = parts.out or (self.resumed and self.resumed.home) or arguments.new_folder()
            callbacks += [_callback("RunFolder")(self.settings)]
            callbacks += [parts.tensorboard, _callback("GracefulStop")(), parts.checkpoint]
            if options["enable_progress_bar"] is not False:
                callbacks.append(_callback("RoundProgress")())
            options["default_root_dir"] = out
        try:
            return Trainer(**options | {"callbacks": callbacks})
        except ValueError as error:
            raise UserError(f"trainer: {error}") from error
