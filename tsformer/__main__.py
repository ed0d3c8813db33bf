"""The entry point of the `tsformer` and `lightning` processes."""

import atexit
import os
import sys
from contextlib import suppress


def run_command() -> None:
    """Run the command and the exit handlers, and skip the interpreter's teardown, which takes a second with torch."""
    status: int | None = None

    @atexit.register  # before the libraries register theirs, so that it runs last
    def exit_process() -> None:
        if status is not None:
            with suppress(OSError, ValueError):
                sys.stderr.flush()
                sys.stdout.flush()
                os._exit(status)

    from tsformer.cli import main

    try:
        status = main()
    except SystemExit as stop:  # as after --help
        if not isinstance(stop.code, int):
            raise
        status = stop.code
    sys.exit(status)


if __name__ == "__main__":
    run_command()
