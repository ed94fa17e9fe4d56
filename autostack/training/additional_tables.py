"""Reading the labeled tables that accompany the training table: `validation` and `extra_train`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Literal

import pandas as pd

from autostack.core import FeatureMatrix, Target
from autostack.data import LabelCodec, find_column, metadata_columns, read_table
from autostack.errors import InputError, logger
from autostack.metrics import evaluation
from autostack.training.constraints import read_exposure
from autostack.training.options import FitOptions
from autostack.training.validation_plan import TrainingTable

type RowLimit = Callable[[pd.DataFrame], int]

_MIN_ROWS = 5


def read_additional_tables(options: FitOptions) -> FitOptions:
    """Return `options` with `validation` and `extra_train` as dataframes, or raise `InputError`."""
    frames: dict[str, Any] = {}
    for keyword in ("validation", "extra_train"):
        if (source := getattr(options, keyword)) is not None:
            with name_table_in_errors(keyword):
                frames[keyword] = read_table(source, log=logger.warning)
    return replace(options, **frames)


@contextmanager
def name_table_in_errors(keyword: str) -> Iterator[None]:
    """Prefix the message of an `InputError` with the option that holds the table."""
    try:
        yield
    except InputError as error:
        raise InputError(f"Cannot use the {keyword} table: {error}") from error


def read_labeled_rows(
    keyword: Literal["validation", "extra_train"],
    options: FitOptions,
    table: TrainingTable,
    label: LabelCodec,
    estimate_max_rows: RowLimit,
) -> tuple[pd.DataFrame, FeatureMatrix, Target]:
    """Encode a table with the encoders that were fitted on the training rows.

    Args:
        keyword: The option that holds the table.
        options: The options of the fit.
        table: The training rows.
        label: The label's encoder.
        estimate_max_rows: Gives the number of a table's rows that can be encoded in time.

    Returns:
        The rows that have a known label, their features and their labels.

    Raises:
        InputError: The table is unreadable, lacks a column, or has too few labeled rows.
    """
    frame = read_table(getattr(options, keyword), log=logger.warning)
    needed_roles = table.roles.keys() & {"label", "weight", "exposure", "timestamp"}
    frame = frame.rename(
        columns={
            find_column(frame, table.roles[role], role): table.roles[role] for role in needed_roles
        }
    )
    weight_column = table.roles.get("weight")
    frame, target = evaluation.read_target(frame, label, weight_column, drop_unseen=True)
    if name := table.roles.get("exposure"):
        is_exposed = read_exposure(frame[name], target) > 0
        frame, target = frame[is_exposed], target[is_exposed]
    if len(target) < _MIN_ROWS:
        raise InputError(f"It needs {_MIN_ROWS} rows with a label; got {len(target)}.")
    if len(rows := target.sample_stratified(estimate_max_rows(frame))) < len(target):
        message = "time_limit allows only %d of the %d %s rows."
        logger.warning(message, len(rows), len(target), keyword)
        frame, target = frame.iloc[rows], target[rows]
    if name := table.roles.get("timestamp"):
        times = metadata_columns.read_times(frame[name], table.get_time_kind(options.gap))
        target = replace(target, times=times)
    matrix = table.schema.transform(frame, logger.warning)
    return frame, matrix, target.with_weights(target.sample_weights)
