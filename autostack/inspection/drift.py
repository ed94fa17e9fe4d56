"""Drift detection: the comparison of a table's columns with their distributions in training.

`autostack.models.drift_reference` defines a column's *variables*, their *dominant values* and the
saved thresholds. Each variable's cumulative distribution is compared at those thresholds twice:
over all rows, and *conditionally*, over the rows that have neither a missing nor the dominant
value. The second comparison detects a change in a column that is mostly zero or mostly missing.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from autostack.core import Array, FeatureMatrix, sample_rows
from autostack.data import Schema, match_columns, strings
from autostack.data.categories import CategoricalEncoder
from autostack.data.duration_parsing import DAY_SECONDS
from autostack.data.encoders import (
    ColumnEncoder,
    DatetimeEncoder,
    NumericEncoder,
    UnusedColumn,
    rescale,
)
from autostack.data.file_formats import mask_values
from autostack.data.text_encoder import TextEncoder
from autostack.data.value_parsing import apply_format
from autostack.errors import InputError
from autostack.models.drift_reference import (
    DOMINANT_INDEX,
    INFINITY_INDEX,
    QUANTILE_COUNT,
    DriftReference,
    count_categories,
    count_rows,
    extract_variables,
    sort_variables,
)
from autostack.models.state import PredictorState

_MIN_DISTANCE = 0.1  # in large tables, even a negligible distance is significant
_SIGNIFICANCE_LEVEL = 0.01  # for the whole table
_UNSEEN_STANDARD_ERRORS = 2  # are tolerated beyond the expected fraction of unseen categories
_MAX_SECONDS_AFTER_TRAINING = 25 * 365 * DAY_SECONDS
_MIN_SAMPLE_ROWS, _MAX_SAMPLE_ROWS = 1_000, 50_000
_SAMPLE_VALUES = 10_000_000  # rows times variables


def detect_drift(
    state: PredictorState, frame: pd.DataFrame, *, allow_later_dates: bool = True
) -> pd.DataFrame:
    """Compare each column that the predictor uses with its distribution in the training rows.

    Args:
        state: The fitted predictor.
        frame: The rows to compare. A long table is subsampled.
        allow_later_dates: Whether to ignore a shift to later values in the date columns and in the
            fit's `timestamp` column.

    Returns:
        `distance`, `missing_change`, `unseen_change` and `is_drifted`, indexed by column name, in
        descending order of `distance`.

    Raises:
        InputError: `state` has no drift reference, or `frame` has no rows, lacks a column or has
            an ambiguous value.
    """
    reference, schema = state.drift_reference, state.schema
    if reference is None:
        raise InputError(
            "This predictor was saved by an earlier version, without the column summaries that "
            "drift detection needs. Refit it."
        )
    if not len(frame):
        raise InputError("Drift detection needs at least one row; table has none.")
    size = min(_MAX_SAMPLE_ROWS, _MIN_SAMPLE_ROWS + _SAMPLE_VALUES // len(reference.thresholds))
    rows = sample_rows(np.arange(len(frame)), size, seed=0)
    blocks = _read_variables(schema, frame, rows)
    names = pd.Index(list(blocks), name="column").repeat([*map(len, blocks.values())])
    dates = [name for name, kind in schema.kinds.items() if kind == "date"]
    for name in dates:  # a date such as 9999-12-31 is a placeholder for a missing date
        latest = reference.thresholds[names == name, :INFINITY_INDEX].max()
        if np.isfinite(latest):
            blocks[name][blocks[name] > latest + _MAX_SECONDS_AFTER_TRAINING] = np.nan
    variables = sort_variables(list(blocks.values()))
    counts = count_rows(variables, reference.thresholds)

    # A tolerance is how far a cumulative count may fall: new rows have more unseen categories and
    # later dates, which both lie above the thresholds. The count of present values has none.
    fractions = reference.unseen_increases + _UNSEEN_STANDARD_ERRORS * reference.unseen_errors
    tolerances = (fractions * reference.row_counts)[:, None, None] * np.ones(counts.shape)
    tolerances[:, INFINITY_INDEX, 1] = 0
    if allow_later_dates:
        tolerances[names.isin([*dates, reference.timestamp_column]), :INFINITY_INDEX] = np.inf

    totals = np.full(len(counts), len(rows))
    distances, significant = _compare_counts(
        reference.counts, reference.row_counts, counts, totals, tolerances
    )
    _, conditional = _compare_counts(
        *_condition_counts(reference.counts), *_condition_counts(counts), tolerances
    )
    indices = reference.category_variables
    conditional[indices] = np.maximum(
        conditional[indices], _compare_categories(reference, variables[indices])
    )
    training_missing, training_unseen = _compute_fractions(reference.counts, reference.row_counts)
    missing, unseen = _compute_fractions(counts, totals)
    by_variable = {
        # A conditional distance may come from very few rows, so it counts only if significant.
        "distance": np.maximum(distances, conditional),
        "missing_change": missing - training_missing,
        "unseen_change": unseen - training_unseen - reference.unseen_increases,
        "is_drifted": np.maximum(significant, conditional) > _MIN_DISTANCE,
    }
    by_column = pd.DataFrame(by_variable, names).groupby("column", sort=False).max()
    return by_column.sort_values("distance", ascending=False, kind="stable")


def _read_variables(schema: Schema, frame: pd.DataFrame, rows: Array) -> dict[str, Array]:
    """Return the variables of each used column in `rows`, in the order of `schema.needed`."""
    frame = match_columns(frame, schema.kinds)
    if absent := [name for name in schema.needed if name not in frame]:
        raise InputError(f"The table lacks columns that the model uses: {absent}.")
    encoders = {encoder.name: encoder for encoder in schema.columns}
    return {
        name: _read_column(encoders[name], mask_values(frame[name], schema.na_values), rows)
        for name in schema.needed
    }


def _read_column(encoder: ColumnEncoder, column: pd.Series, rows: Array) -> Array:
    """Return one column's variables. `Schema.transform` would reject or hide some of the changes.

    Numbers and dates are parsed before they are sampled, so that an error cites the right row.
    """
    assert not isinstance(encoder, UnusedColumn)
    tfidf = None
    if isinstance(encoder, NumericEncoder):  # a value in another unit is NaN, and not an error
        values = apply_format(column, encoder.value_format)[rows, None]
        features = rescale(values, encoder.offset, encoder.scale)
    elif isinstance(encoder, DatetimeEncoder):
        features = encoder.encode(column)[rows]
    elif isinstance(encoder, TextEncoder):
        features, tfidf = replace(encoder, embedding=None).encode(column.iloc[rows])
    else:
        features = encoder.encode(column.iloc[rows])
    matrix = FeatureMatrix(features.astype(np.float32), np.array(encoder.is_category), tfidf)
    variables = extract_variables(encoder, matrix)
    if isinstance(encoder, CategoricalEncoder):  # which may encode a missing value as a category
        variables[:, strings.to_mask(strings.to_texts(column.iloc[rows]).is_null())] = np.nan
    return variables


def _condition_counts(counts: Array) -> tuple[Array, Array]:
    """Return the cumulative counts and their totals, without the missing and dominant values."""
    start, end = counts[:, DOMINANT_INDEX].T[:, :, None, None]
    remaining = counts - np.clip(counts - start, 0, end - start)
    return remaining, remaining[:, INFINITY_INDEX, 1]


def _compute_fractions(counts: Array, totals: Array) -> tuple[Array, Array]:
    """Return each variable's fraction of missing values, and that of unseen categories."""
    finite, present = counts[:, INFINITY_INDEX].T
    return (totals - present) / totals.clip(1), (present - finite) / totals.clip(1)


def _compare_categories(reference: DriftReference, variables: Array) -> Array:
    """Return each categorical variable's total variation distance beyond chance, if significant.

    In a cumulative distribution, the gains and losses of many categories cancel. Sampling adds at
    most half the sum of the standard errors on average, and McDiarmid's inequality bounds the rest.
    """
    training_totals = reference.row_counts[reference.category_variables, None]
    training_counts, total = reference.category_counts, variables.shape[1]
    counts = count_categories(variables) * (training_counts > 0)
    pooled = (training_counts + counts) / (training_totals + total)
    variance_factors = 1 / training_totals + 1 / total
    differences = np.abs(counts / total - training_counts / training_totals)
    excess = (differences - np.sqrt(pooled * variance_factors)).sum(axis=1) / 2
    log_odds = np.log(len(reference.counts) / _SIGNIFICANCE_LEVEL)
    return np.asarray(excess * (excess > np.sqrt(log_odds * variance_factors[:, 0] / 2)))


def _compare_counts(
    training_counts: Array, training_totals: Array, counts: Array, totals: Array, tolerances: Array
) -> tuple[Array, Array]:
    """Compare two cumulative distributions of each variable, by a G-test at each threshold.

    The p-value is the Chernoff bound, since the chi-squared approximation is too low for small
    counts. It has a Bonferroni correction for the quantiles of all variables.

    Args:
        training_counts: Shape (variables, thresholds, 2).
        training_totals: The rows that those counts are out of. Shape (variables,).
        counts: As `training_counts`, for the new rows.
        totals: As `training_totals`, for the new rows.
        tolerances: By how much each of `training_counts` may be too high.

    Returns:
        The largest difference, which is the Kolmogorov-Smirnov distance, and the largest
        significant difference or else 0. Each has shape (variables,).
    """
    from scipy.special import rel_entr  # slow to import, so deferred until needed

    training_totals, totals = training_totals[:, None, None], totals[:, None, None]
    fractions = counts / totals.clip(1)
    expected = np.clip(fractions * training_totals, training_counts - tolerances, training_counts)
    differences = np.abs(fractions - expected / training_totals.clip(1))
    pooled = (expected + counts) / (training_totals + totals).clip(1)
    log_ratios = sum(
        rel_entr(count, total * pooled) + rel_entr(total - count, total * (1 - pooled))
        for count, total in ((expected, training_totals), (counts, totals))
    )
    is_significant = log_ratios > np.log(len(counts) * QUANTILE_COUNT / _SIGNIFICANCE_LEVEL)
    return differences.max(axis=(1, 2)), (differences * is_significant).max(axis=(1, 2))
