import io
import sys
from contextlib import chdir, redirect_stderr, redirect_stdout
from subprocess import CompletedProcess
from unittest.mock import patch

import pytest

from autostack import cli
from autostack.errors import logger


@pytest.fixture(scope="session")
def run_cli():
    """Return a function that runs `autostack` in this process, which saves its import time."""

    def run_command(directory, *arguments):
        with (
            chdir(directory),
            patch.object(sys, "argv", ["autostack", *arguments]),
            patch.object(cli, "gc"),  # leave the test process's garbage collector settings alone
            patch.object(logger, "propagate", new=False),  # log to stderr, not to pytest's handlers
            redirect_stdout(io.StringIO()) as stdout,
            redirect_stderr(io.StringIO()) as stderr,
            pytest.raises(SystemExit) as exit_info,
        ):
            cli.main()
        status = exit_info.value.code
        if isinstance(status, str):  # the interpreter prints a message and exits with status 1
            print(status, file=stderr)
            status = 1
        return CompletedProcess(arguments, status, stdout.getvalue(), stderr.getvalue())

    return run_command
