"""The signals that interrupt a fit: SIGINT (Ctrl-C), and the termination signals.

A new worker process imports this module, so it must not import heavy libraries.
"""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType

type SignalHandler = Callable[[int, FrameType | None], object]

# Windows has no SIGHUP.
TERMINATION_SIGNALS = [number for number in signal.Signals if number.name in {"SIGTERM", "SIGHUP"}]
INTERRUPT_SIGNALS = [signal.SIGINT, *TERMINATION_SIGNALS]


@contextmanager
def override_handler(signal_number: int, handler: SignalHandler) -> Iterator[None]:
    """Install a signal handler for a `with` block. This has no effect outside the main thread.

    A process that is forked inside the block uses the previous handler. A handler that other code
    installs inside the block stays installed after it.

    Args:
        signal_number: The signal to handle.
        handler: A handler, as `signal.signal` takes it.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    owner_pid = os.getpid()
    previous_handler = signal.getsignal(signal_number)

    def handle_signal(_: int, frame: FrameType | None) -> None:
        if os.getpid() == owner_pid:
            handler(signal_number, frame)
        else:
            signal.signal(signal_number, previous_handler)
            signal.raise_signal(signal_number)

    try:
        signal.signal(signal_number, handle_signal)
        yield
    finally:
        if signal.getsignal(signal_number) is handle_signal:
            signal.signal(signal_number, previous_handler)


@contextmanager
def interrupt_on_termination() -> Iterator[list[int]]:
    """Make the first SIGTERM or SIGHUP raise `KeyboardInterrupt` instead of killing the process.

    Later ones are ignored, because one request can arrive twice: `timeout` signals both its child
    and the process group. A signal that the program ignores or handles is left unchanged. So are
    both signals in a child of `multiprocessing` or joblib: a pool's worker would catch the
    exception and keep running, while the pool waits for it to exit.

    Yields:
        A list to which the number of each received signal is appended.
    """
    received_signals: list[int] = []

    def raise_interrupt(signal_number: int, _: FrameType | None) -> None:
        is_first = not received_signals
        received_signals.append(signal_number)
        if is_first:
            raise KeyboardInterrupt(f"received {signal.Signals(signal_number).name}")

    with ExitStack() as stack:
        for number in TERMINATION_SIGNALS:
            if signal.getsignal(number) is signal.SIG_DFL and not multiprocessing.parent_process():
                stack.enter_context(override_handler(number, raise_interrupt))
        yield received_signals


@contextmanager
def block_interrupts() -> Iterator[None]:
    """Block `INTERRUPT_SIGNALS` in this thread, on POSIX systems.

    A process that starts inside the `with` block inherits the mask, so a signal to the process
    group cannot kill it before it calls `ignore_interrupts`.
    """
    with ExitStack() as stack:
        if hasattr(signal, "pthread_sigmask"):
            previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, ())
            stack.callback(signal.pthread_sigmask, signal.SIG_SETMASK, previous_mask)
            signal.pthread_sigmask(signal.SIG_BLOCK, INTERRUPT_SIGNALS)
        yield


def ignore_interrupts() -> None:
    """Make this process ignore `INTERRUPT_SIGNALS`, and undo an inherited `block_interrupts`."""
    for number in INTERRUPT_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    if hasattr(signal, "pthread_sigmask"):
        signal.pthread_sigmask(signal.SIG_UNBLOCK, INTERRUPT_SIGNALS)
