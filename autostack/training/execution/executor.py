"""The executor, which runs tasks on workers and returns each result as it completes.

A task is a picklable object with `budget_seconds` and `run(data)`, where `data` is the shared data:
one large object that all tasks read. A worker is a process, thread or cluster slot that runs one
task at a time. A task that raises, hangs or kills its worker gives a `TaskFailure` as its result,
and does not affect other tasks. A call is whatever occupies a worker: a task or an import. The
worker's `task_key` is None unless the call is a task whose result is still expected.
"""

import math
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import joblib

from autostack.core.jit import JIT_MODULES
from autostack.errors import logger
from autostack.training.execution.backends import (
    ProcessWorker,
    Worker,
    create_workers,
    get_data_prefix,
)
from autostack.training.execution.deadline import Deadline
from autostack.training.execution.memory import (
    get_resident_bytes,
    get_usable_bytes,
    load_mapped_file,
)
from autostack.training.execution.signals import interrupt_on_termination
from autostack.training.execution.worker import Task, TaskFailure, clear_cache, run_task

_POLL_SECONDS = 0.1  # How often a wait checks for Ctrl-C and for tasks that have timed out.
_TIMEOUT_FACTOR = 4  # A task is considered hung after this multiple of its budget,
_GRACE_SECONDS = 3.0  # plus this many seconds.
_MAX_REUSE_FIT_SECONDS = 20  # After a longer fit, free memory matters more than saved imports.
_MIN_TASK_BYTES = 50_000_000  # A task is allowed this much even if no memory is left.


class Executor:
    """A first-in, first-out task queue over a set of workers. Create it with `start_executor`.

    It has no background thread: tasks are dispatched only during `wait_for_result`.

    Args:
        workers: At least one worker. All have the same type and settings.
        memory_limit: The bytes available to this process and its local workers together.
        modules: The modules that a worker must import before it gets a task.

    Attributes:
        data_files: Closing it deletes the temporary directory of the shared data.
        reserved_bytes: Memory that this process will need later, and that tasks must leave free.
    """

    def __init__(self, workers: list[Worker], memory_limit: float, modules: frozenset[str]) -> None:
        self._workers = workers
        self._memory_limit = memory_limit
        self._required_modules = modules
        self._queue: deque[tuple[object, Callable[[], Task | None], bool]] = deque()
        self._calls: dict[Worker, Future[Any]] = {}  # The call of each busy worker, oldest first.
        self._results: deque[tuple[Any, Any]] = deque()
        self._shared_data: object = None  # The data, or the path of its file.
        self.data_files = ExitStack()
        self.reserved_bytes = 0.0

    @property
    def worker_count(self) -> int:
        """The number of tasks that can run at once."""
        return len(self._workers)

    @property
    def idle_count(self) -> int:
        """The number of free workers minus the number of queued tasks. It can be negative."""
        return self.worker_count - len(self._calls) - len(self._queue)

    @property
    def free_bytes(self) -> float:
        """The memory that this process and its idle workers leave free. It can be negative."""
        worker_bytes = sum(worker.overhead_bytes for worker in self._workers)
        return self._memory_limit - get_resident_bytes() - worker_bytes

    @property
    def task_bytes(self) -> float:
        """The memory that each task may use now, which is at least `_MIN_TASK_BYTES`.

        A cluster worker reports it as `remote_task_bytes`. A local worker gets an equal part of the
        free memory that is not reserved.
        """
        local_task_bytes = (self.free_bytes - self.reserved_bytes) / self.worker_count
        return max(self._workers[0].remote_task_bytes or local_task_bytes, _MIN_TASK_BYTES)

    def reduce_worker_count(self, task_bytes: float) -> None:
        """Stop workers until each task can use `task_bytes` of memory, or one worker is left.

        Workers with a memory limit of their own, on a cluster, are not stopped.

        Args:
            task_bytes: The memory that one task needs.
        """
        uses_local_memory = not self._workers[0].remote_task_bytes
        while uses_local_memory and self.worker_count > 1 and self.task_bytes < task_bytes:
            self._cancel_call(self._workers.pop())

    def start_imports(self) -> None:
        """Make worker processes import the required modules while this process imports its own.

        All but the first also import the Numba modules, whose first compilation takes seconds. The
        first is thus ready early, so that even a short fit gets a model.
        """
        for index, worker in enumerate(self._workers):
            if isinstance(worker, ProcessWorker):
                modules = self._required_modules.union(JIT_MODULES if index > 0 else ())
                self._calls[worker] = worker.submit_import(modules)

    def import_modules(self, modules: set[str], deadline: Deadline) -> None:
        """Add to the required modules, and wait until one free worker has imported all of them.

        Args:
            modules: Absolute module names.
            deadline: When to stop waiting.
        """
        self._required_modules |= modules
        while deadline.remaining_seconds and not self._prepare_free_workers():
            self._poll_workers(deadline)

    def share_data[Data](self, data: Data) -> Data:
        """Make `data` the argument of all later tasks, replacing the previous shared data.

        Worker processes memory-map it from one temporary file. If the file cannot be written, each
        task gets a pickled copy, which costs only time and memory.

        Args:
            data: A picklable object with a `key` attribute, a string that identifies its contents.

        Returns:
            `data`, or a read-only memory-mapped copy. Use it instead of `data` to save memory.
        """
        self._shared_data = data
        if not isinstance(self._workers[0], ProcessWorker):
            return data
        self.data_files.close()
        try:
            directory = tempfile.TemporaryDirectory(
                prefix=get_data_prefix(), ignore_cleanup_errors=True
            )
            path = Path(self.data_files.enter_context(directory), "data.joblib")
            joblib.dump(data, path)
        except OSError:
            self.data_files.close()
            return data
        self._shared_data = path
        return load_mapped_file(path)  # type: ignore[no-any-return]

    def submit_task(
        self, key: object, create_task: Callable[[], Task | None], *, has_timeout: bool = True
    ) -> None:
        """Queue a task.

        Args:
            key: Any value but None. `wait_for_result` returns it with the task's result.
            create_task: Is called only when a worker is free, so that the task's budget can depend
                on the remaining time. If it returns None, the result is an empty `TaskFailure`.
            has_timeout: Whether the task is canceled if it far exceeds its budget. If False, only
                the deadline of `wait_for_result` cancels it.
        """
        self._queue.append((key, create_task, has_timeout))

    def wait_for_result(self, deadline: Deadline) -> tuple[Any, Any]:
        """Run queued tasks until one has a result. Call this once for each submitted task.

        Args:
            deadline: When to cancel all running and queued tasks. The result of each is then a
                `TaskFailure` without a message.

        Returns:
            The task's key, and its result or a `TaskFailure`.
        """
        while deadline.remaining_seconds:
            self._dispatch_tasks()
            if self._results:
                break
            self._poll_workers(deadline)
        if not self._results:
            self._poll_workers(deadline)
            self._results += [(key, TaskFailure()) for key, *_ in self._queue]
            self._queue.clear()
            for worker in [worker for worker in self._calls if worker.task_key is not None]:
                self._cancel_call(worker)
        return self._results.popleft()

    def stop_workers(self, *, allow_reuse: bool) -> None:
        """Stop the workers.

        Args:
            allow_reuse: Whether workers that have started their imports and have no task stay
                alive for the next fit. They only drop the shared data.
        """
        futures = []
        for worker in self._workers:
            if allow_reuse and worker.imported_modules and worker.task_key is None:
                futures.append(worker.submit_call(clear_cache))
            else:
                worker.abort_call()
        wait(futures, _POLL_SECONDS)  # Windows cannot delete the data file while it is mapped.

    def _prepare_free_workers(self) -> list[Worker]:
        """Start the missing imports on free workers, and return those that are ready for a task."""
        for worker in self._workers:
            if worker not in self._calls and self._required_modules - worker.imported_modules:
                self._calls[worker] = worker.submit_import(self._required_modules)
        return [worker for worker in self._workers if worker not in self._calls]

    def _dispatch_tasks(self) -> None:
        """Create queued tasks and start them, for as long as a worker is ready."""
        ready_workers = self._prepare_free_workers() if self._queue else []
        while ready_workers and self._queue:
            key, create_task, has_timeout = self._queue.popleft()
            if (task := create_task()) is None:
                self._results.append((key, TaskFailure()))
                continue
            worker = ready_workers.pop()
            worker.task_key = key
            timeout_seconds = _TIMEOUT_FACTOR * task.budget_seconds + _GRACE_SECONDS
            worker.task_timeout_seconds = timeout_seconds if has_timeout else math.inf
            worker.task_start_time = time.monotonic()
            max_bytes = worker.overhead_bytes + self.task_bytes
            function = partial(run_task, task, modules=self._required_modules, max_bytes=max_bytes)
            self._calls[worker] = worker.submit_call(function, self._shared_data)

    def _poll_workers(self, deadline: Deadline) -> None:
        """Wait briefly for a call to end, record the results, and cancel tasks that timed out."""
        wait(self._calls.values(), min(_POLL_SECONDS, deadline.remaining_seconds), FIRST_COMPLETED)
        for worker, future in list(self._calls.items()):
            elapsed_seconds = time.monotonic() - worker.task_start_time
            if future.done():
                del self._calls[worker]
                if worker.task_key is not None:
                    self._record_result(worker, _get_task_result(worker, future))
            elif worker.task_key is not None and elapsed_seconds > worker.task_timeout_seconds:
                self._cancel_call(worker, f"the task timed out after {elapsed_seconds:.0f} s")

    def _record_result(self, worker: Worker, result: object) -> None:
        """Store the result of `worker`'s task for `wait_for_result`, and log any traceback."""
        if isinstance(result, TaskFailure):
            result = result._replace(elapsed_seconds=time.monotonic() - worker.task_start_time)
            if result.traceback:
                logger.debug("A task failed.\n%s", result.traceback)
        self._results.append((worker.task_key, result))
        worker.task_key = None

    def _cancel_call(self, worker: Worker, message: str = "") -> None:
        """Abort `worker`'s call. Its task, if it has one, fails with `message`.

        A local worker is free at once, and must import again because a worker process is killed. A
        remote call cannot be aborted, so its worker stays in `_calls` until the call ends.
        """
        if worker.task_key is not None:
            self._record_result(worker, TaskFailure(message))
        if worker.abort_call():
            self._calls.pop(worker, None)
            worker.imported_modules = frozenset()


def _get_task_result(worker: Worker, future: Future[Any]) -> object:
    """Return the result of a finished call, or a `TaskFailure` if the call raised.

    If the process died, the worker's next call starts a new one, which has imported nothing.
    """
    error = future.exception()
    if isinstance(error, BrokenExecutor):
        worker.imported_modules = frozenset()
        message = "the worker process was killed, crashed or ran out of memory"
        return TaskFailure.from_exception(error)._replace(message=message)
    return TaskFailure.from_exception(error) if error else future.result()


@contextmanager
def start_executor(n_jobs: int, memory_limit: float, modules: frozenset[str]) -> Iterator[Executor]:
    """Start single-threaded workers on the active joblib backend, and stop them on exit.

    Until then, SIGTERM and SIGHUP raise `KeyboardInterrupt`, so that they too reach the cleanup.

    Args:
        n_jobs: The requested worker count, as in joblib: -1 means one for each core.
        memory_limit: The bytes available to this process and its local workers together. It is
            capped at the machine's or the container's usable memory.
        modules: The modules that a worker must import before it gets a task.

    Yields:
        The executor. Its worker processes have started their imports.

    Raises:
        InputError: The active backend is a Dask cluster without workers.
    """
    memory_limit = min(memory_limit, get_usable_bytes())
    start_time = time.monotonic()
    allow_reuse = False
    with interrupt_on_termination(), ExitStack() as outer_stack, ExitStack() as stack:
        stack.callback(clear_cache)
        executor = Executor(create_workers(n_jobs, memory_limit, stack), memory_limit, modules)
        outer_stack.push(executor.data_files)  # Deleted last, when no process maps them.
        try:
            executor.start_imports()
            yield executor
            allow_reuse = time.monotonic() - start_time < _MAX_REUSE_FIT_SECONDS
        finally:
            executor.stop_workers(allow_reuse=allow_reuse)
