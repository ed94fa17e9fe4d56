"""Progress output of a fit: a bar in a terminal or notebook, and plain lines in a log.

A *bag* is one model configuration fitted on every cross-validation fold. The *recipe* is the
stack's configuration. The *provisional* score is the out-of-fold score of the first layer's
weighted average so far.
"""

import logging
import math
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Self

from tqdm import tqdm

from autostack.errors import logger

_REDRAW_SECONDS = 0.5


@dataclass(frozen=True, kw_only=True)
class FinishedBag:
    """The argument of `fit`'s callback, sent whenever a model completes a cross-validation repeat.

    Attributes:
        model: The model's name in the leaderboard.
        layer: Its layer in the stack, from 1.
        family: Its model family, such as "lightgbm".
        source: "portfolio" for a configuration from the recipe, "tuned" for an Optuna trial, or
            "external" for an external model's predictions.
        settings: Its hyperparameters.
        repeats: Number of cross-validation repeats completed so far.
        metric: Name of the fit's metric.
        score: Its out-of-fold score.
        fit_seconds: Its training time, summed over its folds.
        elapsed: Seconds since the fit began or, with a list of labels, since this label's did.
        label: With a list of labels, the one that the model predicts; otherwise None.
    """

    model: str
    layer: int
    family: str
    source: str
    settings: dict[str, Any]
    repeats: int
    metric: str
    score: float
    fit_seconds: float
    elapsed: float
    label: str | None = None


type Callback = Callable[[FinishedBag], object] | None


class Progress:
    """Logs a fit's messages at any time, and shows its progress bar inside a `with` block.

    Args:
        verbose: Whether to print messages and the bar. Warnings are logged either way.
        start_time: Value of `time.monotonic()` when the fit began.
        callback: The user's callback, if any.

    Attributes:
        warnings: Every warning so far, which the predictor keeps for its report.
        score_history: Pairs of elapsed seconds and the ensemble's provisional score.
    """

    def __init__(self, verbose: bool, start_time: float, callback: Callback = None) -> None:
        self.warnings: list[str] = []
        self.score_history: list[tuple[float, float]] = []
        self._callback = callback
        self._verbose = verbose
        self.start_time = start_time
        self._time_limit = math.inf
        self._stage = "reading the table"
        self._score_text = ""
        # A user who has configured INFO logging would otherwise see every line twice.
        is_logged = logger.isEnabledFor(logging.INFO) and logger.hasHandlers()
        self._should_print = verbose and not is_logged
        ipython = sys.modules.get("IPython")
        in_notebook = ipython is not None and hasattr(ipython.get_ipython(), "kernel")
        self._stream = sys.stdout if in_notebook else sys.stderr  # notebooks show stderr in red
        self._has_bar = bool(verbose and self._stream and (in_notebook or self._stream.isatty()))
        self._stop_event = threading.Event()
        self._redraw_thread = threading.Thread(target=self._redraw_until_stopped, daemon=True)

    def __enter__(self) -> Self:
        options: dict[str, Any] = {"bar_format": "{n:.0f} s  {desc}", "leave": False}
        self._bar = tqdm(file=self._stream, disable=not self._has_bar, **options)
        self._redraw_thread.start()
        return self

    def __exit__(self, *exception_info: object) -> None:
        self._stop_event.set()
        self._redraw_thread.join()
        self._bar.close()

    @property
    def elapsed_seconds(self) -> float:
        """Seconds since the fit began."""
        return time.monotonic() - self.start_time

    def start_label(self, label: str) -> Progress:
        """Return the progress of one label's fit, which begins now and has separate warnings."""
        callback = self._callback
        label_callback = (lambda bag: callback(replace(bag, label=label))) if callback else None
        return Progress(self._verbose, time.monotonic(), label_callback)

    def log_info(self, message: str) -> None:
        """Log `message` at INFO level and, in a verbose fit, print it above the bar.

        Args:
            message: One line of text.
        """
        logger.info(message)
        if self._should_print:
            with suppress(OSError):  # a closed terminal or pipe must not lose the fit
                tqdm.write(message, self._stream)

    def log_warning(self, message: str) -> None:
        """Log `message` at WARNING level, even in a quiet fit, and add it to `warnings`.

        Args:
            message: A complete sentence for the user.
        """
        self.warnings.append(message)
        with tqdm.external_write_mode(self._stream):
            logger.warning(message)

    def announce_training(self, description: str, time_limit: float) -> None:
        """Announce the start of training, and give the bar its length.

        Args:
            description: What is being fitted.
            time_limit: Seconds, or infinity. It is known only after the table has been read.
        """
        self._time_limit = time_limit
        self._stage = "starting"
        if math.isfinite(time_limit):
            self._bar.total = time_limit
            self._bar.bar_format = "{bar:24} {n:.0f}/{total:.0f} s  {desc}"
            self.log_info(f"{description}, with a limit of {round(time_limit, 1):g} s.")
        else:
            self.log_info(f"{description}, with no time limit.")

    def set_stage(self, stage: str) -> None:
        """Show `stage` as the bar's caption or, without a bar, log it if it has changed.

        Args:
            stage: The current activity, such as "layer 1: tuning".
        """
        has_changed = stage != self._stage
        self._stage = stage
        if self._has_bar:
            self._draw_bar()
        elif has_changed:
            self.log_info(f"{self.elapsed_seconds:6.1f} s  {stage}{self._score_text}")

    def record_score(self, metric_name: str, score: float) -> None:
        """Add the ensemble's provisional score to the history and to the caption.

        Args:
            metric_name: Name of the fit's metric.
            score: The current out-of-fold score.
        """
        self.score_history.append((self.elapsed_seconds, score))
        self._score_text = f"; provisional {metric_name} {score:.5g}"

    def run_callback(self, build_summary: Callable[[float], FinishedBag]) -> None:
        """Call the user's callback. Its exceptions become warnings, so that the fit continues.

        Args:
            build_summary: Builds the callback's argument from the elapsed seconds. It is called
                only if there is a callback, since it computes a score.
        """
        if self._callback:
            bag = build_summary(self.elapsed_seconds)
            try:
                self._callback(bag)
            except Exception as error:
                cause = f"{type(error).__name__}: {error}"
                self.log_warning(f"The callback failed on {bag.model}: {cause}")

    def _draw_bar(self) -> None:
        self._bar.n = min(self.elapsed_seconds, self._time_limit)
        self._bar.set_description_str(self._stage + self._score_text)

    def _redraw_until_stopped(self) -> None:
        while self._has_bar and not self._stop_event.wait(_REDRAW_SECONDS):
            self._draw_bar()
