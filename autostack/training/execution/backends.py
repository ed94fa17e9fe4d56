"""Workers, each of which runs one call at a time, and their creation for the active joblib backend.

`joblib.Parallel` abandons all of its tasks when one worker dies, and cannot stop a task that hangs.
Each local worker is therefore a separate one-process loky pool, which can die or be killed alone.

This is the only module that uses joblib's and loky's non-public names. A new worker process imports
it, so it must not import heavy libraries.

A call is any function that a worker runs: an import, a cleanup, or a task (a unit of training work,
which the executor identifies by a key). `WORKER_BYTES` is the memory of an idle worker process.
"""

import atexit
import math
import multiprocessing
import os
import secrets
import threading
import time
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Future, wait
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from queue import SimpleQueue
from typing import Any
from weakref import WeakSet

import joblib
from joblib.externals import loky
from joblib.parallel import LokyBackend, get_active_backend

from autostack.errors import InputError, logger
from autostack.training.execution.memory import WORKER_BYTES
from autostack.training.execution.signals import block_interrupts
from autostack.training.execution.worker import import_modules, initialize_process

_IDLE_TIMEOUT_SECONDS = 120  # A fit that starts within this time reuses the process's imports.
_KILL_TIMEOUT_SECONDS = 0.2
_EXIT_TIMEOUT_SECONDS = 2
_DASK_TIMEOUT_SECONDS = 0.3  # For the cleanup, to which a hung Dask worker may never reply.
_START_ERRORS = (OSError, NotImplementedError)  # loky raises the second if semaphores are missing.
_PROCESS_TOKEN = secrets.token_hex(4)  # Containers can share a temporary directory and a PID.
_idle_pools: list[Any] = []  # The loky pools that earlier fits left running.
_shutdowns: WeakSet[Future[Any]] = WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle_pools.clear)
    os.register_at_fork(after_in_child=_shutdowns.clear)
# A shutdown that the exit cuts short leaves semaphores, which loky reports as leaked.
atexit.register(wait, _shutdowns, _EXIT_TIMEOUT_SECONDS)


@dataclass(eq=False, kw_only=True)
class Worker:
    """Runs one call at a time on a thread, or forwards the call from that thread to a cluster.

    Attributes:
        run_remotely: Calls `function(*args)` on a cluster and waits for the result. None if calls
            run in this process.
        remote_task_bytes: The memory available to one task on the cluster, if it is known.
        overhead_bytes: The memory that the idle worker uses on this machine, outside this process.
        imported_modules: The modules that the worker has been asked to import since it started.
        task_key: The key of the running task. None while the worker is idle, is importing, or is
            still blocked by a canceled task.
        task_start_time: When the running task was submitted, on the monotonic clock.
        task_timeout_seconds: The run time after which the running task is considered hung.
    """

    run_remotely: Callable[..., Any] | None = None
    remote_task_bytes: float | None = None
    overhead_bytes: int = 0
    imported_modules: frozenset[str] = frozenset()
    task_key: object = None
    task_start_time: float = 0.0
    task_timeout_seconds: float = math.inf

    def submit_call(self, function: Callable[..., Any], *args: Any) -> Future[Any]:
        """Start `function(*args)` without blocking, and return the future of its result.

        Args:
            function: The function to call; it must be picklable for another process.
            *args: Its arguments.

        Returns:
            The future of its result.
        """
        run_call = partial(self.run_remotely, function) if self.run_remotely else function
        return _run_in_thread(partial(run_call, *args))

    def submit_import(self, modules: frozenset[str]) -> Future[Any]:
        """Start importing `modules` without blocking, and return the future of that call.

        Args:
            modules: Absolute module names.

        Returns:
            A future that completes after the imports.
        """
        self.imported_modules = modules
        return self.submit_call(partial(import_modules, modules))

    def abort_call(self) -> bool:
        """Abandon the running call, if any.

        A thread cannot be killed, so the call keeps running and its result is ignored.

        Returns:
            Whether the worker can accept a new call now. A remote call occupies it until it ends.
        """
        return not self.run_remotely


class ProcessWorker(Worker):
    """A worker that runs its calls in a child process whose native libraries use one thread.

    Attributes:
        pool: The one-process loky pool, or None until the next call starts one.
        last_call: The future of the call that was last submitted to `pool`.
        shutdown: A future that completes when the process that was last aborted has exited.
        start_error: Why a process could not start. If it is set, calls run on a thread instead.
    """

    pool: Any = None
    last_call: Future[Any] | None = None
    shutdown: Future[Any] | None = None
    start_error: str | None = None

    def submit_call(self, function: Callable[..., Any], *args: Any) -> Future[Any]:
        """Start `function(*args)`, in a new process if none is alive, and return its future.

        Args:
            function: The function to call; it must be picklable for another process.
            *args: Its arguments.

        Returns:
            The future of its result.
        """
        return self.submit_to_process(function, *args) or super().submit_call(function, *args)

    def submit_to_process(self, function: Callable[..., Any], *args: Any) -> Future[Any] | None:
        """Start `function(*args)` in the child process, which is started if it is not alive.

        Args:
            function: A picklable function.
            *args: Its arguments.

        Returns:
            The future of its result, or None if no process can start; see `start_error`.
        """
        if self.start_error:
            return None
        try:
            with block_interrupts():
                if self.pool:
                    with suppress(BrokenExecutor):
                        self.last_call = self.pool.submit(function, *args)
                        return self.last_call  # type: ignore[no-any-return]
                self.pool = loky.ProcessPoolExecutor(
                    max_workers=1,
                    timeout=_IDLE_TIMEOUT_SECONDS,
                    initializer=partial(_initialize_loky_process, os.getpid(), get_data_prefix()),
                    env=dict.fromkeys(LokyBackend.MAX_NUM_THREADS_VARS, "1"),
                )
                self.last_call = self.pool.submit(function, *args)
                return self.last_call  # type: ignore[no-any-return]
        except _START_ERRORS as error:
            self.pool = None
            self.start_error = str(error) or type(error).__name__
            return None

    def abort_call(self) -> bool:
        """Kill the process, even if it is idle, and return True.

        The shutdown runs on a thread, because loky blocks forever on a partially sent result.
        """
        if self.pool:
            self.shutdown = _run_in_thread(partial(_kill_pool, self.pool, self.last_call))
            _shutdowns.add(self.shutdown)
        self.pool = None
        return True


def _kill_pool(pool: Any, last_call: Future[Any] | None) -> None:
    """Kill a pool's process. loky's manager thread crashes if a call is still in its queue."""
    end_time = time.monotonic() + _KILL_TIMEOUT_SECONDS
    while (
        last_call and not (last_call.running() or last_call.done()) and time.monotonic() < end_time
    ):
        time.sleep(0.001)
    pool.shutdown(kill_workers=True)


def get_data_prefix() -> str:
    """Return the name prefix of this process's temporary directories of shared data."""
    return f"autostack-{_PROCESS_TOKEN}-{os.getpid()}-"


def create_workers(n_jobs: int, memory_limit: float, stack: ExitStack) -> list[Worker]:
    """Create the workers for the active joblib backend.

    The default backend gives child processes, at most one per core: more would only slow down each
    other's imports and tasks. It gives threads instead if `n_jobs` is 1, if there is no memory for
    a child process, if none can start, or if this is a daemon process, which cannot have children.

    Args:
        n_jobs: The requested worker count. Negative values count back from the number of cores,
            as in joblib, and -1 defers to `joblib.parallel_config(n_jobs=...)`.
        memory_limit: The bytes available to this process and its children together.
        stack: Receives the callbacks that release the backend's resources.

    Returns:
        At least one worker. All have the same type and settings.

    Raises:
        InputError: The active backend is a Dask cluster without workers.
    """
    backend, configured_n_jobs = get_active_backend()
    n_jobs = (configured_n_jobs or -1) if n_jobs == -1 else n_jobs
    if hasattr(backend, "client"):
        return _create_dask_workers(backend, n_jobs, stack)
    if not isinstance(backend, LokyBackend):
        return _create_joblib_workers(backend, n_jobs, stack)
    core_count = joblib.cpu_count()
    worker_count = min(n_jobs, core_count) if n_jobs > 0 else max(1, core_count + 1 + n_jobs)
    if n_jobs == 1 or multiprocessing.current_process().daemon:
        return [Worker() for _ in range(worker_count)]
    # This process needs 1 x WORKER_BYTES, and each child 1.5 x: 1 when idle and 0.5 for its task.
    worker_count = min(worker_count, int((memory_limit / WORKER_BYTES - 1) / 1.5))
    return _create_process_workers(worker_count, stack) if worker_count > 0 else [Worker()]


def _create_process_workers(worker_count: int, stack: ExitStack) -> list[Worker]:
    """Create process workers that take their pools from `_idle_pools` and return them on exit.

    Workers whose process cannot start are left out. If none can start, the result is threads.
    """
    assert hasattr(loky.process_executor, "_MAX_MEMORY_LEAK_SIZE"), "unsupported joblib version"
    workers = [ProcessWorker(overhead_bytes=WORKER_BYTES) for _ in range(worker_count)]
    with suppress(IndexError):
        for worker in workers:
            worker.pool = _idle_pools.pop()

    @stack.callback
    def release_pools() -> None:
        wait([worker.shutdown for worker in workers if worker.shutdown], _KILL_TIMEOUT_SECONDS)
        _idle_pools.extend(worker.pool for worker in workers if worker.pool)

    started: list[Worker] = [worker for worker in workers if worker.submit_to_process(os.getpid)]
    if len(started) < worker_count:
        logger.warning(
            "%d of %d worker processes could not start (%s), so folds train %s. Check the free "
            "space in /dev/shm, and the limits on processes and open files.",
            worker_count - len(started),
            worker_count,
            next(worker.start_error for worker in workers if worker.start_error),
            "in the others" if started else "in threads",
        )
    return started or [Worker() for _ in workers]


def _create_joblib_workers(backend: Any, n_jobs: int, stack: ExitStack) -> list[Worker]:
    """Create workers for another joblib backend, such as threading or Ray.

    If the backend uses threads or has one worker, calls run on threads of this process instead.
    """
    # Entering Parallel starts the backend. Calls then bypass Parallel.
    parallel = stack.enter_context(joblib.Parallel(n_jobs, backend=backend))
    worker_count = backend.effective_n_jobs(parallel.n_jobs)
    is_local = worker_count == 1 or getattr(backend, "uses_threads", False)

    def run_on_backend(function: Callable[..., Any], *args: Any) -> Any:
        call = partial(function, *args)
        if not backend.supports_retrieve_callback:
            return backend.retrieve_result(backend.submit(call))
        outputs: SimpleQueue[object] = SimpleQueue()
        backend.submit(call, callback=outputs.put)
        return backend.retrieve_result_callback(outputs.get())

    return [Worker(run_remotely=None if is_local else run_on_backend) for _ in range(worker_count)]


def _create_dask_workers(backend: Any, n_jobs: int, stack: ExitStack) -> list[Worker]:
    """Create one worker for each thread of the Dask cluster, up to a positive `n_jobs`."""
    from autostack.training.execution.dask_backend import DaskCluster

    thread_count = 0
    with suppress(TimeoutError):  # joblib waits for the first worker of an empty cluster.
        thread_count = backend.effective_n_jobs(n_jobs)
    if not thread_count:
        raise InputError("The Dask cluster has no workers. Start at least one before fitting.")
    worker_count = thread_count if n_jobs < 0 else min(thread_count, n_jobs)
    cluster = DaskCluster(backend.client)
    stack.callback(lambda: wait([_run_in_thread(cluster.remove_data)], _DASK_TIMEOUT_SECONDS))
    task_bytes = cluster.get_bytes_per_thread() - WORKER_BYTES
    create_worker = partial(Worker, run_remotely=cluster.run_call, remote_task_bytes=task_bytes)
    return [create_worker() for _ in range(worker_count)]


def _initialize_loky_process(parent_pid: int, data_prefix: str) -> None:
    """Set up a worker process, and stop loky from mistaking its large data for a memory leak."""
    loky.process_executor._MAX_MEMORY_LEAK_SIZE = math.inf
    initialize_process(parent_pid, data_prefix)


def _run_in_thread(function: Callable[[], Any]) -> Future[Any]:
    """Call `function` on a new daemon thread, and return the future of its result.

    A `ThreadPoolExecutor` would keep the interpreter from exiting while a call hangs.
    """
    future: Future[Any] = Future()

    def resolve_future() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=resolve_future, daemon=True).start()
    return future
