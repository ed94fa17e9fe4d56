"""The command line's response to SIGTERM and SIGHUP."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from autostack.training.execution.signals import interrupt_on_termination


@contextmanager
def exit_on_termination() -> Iterator[None]:
    """Handle SIGTERM and SIGHUP like Ctrl-C, and then exit with status 128 + the signal number."""
    with interrupt_on_termination() as received_signals:
        try:
            yield
        except SystemExit as exit_request:
            if received_signals and exit_request.code:
                sys.exit(128 + received_signals[0])
            raise
