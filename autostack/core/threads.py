"""The number of usable CPU cores, limits on the threads of BLAS, and locks that survive a fork."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from threading import Lock, RLock

from threadpoolctl import ThreadpoolController


def register_fork_hooks(**hooks: Callable[[], object]) -> None:
    """Call `os.register_at_fork`, if the platform can fork.

    Args:
        **hooks: Its keywords: `before`, `after_in_parent` and `after_in_child`.
    """
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(**hooks)


class ForkSafeLock:
    """A module-level lock that is unlocked in a forked child, where its holder does not exist."""

    def __init__(self) -> None:
        self._reset_lock()
        register_fork_hooks(after_in_child=self._reset_lock)

    def __enter__(self) -> bool:
        return self.acquire()

    def __exit__(self, *exception_info: object) -> None:
        self.release()

    def acquire(self, blocking: bool = True) -> bool:
        """Acquire the lock.

        Args:
            blocking: Whether to wait if it is held.

        Returns:
            Whether it was acquired.
        """
        return self._lock.acquire(blocking)

    def release(self) -> None:
        """Release the lock, unless a fork by its holder has already reset it."""
        if self.locked():
            self._lock.release()

    def locked(self) -> bool:
        """Return whether the lock is held. `threading.Condition` requires this method."""
        return self._lock.locked()

    def _reset_lock(self) -> None:
        self._lock = Lock()


_blas_limit_lock = ForkSafeLock()
_blas_limit = ExitStack()  # Closing it restores the thread counts.
register_fork_hooks(after_in_child=_blas_limit.close)
# A fork waits for this lock. Prediction holds it during lazy imports, because a child would block
# forever on the import lock of a module that another thread was importing.
LAZY_IMPORT_LOCK = RLock()
register_fork_hooks(
    before=LAZY_IMPORT_LOCK.acquire,
    after_in_parent=LAZY_IMPORT_LOCK.release,
    after_in_child=LAZY_IMPORT_LOCK.release,
)


def get_core_count() -> int:
    """Return the number of CPU cores that this process may use.

    It is the minimum of Arrow's count, which respects `OMP_NUM_THREADS`, and joblib's, which
    respects a container's CPU quota. The imports are lazy because only large tables need the count.
    """
    with LAZY_IMPORT_LOCK:
        import joblib
        import pyarrow

    return int(min(pyarrow.cpu_count(), joblib.cpu_count()))


@cache
def get_threadpool_controller() -> ThreadpoolController:
    """Return a cached controller for the native thread pools that were loaded at the first call.

    Scanning the loaded libraries takes as long as predicting thousands of rows.
    """
    return ThreadpoolController()


@contextmanager
def limit_blas_threads(controller: ThreadpoolController | None = None) -> Iterator[None]:
    """Limit BLAS to one thread for the duration of a `with` block.

    The limit is process-wide, so if calls are nested or concurrent, only the first one sets the
    limit and restores the previous value. A forked child starts with the previous value.

    Args:
        controller: The controller to use. By default the loaded libraries are scanned again.
    """
    if not _blas_limit_lock.acquire(blocking=False):
        yield
        return
    try:
        with _blas_limit:
            controller = controller or ThreadpoolController()
            _blas_limit.enter_context(controller.limit(limits=1, user_api="blas"))
            yield
    finally:
        _blas_limit_lock.release()
