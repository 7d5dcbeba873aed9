"""The commands, by name."""

from collections.abc import Callable
from pkgutil import resolve_name
from typing import Any

from jsonargparse import auto_cli

from fl_lightning.cli import help
from fl_lightning.cli.alternation import alternate
from fl_lightning.core.errors import UserError, suggestion
from fl_lightning.experiment.building import Experiment
from fl_lightning.experiment.process import running
from fl_lightning.experiment.settings import Settings, options_from_argv
from fl_lightning.experiment.settings.parser import parser

# Imported when called, so that `fit` does not wait for pandas and matplotlib.
_WITH_OWN_PARSER = {
    "sweep": "fl_lightning.cli.studies:sweep_command",
    "report": "fl_lightning.cli.studies:report_command",
}
_FUNCTIONS = {
    "export": "fl_lightning.outputs.exporting:export",
    "train-policy": "fl_lightning.pretraining.command:train_policy",
    "train-paper-policy": "fl_lightning.pretraining.paper.command:train_paper_policy",
}
_COMMANDS = ("fit", "test", "alternate", *_WITH_OWN_PARSER, *_FUNCTIONS)


def _fit_or_test(command: str, argv: list[str]) -> None:
    for place, word in enumerate(argv):
        if word in ("-h", "--help"):
            print(parser().format_help() if "all" in argv[place:] else help.FIT, end="")
            raise SystemExit(0)
        if word.partition("=")[0].endswith(".help"):
            parser().parse_args(argv[place : place + 2])
    settings = Settings.resolve(options_from_argv([w for w in argv if w != "--print_config"]))
    if "--print_config" in argv:
        print(settings.text, end="")
        raise SystemExit(0)
    getattr(Experiment(settings), command)()


def run(argv: list[str]) -> None:
    command, *argv = argv or ["--help"]
    with running():
        if command in ("fit", "test"):
            _fit_or_test(command, argv)
        elif command in _WITH_OWN_PARSER:
            resolve_name(_WITH_OWN_PARSER[command])(argv)
        elif command in _FUNCTIONS:
            function: Callable[..., Any] = resolve_name(_FUNCTIONS[command])
            auto_cli(function, argv, as_positional=False, prog=f"fl-lightning {command}")
        elif command == "alternate":
            alternate(argv)
        elif command in ("-h", "--help"):
            print(help.COMMANDS, end="")
        else:
            raise UserError(f"unknown command {command}{suggestion(command, _COMMANDS)}")
