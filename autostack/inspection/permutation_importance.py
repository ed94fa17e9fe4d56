"""Permutation importance: the increase in a predictor's error when one column is shuffled.

A *column* is a column of the user's table, with all the features that encode it. `state` is a
fitted predictor: `state.predict` maps encoded rows to probabilities or the standardized label,
`state.decision_rule` maps probabilities to classes, and `state.schema.kinds` has a key for every
training column. An *error* is a metric's score, negated if higher is better.

A prediction takes time in proportion to the column count. To keep the total time from being
quadratic, only the most influential columns of a wide table are shuffled one at a time.
"""

from collections.abc import Callable
from functools import partial
from itertools import batched
from typing import NamedTuple

import numpy as np
import pandas as pd

from autostack.core import Array, FeatureMatrix, Target, hash_rows
from autostack.core.validation import check_count, check_seed
from autostack.inspection.column_mixing import MAX_BATCH_VALUES, ColumnMixer, MixedRows
from autostack.metrics import Metric
from autostack.models.state import PredictorState

type _ErrorFunction = Callable[[Array], float]

_TOP_COLUMN_COUNT = 256
_MIN_SCREENING_ROWS = 32
_SCREENING_FRACTION = 1 / 16  # of the shuffled rows on which a selected column is measured


class TestSet(NamedTuple):
    """Labeled rows on which a predictor is evaluated.

    Attributes:
        matrix: The encoded features.
        target: The labels.
        metric: The metric with which predictions are scored.
    """

    matrix: FeatureMatrix
    target: Target
    metric: Metric


def compute_importance(
    state: PredictorState,
    test: TestSet,
    *,
    rows: int | None,
    shuffles: int = 5,
    seed: int = 0,
    top_count: int = _TOP_COLUMN_COUNT,
) -> pd.DataFrame:
    """Compute the permutation importance of every column on labeled rows.

    Args:
        state: The fitted predictor.
        test: The labeled rows, and the metric whose degradation is measured.
        rows: The size of the stratified sample to use, or None for all rows.
        shuffles: The number of permutations of each column.
        seed: The seed of the permutations.
        top_count: If there are over twice as many columns, only this many are measured separately.
            The others are shuffled together, and get equal parts of the result.

    Returns:
        The mean (`importance`) and the standard deviation (`std`) of the increase in error,
        indexed by column name, in descending order of importance. An importance is negative if
        shuffling the column happens to reduce the error.

    Raises:
        InputError: `rows`, `shuffles` or `seed` is not a valid integer.
    """
    check_count("shuffles", shuffles)
    row_count = len(test.target) if rows is None else check_count("rows", rows)
    sample = test.target.sample_stratified(row_count)
    error = partial(test.metric.compute_error, test.target[sample], rule=state.decision_rule)
    permutations = _draw_permutations(len(sample), shuffles, check_seed(seed))
    return _permute_columns(state, test.matrix[sample], error, permutations, top_count)


def compute_sensitivity(state: PredictorState, top_count: int) -> pd.DataFrame:
    """Compute an importance that needs no labels, on the predictor's synthetic background rows.

    Those rows are saved with the predictor, and follow the distribution of each training column.

    Args:
        state: The fitted predictor.
        top_count: As in `compute_importance`.

    Returns:
        A frame like that of `compute_importance`, for the mean absolute change in the prediction:
        in the label's unit, or in the class probability that changes most.
    """
    matrix = state.background.to_matrix(state.schema)
    problem = state.label.problem
    restore_unit = np.asarray if problem.is_classification else problem.restore_predictions
    baseline = restore_unit(state.predict(matrix))

    def compute_change(predictions: Array) -> float:
        return float(np.abs(restore_unit(predictions) - baseline).max(axis=1).mean())

    permutations = _draw_permutations(len(matrix), shuffles=10, seed=0)
    return _permute_columns(state, matrix, compute_change, permutations, top_count)


def _draw_permutations(row_count: int, shuffles: int, seed: int) -> Array:
    rng = np.random.default_rng(seed)
    return np.array([rng.permutation(row_count) for _ in range(shuffles)])


def _permute_columns(
    state: PredictorState,
    matrix: FeatureMatrix,
    error: _ErrorFunction,
    permutations: Array,
    top_count: int,
) -> pd.DataFrame:
    """Measure the increase in `error(predictions)` as each column is shuffled in turn.

    All columns are shuffled with the same permutations. Unused columns and the exposure get 0.
    Only the rows that a shuffle changes are predicted again; the others keep their baseline
    prediction. `unassigned` holds the predictions of a batch that no column has consumed yet.
    """
    mixer = ColumnMixer(state.schema, matrix, state.predict)
    reserved = state.stack.reserved_columns
    is_feature = np.array(
        [not reserved or name != reserved.exposure_name for name in mixer.columns]
    )
    columns = list(mixer.columns.values())
    column_indices = np.arange(len(columns))
    baseline = state.predict(matrix)
    baseline_error = error(baseline)
    increases = np.zeros((len(columns), len(permutations)))
    selected = _screen_columns(mixer, permutations, baseline, top_count)
    # Predict several columns per call, because a call with few rows uses only one core.
    batch_size = MAX_BATCH_VALUES // (permutations.size * max(len(columns), baseline.shape[1])) + 1
    for batch in batched(selected[is_feature[selected]], batch_size, strict=False):
        plans = [_plan_shuffles(columns[index], permutations) for index in batch]
        mixed = MixedRows(
            base_rows=np.concatenate([plan.base_rows for plan in plans]),
            donor_rows=np.concatenate([plan.donor_rows for plan in plans]),
            mask_indices=np.arange(len(plans)).repeat([len(plan.base_rows) for plan in plans]),
        )
        masks = np.equal.outer(batch, column_indices)
        unassigned = mixer.predict_mixed(masks, mixed) if len(mixed.base_rows) else baseline[:0]
        for index, plan in zip(batch, plans, strict=True):
            shuffled = np.repeat(baseline[None], len(permutations), axis=0)
            shuffled[plan.is_changed] = unassigned[plan.inverse_indices]
            unassigned = unassigned[len(plan.base_rows) :]
            increases[index] = [error(outputs) - baseline_error for outputs in shuffled]
    if (is_pooled := is_feature & ~np.isin(column_indices, selected)).any():
        rows = np.arange(len(matrix))
        for shuffle_index, permutation in enumerate(permutations):
            mixed = MixedRows(rows, permutation, np.zeros_like(rows))
            increase = error(mixer.predict_mixed(is_pooled[None], mixed)) - baseline_error
            increases[is_pooled, shuffle_index] = increase / is_pooled.sum()
    by_shuffle = pd.DataFrame(increases.T, columns=list(mixer.columns))
    by_shuffle = by_shuffle.reindex(columns=list(state.schema.kinds), fill_value=0.0)
    importance = pd.DataFrame({"importance": by_shuffle.mean(), "std": by_shuffle.std()})
    return importance.sort_values("importance", ascending=False, kind="stable")


def _screen_columns(
    mixer: ColumnMixer, permutations: Array, baseline: Array, top_count: int
) -> Array:
    """Return the indices of the columns to measure separately: all, or the top `top_count`.

    This is a beam search. It shuffles groups of adjacent columns in a sample of the rows, keeps the
    `top_count` groups that change the predictions most, and halves them until each is one column.
    A group is a range of indices from `starts` to `ends`.
    """
    column_indices = np.arange(len(mixer.columns))
    if len(column_indices) <= 2 * top_count:
        return column_indices
    sample_size = max(int(permutations.size * _SCREENING_FRACTION), _MIN_SCREENING_ROWS)
    sample = np.random.default_rng(0).permutation(permutations.size)[:sample_size]
    base_rows, donor_rows = sample % len(baseline), permutations.ravel()[sample]

    def measure_changes(masks: Array) -> Array:
        mask_indices = np.arange(len(masks)).repeat(len(sample))
        mixed = MixedRows(
            np.tile(base_rows, len(masks)), np.tile(donor_rows, len(masks)), mask_indices
        )
        predictions = mixer.predict_mixed(masks, mixed).reshape(len(masks), len(sample), -1)
        return np.asarray(np.abs(predictions - baseline[base_rows]).mean(axis=(1, 2)))

    cuts = np.arange(top_count + 1) * len(column_indices) // top_count
    starts, ends = cuts[:-1], cuts[1:]
    while (ends - starts).max() > 1:
        midpoints = (starts + ends) // 2
        starts, ends = np.r_[starts, midpoints], np.r_[midpoints, ends]
        starts, ends = starts[starts < ends], ends[starts < ends]
        masks = (starts[:, None] <= column_indices) & (column_indices < ends[:, None])
        batch_count = min(len(masks) * baseline[base_rows].size // MAX_BATCH_VALUES + 1, len(masks))
        changes = np.concatenate([*map(measure_changes, np.array_split(masks, batch_count))])
        selected = np.argsort(-changes, kind="stable")[:top_count]
        starts, ends = starts[selected], ends[selected]
    return np.sort(starts)


class _ShufflePlan(NamedTuple):
    """The distinct synthetic rows that result from all shuffles of one column.

    Attributes:
        base_rows: The row from which each synthetic row takes the other columns.
        donor_rows: The row from which each synthetic row takes the shuffled column.
        is_changed: Whether a shuffle changes the value in a row. Shape (shuffles, rows).
        inverse_indices: For each true element of `is_changed`, the index of its synthetic row.
    """

    base_rows: Array
    donor_rows: Array
    is_changed: Array
    inverse_indices: Array


def _plan_shuffles(column: FeatureMatrix, permutations: Array) -> _ShufflePlan:
    """Deduplicate the (new value, row) pairs that `permutations` produce in one column.

    Most columns have few distinct values, so predicting each pair once saves most of the work.
    `codes` numbers the distinct values, and `row_by_code` gives one row that has each value. A pair
    is packed into the integer `code * row_count + row`, so that `np.unique` can compare it.
    """
    row_count = len(column)
    hashes = hash_rows(column.values)
    _, row_by_code, codes = np.unique(hashes, return_index=True, return_inverse=True)
    if column.tfidf is not None:  # the hash omits TF-IDF, so every text is distinct
        row_by_code = codes = np.arange(row_count)
    is_changed = codes[permutations] != codes
    pair_keys = codes[permutations] * row_count + np.arange(row_count)
    unique_keys, inverse_indices = np.unique(pair_keys[is_changed], return_inverse=True)
    new_codes, rows = np.divmod(unique_keys, row_count)
    return _ShufflePlan(rows, row_by_code[new_codes], is_changed, inverse_indices)
