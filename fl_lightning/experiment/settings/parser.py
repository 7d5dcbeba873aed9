"""The options of a run. jsonargparse checks their types, fills in defaults and builds classes."""

from functools import cache
from typing import Any, NoReturn

from jsonargparse import ArgumentParser
from lightning.pytorch import Trainer
from torch import nn

from fl_lightning import clients, networks  # noqa: F401  (so that the clients are found by name)
from fl_lightning.attacks import Attack
from fl_lightning.callbacks import RoundCheckpoint, TensorBoard
from fl_lightning.client import Client
from fl_lightning.core.errors import UserError
from fl_lightning.core.migration import FORMAT
from fl_lightning.data import FederatedData
from fl_lightning.defenses import Defense
from fl_lightning.experiment.settings.options import Options
from fl_lightning.experiment.settings.schema import Schema, base_classes, own_classes
from fl_lightning.federation import ServerOptimizer
from fl_lightning.loop import FederatedLoop
from fl_lightning.networks.base import Network

# Each option's type and help.
_SINGLE: dict[str, tuple[Any, str]] = {
    "format": (int, "Of a stored config."),
    "seed_everything": (int, "What all of the run's randomness is derived from."),
    "out": (str | None, "The run's folder; by default a new one in runs/."),
    "ckpt_path": (str | None, "A checkpoint, or a run's folder, to go on from."),
    "defaults": (int | None, "An earlier format whose defaults to use; 1 is version 0.1.0's."),
    "threads": (int | None, "On the CPU; by default torch's choice."),
    "defense": (Defense, "The server's aggregation rule."),
    "attack": (Attack | None, "What malicious clients do."),
    "client": (Client | None, "Local training."),
    "server_optimizer": (ServerOptimizer | None, "Turns the aggregate into the server's step."),
}
# Each section's class, and the arguments that it gets from elsewhere.
_SECTIONS: dict[str, tuple[type, set[str]]] = {
    "model": (
        FederatedLoop,
        {"network", "defense", "attack", "client", "seed", "server_optimizer"},
    ),
    "data": (FederatedData, set()),
    "checkpoint": (RoundCheckpoint, set()),
    "tensorboard": (TensorBoard, set()),
    "trainer": (Trainer, set()),
}
# As options and not as the parser's defaults, whose arguments would pass to the user's own choice.
DEFAULTS: Options = [
    ("format", FORMAT),
    ("seed_everything", 0),
    ("defense", "AdaAggRL"),
    ("client", "Client"),
    ("network", "CNN"),
    ("trainer.max_epochs", 500),
    ("trainer.devices", 1),
    ("trainer.logger", False),
    ("trainer.log_every_n_steps", 1),
    ("trainer.num_sanity_val_steps", 0),
    ("trainer.enable_model_summary", False),
]
_NOISE = ("Subtypes", "Errors:", "Does not validate", "Given value type", "NoneType", "a path but")


class _Parser(ArgumentParser):
    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        """Raise the message alone, without pages of usage."""
        lines = (line.strip(" -") for line in message.splitlines())
        brief = (line for line in lines if line and not any(noise in line for noise in _NOISE))
        raise UserError(" ".join(brief)) from ex


@cache
def schema() -> Schema:
    types = {name: annotation for name, (annotation, _) in _SINGLE.items()}
    sections = {name: Schema.of(owner, skip) for name, (owner, skip) in _SECTIONS.items()}
    return Schema(types | {"network": Network | nn.Module} | sections)


@cache
def parser() -> ArgumentParser:
    parser = _Parser(prog="fl-lightning fit", description="Federated learning under attack.")
    for name, (annotation, text) in _SINGLE.items():
        parser.add_argument(f"--{name}", type=annotation, help=text)
    parser.add_subclass_arguments(
        (Network, nn.Module), "network", instantiate=False, skip=set(networks.FROM_DATA)
    )
    for name, (owner, skip) in _SECTIONS.items():
        built_here = owner not in (FederatedLoop, Trainer)
        parser.add_class_arguments(owner, name, skip={*skip}, instantiate=built_here)
    return parser


def own_class_name(option: str, value: Any) -> Any:
    """If the option takes a class and the value names one of ours, its name as we write it."""
    annotation: Any = schema()
    for name in option.split("."):
        annotation = annotation.types.get(name) if isinstance(annotation, Schema) else None
    names = (member.__name__ for member in own_classes(base_classes(annotation)))
    return next((name for name in names if name.lower() == str(value).lower()), value)
