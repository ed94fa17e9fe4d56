"""Deadlines, the signal handler that makes them expire, and the default time limit of a fit."""

import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from types import FrameType

from autostack.training.execution.signals import INTERRUPT_SIGNALS, SignalHandler, override_handler


@dataclass(frozen=True)
class Deadline:
    """A time by which work must end. An interruption makes it expire immediately.

    Attributes:
        end_time: The time on the monotonic clock, or infinity if there is no time limit.
        interruption: Is set by `defer_interrupt`. All deadlines derived from this one share it.
    """

    end_time: float = math.inf
    interruption: threading.Event = field(default_factory=threading.Event)

    @property
    def is_finite(self) -> bool:
        """Whether there is a time limit."""
        return math.isfinite(self.end_time)

    @property
    def was_interrupted(self) -> bool:
        """Whether Ctrl-C or a termination signal has arrived."""
        return self.interruption.is_set()

    @property
    def remaining_seconds(self) -> float:
        """The time until `end_time`. It is zero after that time, and after an interruption."""
        return 0.0 if self.was_interrupted else max(0.0, self.end_time - time.monotonic())

    def after_fraction(self, fraction: float, reserve_seconds: float = 0.0) -> Deadline:
        """Derive the deadline of a stage that may use a fraction of the remaining time.

        Args:
            fraction: The fraction of `remaining_seconds`.
            reserve_seconds: Seconds to subtract from the stage's time.

        Returns:
            The derived deadline, or this one if it is infinite.
        """
        stage_seconds = self.remaining_seconds * fraction - reserve_seconds
        return self.after_seconds(stage_seconds) if self.is_finite else self

    def after_seconds(self, seconds: float) -> Deadline:
        """Derive a deadline that is `seconds` from now, even if that is later than this one.

        Args:
            seconds: Time from now.

        Returns:
            The new deadline, which shares this one's `interruption` event.
        """
        return replace(self, end_time=time.monotonic() + seconds)


@contextmanager
def defer_interrupt(deadline: Deadline) -> Iterator[None]:
    """Make a signal that would raise `KeyboardInterrupt` expire a deadline instead.

    Otherwise the exception could be raised between any two statements and leave state partially
    updated. Only a further Ctrl-C raises it. This has no effect outside the main thread, or on a
    signal without a Python handler; `interrupt_on_termination` gives SIGTERM and SIGHUP one.

    Args:
        deadline: The deadline whose `interruption` event the first signal sets.
    """

    def handle_interrupt(handler: SignalHandler, number: int, frame: FrameType | None) -> None:
        try:
            handler(number, frame)
        except KeyboardInterrupt:
            if not deadline.was_interrupted:
                deadline.interruption.set()
            elif number == signal.SIGINT:
                raise

    with ExitStack() as stack:
        for number in INTERRUPT_SIGNALS:
            if callable(handler := signal.getsignal(number)):
                stack.enter_context(override_handler(number, partial(handle_interrupt, handler)))
        yield


def get_default_time_limit(row_count: int, column_count: int) -> float:
    """Return the time limit, in seconds, that `time_limit="auto"` gives a table of this shape.

    It is 30 seconds up to 10,000 rows of 20 columns, and grows with the 0.6th power of the size,
    in steps of 10 seconds, to at most 600. A table with fewer than 20 columns counts as having 20.
    These numbers are a heuristic.

    Args:
        row_count: Number of rows in the training table.
        column_count: Number of its columns.

    Returns:
        Seconds, from 30 to 600.
    """
    relative_size = row_count / 10_000 * max(column_count, 20) / 20
    return float(min(600, 10 * round(3 * max(relative_size, 1) ** 0.6)))
