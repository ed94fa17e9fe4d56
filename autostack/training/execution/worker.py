"""The code that runs inside a worker, which is a process or thread that runs one task at a time.

A task is a picklable unit of work. The shared data is one large object that the executor sends to
each worker once and that is passed to every task. A dedicated worker is a process that autostack
started, unlike a thread or a cluster's process. A new worker process imports this module before it
can do anything else, so the module must not import heavy libraries.
"""

import gc
import importlib
import math
import os
import shutil
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Protocol, Self

import psutil

from autostack.training.execution.memory import (
    MAPPED_FILE_BYTES,
    get_resident_bytes,
    load_mapped_file,
    release_unused_memory,
)
from autostack.training.execution.signals import ignore_interrupts

_OPENMP_HINT = "LightGBM needs OpenMP: `apt install libgomp1`, or `brew install libomp` on macOS"
_WATCHDOG_INTERVAL_SECONDS = 0.05
CACHE_CLEANERS: list[Callable[[], None]] = []  # Each drops values derived from the shared data.
_imported_modules: set[str] = set()


class Task(Protocol):
    """A picklable unit of work."""

    @property
    def budget_seconds(self) -> float:
        """The planned run time, from which the executor derives a timeout. May be infinite."""

    def run(self, data: Any, /) -> Any:
        """Run the task in a worker.

        Args:
            data: The object that was passed to `Executor.share_data`.

        Returns:
            The task's result, which must be picklable.
        """


class TaskFailure(NamedTuple):
    """The result of a task that failed, was canceled or never started.

    Attributes:
        message: The cause. Empty if there was no error and the time ran out.
        elapsed_seconds: How long the task ran.
        traceback: The formatted traceback, if the cause was an exception.
    """

    message: str = ""
    elapsed_seconds: float = 0.0
    traceback: str = ""

    @classmethod
    def from_exception(cls, error: BaseException) -> Self:
        """Return a failure that holds `error` as text, since exceptions may not be picklable.

        Args:
            error: The exception that a task raised.

        Returns:
            The failure, with the exception's message and traceback.
        """
        lacks_openmp = "libgomp" in str(error) or "libomp" in str(error)
        message = _OPENMP_HINT if lacks_openmp else f"{type(error).__name__}: {error}"
        return cls(message, traceback="".join(traceback.format_exception(error)))


class _ProcessState:
    """The mutable state of the current process, held in class attributes.

    Attributes:
        is_dedicated: Whether autostack started this process as a worker.
        max_bytes: The resident memory above which the watchdog thread terminates the process.
        data_path: The file from which the shared data was loaded.
        data: The memory-mapped contents of `data_path`.
        lock: Serializes imports, since concurrent ones can expose a partially initialized package,
            and the loading of the shared data.
    """

    is_dedicated = False
    max_bytes = math.inf
    data_path: Path | None = None
    data: object = None
    lock = threading.Lock()


if hasattr(os, "register_at_fork"):  # The thread that holds the lock does not exist in the child.
    os.register_at_fork(after_in_child=lambda: setattr(_ProcessState, "lock", threading.Lock()))


def run_task(task: Task, data: object, *, modules: Iterable[str], max_bytes: float) -> Any:
    """Run one task in the current worker.

    Args:
        task: The task to run.
        data: The shared data, or the path of a joblib file from which to memory-map it.
        modules: Modules to import first, so that the task does not measure their import time.
        max_bytes: The resident memory above which a dedicated worker process terminates itself.

    Returns:
        The task's result, or a `TaskFailure` if it raised an exception or called `sys.exit`.
    """
    try:
        import_modules(modules)
        data = _load_shared_data(data) if isinstance(data, Path) else data
        _ProcessState.max_bytes = max_bytes
        return task.run(data)
    except (Exception, SystemExit) as error:
        return TaskFailure.from_exception(error)
    finally:
        _ProcessState.max_bytes = math.inf


def _load_shared_data(path: Path) -> object:
    """Return the memory-mapped contents of `path`, which replace any earlier shared data."""
    with _ProcessState.lock:
        if path != _ProcessState.data_path:
            clear_cache()
            _ProcessState.data = load_mapped_file(path)
            _ProcessState.data_path = path
        return _ProcessState.data


def import_modules(modules: Iterable[str]) -> None:
    """Import the modules that this process has not tried to import yet.

    A third-party import error is ignored: each task that needs the library will report it.

    A dedicated worker process disables garbage collection, which would slow the imports down. It
    then freezes the new objects, so that they are not scanned again by the collection that loky
    (joblib's process pool) runs every second.

    Args:
        modules: Absolute module names.

    Raises:
        ImportError: An autostack module does not exist, which is a bug.
    """
    with _ProcessState.lock, ExitStack() as stack:
        missing_modules = sorted(set(modules) - _imported_modules)
        if missing_modules and _ProcessState.is_dedicated:
            gc.disable()
            stack.callback(gc.enable)
            stack.callback(gc.freeze)
        for module in missing_modules:
            try:
                importlib.import_module(module)
            except (ImportError, OSError) as error:
                if isinstance(error, ImportError) and str(error.name).startswith("autostack."):
                    raise
            _imported_modules.add(module)


def clear_cache() -> None:
    """Drop this process's reference to the shared data, and the cached values derived from it."""
    _ProcessState.data_path = _ProcessState.data = None
    MAPPED_FILE_BYTES.clear()
    for cleaner in CACHE_CLEANERS:
        cleaner()
    if CACHE_CLEANERS:  # Otherwise no task has run, and the call would only import Arrow.
        release_unused_memory()


def initialize_process(parent_pid: int, data_prefix: str) -> None:
    """Make the current process a dedicated worker, and start its watchdog thread.

    The worker ignores the signals that interrupt a fit: a terminal or `timeout` sends them to every
    process of the group, and the parent handles them.

    Args:
        parent_pid: The ID of the process that runs the executor.
        data_prefix: The name prefix of that process's temporary directories of shared data.
    """
    ignore_interrupts()
    _ProcessState.is_dedicated = True
    run_watchdog = partial(_run_watchdog, psutil.Process(parent_pid), data_prefix)
    threading.Thread(target=run_watchdog, daemon=True).start()


def _run_watchdog(parent: psutil.Process, data_prefix: str) -> None:
    """Terminate this process when it exceeds its memory limit or `parent` exits.

    A parent that was killed cannot delete the directory of the shared data, so this function does,
    even if this worker has not received a task yet.
    """
    while get_resident_bytes() <= _ProcessState.max_bytes and _is_alive(parent):
        time.sleep(_WATCHDOG_INTERVAL_SECONDS)
    if not _is_alive(parent):
        with suppress(OSError):  # There is no usable temporary directory.
            path = _ProcessState.data_path
            root = path.parent.parent if path else Path(tempfile.gettempdir())
            for directory in root.glob(f"{data_prefix}*"):
                shutil.rmtree(directory, ignore_errors=True)
    os._exit(1)


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
