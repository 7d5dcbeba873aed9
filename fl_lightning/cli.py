"""The command line."""

import sys
from collections.abc import Callable
from pkgutil import resolve_name
from typing import Any

from jsonargparse import auto_cli

from fl_lightning.alternation import alternate
from fl_lightning.errors import UserError
from fl_lightning.execution.tuning import tune_process
from fl_lightning.fitting import Fitting
from fl_lightning.mistakes import unwrapped

# Imported when called, so that `fit` does not wait for pandas and matplotlib.
_WITH_OWN_PARSER = {
    "sweep": "fl_lightning.studies.commands:sweep_command",
    "report": "fl_lightning.studies.commands:report_command",
}
_FUNCTIONS = {
    "export": "fl_lightning.exporting:export",
    "train-policy": "fl_lightning.pretraining.command:train_policy",
}


def _run(args: list[str]) -> None:
    command = args[0] if args else ""
    if command in _WITH_OWN_PARSER:
        resolve_name(_WITH_OWN_PARSER[command])(args[1:])
    elif command in _FUNCTIONS:
        function: Callable[..., Any] = resolve_name(_FUNCTIONS[command])
        auto_cli(function, args[1:], as_positional=False, prog=f"fl-lightning {command}")
    elif command == "alternate":
        alternate(args[1:], lambda words: not Fitting(words).trainer.should_stop)
    else:
        Fitting(args)


def main(args: list[str] | None = None) -> None:
    """Run a command. A mistake of the user's ends it with a message and exit code 2."""
    tune_process()
    try:
        with unwrapped():
            _run(sys.argv[1:] if args is None else args)
    except UserError as error:
        print(f"error: {error}", file=sys.stderr)
        raise SystemExit(2) from None
