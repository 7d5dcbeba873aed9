"""The options of a run. jsonargparse checks their types, fills in defaults and builds classes."""

import re
from collections.abc import Callable
from functools import cache, partial
from pkgutil import resolve_name
from typing import Any, NoReturn

from jsonargparse import ArgumentParser, Namespace
from lightning.pytorch import Trainer
from torch import nn

from fl_lightning import clients, networks  # noqa: F401  (so that the clients are found by name)
from fl_lightning.attacks import Attack
from fl_lightning.callbacks import RoundCheckpoint, TensorBoard
from fl_lightning.client import Client
from fl_lightning.core.errors import UserError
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
    "tf32": (bool, "False keeps full float32 in a GPU's products and convolutions."),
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
    ("seed_everything", 0),
    ("tf32", True),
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
        plain = re.sub(r"""Parser key "(.+?)"|<class '(.+?)'>|typing\.""", r"\1\2", " ".join(brief))
        raise UserError(plain) from ex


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


def network_factory(choice: Namespace) -> Callable[..., nn.Module]:
    """The network is built once the data is known. Classes among its arguments are built now."""
    factory = resolve_name(choice.class_path)
    arguments = choice.get("init_args", Namespace())
    if any(isinstance(value, Namespace | list) for value in vars(arguments).values()):
        own = _Parser()
        skip: set[str | int] = {*networks.FROM_DATA}
        if isinstance(factory, type):
            own.add_class_arguments(factory, skip=skip, instantiate=False)
        else:
            own.add_function_arguments(factory, skip=skip)
        arguments = own.instantiate(arguments)
    return partial(
        factory,
        **{name: arguments[name] for name in arguments.keys(branches=True) if "." not in name},
    )


def own_class_name(option: str, value: Any) -> Any:
    """If the option takes a class and the value names one of ours, its name as we write it."""
    annotation: Any = schema()
    for name in option.split("."):
        annotation = annotation.types.get(name) if isinstance(annotation, Schema) else None
    names = (member.__name__ for member in own_classes(base_classes(annotation)))
    return next((name for name in names if name.lower() == str(value).lower()), value)
