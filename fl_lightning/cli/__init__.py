"""The command line's entry."""

import io
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from fl_lightning.core.errors import UserError
from fl_lightning.core.importing import import_quickly
from fl_lightning.studies.sweep.local import prepare_workers

MISTAKE = 2
INTERRUPTED = 130
_NO_WORKERS = {"-h", "--help", "--dry-run", "--ray-address"}


@contextmanager
def _ended_by_ctrl_c() -> Iterator[None]:
    """Let Ctrl-C end the process at once. Inside torch's import it would abort with a traceback."""
    in_main_thread = threading.current_thread() is threading.main_thread()
    if not in_main_thread or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)


def main(args: list[str] | None = None) -> None:
    """Run a command. A mistake of the user's ends it with a message and exit code 2."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # the help has Greek letters
    args = sys.argv[1:] if args is None else args
    try:
        with _ended_by_ctrl_c():
            if args[:1] == ["sweep"] and not _NO_WORKERS & {a.partition("=")[0] for a in args}:
                prepare_workers()  # their imports take seconds, and can run beside ours
            commands = import_quickly("fl_lightning.cli.commands")
        commands.run(args)
    except UserError as error:
        print(f"error: {error}", file=sys.stderr)
        raise SystemExit(MISTAKE) from None
    except KeyboardInterrupt:
        print("Stopped.", file=sys.stderr)
        raise SystemExit(INTERRUPTED) from None
