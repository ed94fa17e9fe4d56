"""The `autostack` command line interface.

NumPy, pandas and other heavy libraries are imported only when a command runs, so `--help` is fast.
"""

import gc
import sys

from autostack.cli.commands import app
from autostack.cli.termination import exit_on_termination
from autostack.errors import InputError, describe_error


def main() -> None:
    """Run the command in `sys.argv`. An `InputError` exits with status 1 and a one-line message."""
    gc.set_threshold(200_000)  # collect rarely: imports allocate many objects and little garbage
    try:
        with exit_on_termination():
            app(prog_name="autostack")
    except InputError as error:
        sys.exit(f"Error: {describe_error(error)}")
    finally:
        gc.freeze()  # skip the garbage collection of all imported objects at interpreter exit
