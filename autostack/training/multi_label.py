"""Fitting a list of labels: one stack per label, in sequence, within one time limit."""

import logging
import threading
import time
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import pandas as pd

from autostack.data import LabeledSource, TableSource, find_column
from autostack.errors import (
    IncompleteFitError,
    InputError,
    Interrupted,
    UndefinedScoreError,
    logger,
    suggest_name,
)
from autostack.multi_label import MultiLabelPredictor
from autostack.predictor import Predictor
from autostack.recipe import Recipe, RecipeSource
from autostack.training.additional_tables import read_additional_tables
from autostack.training.execution.executor import Executor
from autostack.training.external_models import list_external_columns
from autostack.training.options import PER_LABEL_KEYWORDS, FitOptions
from autostack.training.preparation import normalize_ignore
from autostack.training.progress import Progress
from autostack.training.trainer import StackTrainer
from autostack.training.warm_start import select_predictor

_MIN_LABEL_SECONDS = 0.001  # a time limit must be above 0


class _LabelFit(NamedTuple):
    """The arguments of one label's fit, except its part of the time limit."""

    options: FitOptions
    recipe: Recipe | None


def fit_labels(
    train: TableSource | LabeledSource,
    options: FitOptions,
    *,
    labels: list[Hashable],
    recipe: RecipeSource | Mapping[Any, RecipeSource | None] | None,
    warm_start: MultiLabelPredictor | None,
    executor: Executor,
    progress: Progress,
) -> MultiLabelPredictor:
    """Validate the fit of every label, and then train them in order.

    Args:
        train: The training table, which is read once.
        options: The options of all labels. Each label gets an equal part of what remains of a
            numeric `time_limit`, and a subdirectory of `checkpoint`.
        labels: The columns to predict.
        recipe: The recipe of all labels, or a dict of recipes by label.
        warm_start: The predictors to continue, if any.
        executor: The worker pool that fits the folds.
        progress: Holds the time at which the call began, the verbosity and the callback.

    Returns:
        The predictor of all labels.

    Raises:
        InputError: The table, a label or an option is invalid, or the first label's fit failed.
        IncompleteFitError: A later label's fit failed; the exception carries the labels so far.
        Interrupted: The user pressed Ctrl-C; the exception carries the labels so far.
    """
    source = train if isinstance(train, LabeledSource) else LabeledSource(train)
    frame = source.read(progress.log_info)
    source = replace(source, source=frame)  # a pipe can be read only once
    options = read_additional_tables(options)
    fits = _plan_fits(frame, labels, options, recipe, warm_start)
    names = list(fits)
    resumed_seconds = 0.0  # that earlier calls spent on the finished labels

    def allocate_time(fit: _LabelFit, remaining_label_count: int) -> FitOptions:
        if not isinstance(options.time_limit, float):
            return fit.options
        seconds = options.time_limit - resumed_seconds - progress.elapsed_seconds
        time_limit = max(seconds / remaining_label_count, _MIN_LABEL_SECONDS)
        return replace(fit.options, time_limit=time_limit)

    # The first label's fit validates it before training. The encoded tables are not kept,
    # so that memory use does not grow with the number of labels.
    for name in names[1:]:
        with _name_label_in_errors(name, names):
            _check_fit(source, allocate_time(fits[name], len(names)), fits[name].recipe, executor)

    predictors: list[Predictor] = []
    try:
        for index, (name, fit) in enumerate(fits.items()):
            if len(names) > 1:
                progress.log_info(f"Label {index + 1} of {len(names)}.")
            with _name_label_in_errors(name, names), progress.start_label(name) as label_progress:
                trainer = StackTrainer(fit.recipe, executor, label_progress)
                predictors.append(trainer.fit(source, allocate_time(fit, len(names) - index)))
            resumed_seconds += trainer.resumed_seconds
    except (KeyboardInterrupt, Exception) as error:
        if not (predictors or isinstance(error, Interrupted)):
            raise
        if isinstance(error, Interrupted | UndefinedScoreError):
            predictors.append(error.predictor)
        partial_predictor = MultiLabelPredictor(predictors, names[len(predictors) :])
        if isinstance(error, KeyboardInterrupt):
            raise Interrupted.from_predictor(partial_predictor) from None
        raise IncompleteFitError.from_error(error, partial_predictor) from error
    return MultiLabelPredictor(predictors)


def _plan_fits(
    frame: pd.DataFrame,
    labels: list[Hashable],
    options: FitOptions,
    recipe: object,
    warm_start: MultiLabelPredictor | None,
) -> dict[str, _LabelFit]:
    """Return the arguments of each label's fit, by the table's spelling of the label."""
    names = [find_column(frame, label, "label") for label in labels]
    if not names or len(set(names)) < len(names):
        raise InputError(f"label must list one or more distinct columns; got {labels!r}.")
    shared: dict[str, Any] = vars(options) | {"recipe": recipe}
    # The first label would exhaust an iterator, such as the result of a splitter's `split`.
    shared |= {key: list(item) for key, item in shared.items() if isinstance(item, Iterator)}
    overrides: dict[str, dict[str, Any]] = {name: {} for name in names}
    for keyword, default in PER_LABEL_KEYWORDS.items():
        if isinstance(values := shared[keyword], Mapping):
            shared[keyword] = default
            for key, value in values.items():
                if (name := find_column(frame, key, "label")) not in names:
                    cause = f"{keyword} has a value for {key!r}, which is not in label"
                    raise InputError(f"{cause}. {suggest_name(key, names)}")
                overrides[name][keyword] = value
    for values in (shared, *overrides.values()):
        if values.get("recipe") is not None:
            values["recipe"] = Recipe.load(values["recipe"])
    recipes = {name: overrides[name].get("recipe", shared["recipe"]) for name in names}
    external_columns = {
        name: list_external_columns(loaded) if loaded else [] for name, loaded in recipes.items()
    }
    fits = {}
    for number, name in enumerate(names, start=1):
        keywords: dict[str, Any] = shared | overrides[name] | {"label": name}
        # The label's recipe records `ignore`, so that a replay of it alone excludes them too.
        other_labels = keywords["other_labels"] = tuple(
            column
            for other in names
            for column in (other, *external_columns[other])
            if column not in (name, *external_columns[name])
        )
        keywords["ignore"] = [*normalize_ignore(shared["ignore"]), *other_labels]
        keywords["checkpoint"] = options.checkpoint and options.checkpoint / f"label_{number}"
        keywords["warm_start"] = select_predictor(warm_start, name)
        label_recipe = keywords.pop("recipe")
        fits[name] = _LabelFit(FitOptions(**keywords), label_recipe)
    return fits


def _check_fit(
    source: LabeledSource, options: FitOptions, recipe: Recipe | None, executor: Executor
) -> None:
    """Raise the `InputError` that a fit would raise before training, and log nothing."""
    if options.checkpoint and not options.checkpoint.exists():
        # A manifest written now would reject the call that corrects another label's error.
        options = replace(options, checkpoint=None)
    thread_id = threading.get_ident()

    def is_from_other_thread(record: logging.LogRecord) -> bool:
        return record.thread != thread_id

    logger.addFilter(is_from_other_thread)  # the fit itself logs the same messages later
    try:
        with Progress(verbose=False, start_time=time.monotonic()) as progress:
            StackTrainer(recipe, executor, progress).check_inputs(source, options)
    finally:
        logger.removeFilter(is_from_other_thread)


@contextmanager
def _name_label_in_errors(name: str, names: list[str]) -> Iterator[None]:
    """Prefix the message of an `InputError` with the label, if there are several."""
    try:
        yield
    except InputError as error:
        if len(names) > 1:
            error.args = (f"Label {name!r}: {error}",)
        raise
