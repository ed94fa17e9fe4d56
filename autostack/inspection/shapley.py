"""Interventional Shapley values of the columns of the user's table.

A *coalition* is a subset of the columns. Its value is the mean prediction for synthetic rows that
take those columns from the explained row and all others from a *background* row. With few columns,
all coalitions are enumerated; otherwise they are sampled from antithetic permutations. A
prediction takes time in proportion to the column count, so with many columns only a fixed number of
each permutation's prefixes is predicted.

`state.schema.kinds` has a key for every training column, whereas `mixer.columns` has only those
that the model uses; the other columns get a Shapley value of 0. `label.positive_index` is the index
of a binary label's positive class in `label.classes`.
"""

import math
from collections.abc import Iterator
from itertools import batched, product

import numpy as np
import pandas as pd

from autostack.core import Array, FeatureMatrix
from autostack.errors import InputError, suggest_name
from autostack.inspection.column_mixing import ColumnMixer, MixedRows
from autostack.models.reserved_columns import check_exposure
from autostack.models.state import PredictorState

type _Coalitions = Iterator[tuple[int, Array, Array]]

_MAX_EXACT_COLUMNS = 7  # up to here, enumeration costs about as much as sampling
_MIN_PERMUTATIONS = 64
_MAX_BATCH_ROWS = 30_000
_MAX_MASK_VALUES = 20_000_000
_MAX_UNSEGMENTED_COLUMNS = 384  # `_sum_by_segments` predicts about as many prefixes
_INITIAL_SEGMENTS = 128
_TOP_COLUMN_COUNT = 64


def compute_shapley_values(
    state: PredictorState, matrix: FeatureMatrix, background: FeatureMatrix, of_class: object
) -> pd.DataFrame:
    """Attribute the prediction for each row to the columns.

    Args:
        state: The fitted predictor.
        matrix: The encoded rows to explain.
        background: The encoded rows that supply the values of columns outside a coalition.
        of_class: The class whose probability is explained. None means the positive class for a
            binary label, each row's most probable class for multiclass, or the regression value.

    Returns:
        A Shapley value for each row and column, and the mean background prediction as `baseline`.
        Each row sums to its prediction. An input column `baseline` is renamed `baseline_given`.

    Raises:
        InputError: `background` is empty, or `of_class` is not a class of the label.
    """
    label = state.label
    if not len(background):
        raise InputError("background has no rows; pass at least one row, or None for the default.")
    if of_class is not None and of_class not in label.classes:
        hint = suggest_name(of_class, label.classes) if label.classes else "Omit it for regression."
        raise InputError(f"of_class must be a class of the label; got {of_class!r}. {hint}")

    # The exposure is not a feature: explain the rate, and multiply by each row's exposure.
    exposure = state.stack.get_exposure(matrix)
    if exposure is not None and state.stack.reserved_columns:
        check_exposure(exposure, state.stack.reserved_columns.exposure_name)
    matrix, background = (state.stack.set_exposure(rows, 1.0) for rows in (matrix, background))

    def predict(rows: FeatureMatrix) -> Array:
        """Predict a probability for every class, or the label in its original unit."""
        if not label.problem.is_classification:  # durations and dates stay in seconds
            return label.problem.restore_predictions(state.predict(rows)[:, 0])[:, None]
        return label.format_probabilities(state.predict(rows), pd.RangeIndex(len(rows))).to_numpy()

    outputs = np.full(len(matrix), label.positive_index if label.problem.type == "binary" else 0)
    if of_class is not None:
        outputs[:] = label.classes.index(of_class)
    elif label.problem.type == "multiclass":
        outputs = predict(matrix).argmax(axis=1)
    mixer = ColumnMixer(state.schema, matrix.append_rows(background), predict)
    is_wide = len(mixer.columns) > _MAX_UNSEGMENTED_COLUMNS
    estimate = _sum_by_segments if is_wide else _sum_contributions
    frame = pd.DataFrame(estimate(mixer, outputs), columns=list(mixer.columns))
    frame = frame.reindex(columns=list(state.schema.kinds), fill_value=0.0)
    baseline = pd.Series(predict(background).mean(axis=0)[outputs], name="baseline")
    frame = pd.concat([frame.rename(columns={"baseline": "baseline_given"}), baseline], axis=1)
    return frame if exposure is None else frame.mul(exposure, axis=0)


def _sum_contributions(mixer: ColumnMixer, outputs: Array) -> Array:
    """Compute Shapley values, of shape (rows, columns), as weighted sums of coalition values.

    `outputs` has the index of the output to explain for each of the first rows of `mixer.matrix`.
    The remaining rows are the background. All rows use the same coalitions, so the values of a row
    do not depend on which other rows are explained.

    `masks`, of shape (coalitions, columns), says which columns come from the explained row; the
    others come from `background_row`. `predictions` has shape (rows, coalitions, outputs).
    """
    row_count, column_count = len(outputs), len(mixer.columns)
    background_rows = np.arange(row_count, len(mixer.matrix), dtype=np.int32)
    values = np.zeros((row_count, column_count))
    generate = _enumerate_coalitions if column_count <= _MAX_EXACT_COLUMNS else _sample_coalitions
    for background_row, masks, weights in generate(background_rows, column_count):
        batch_size = _MAX_BATCH_ROWS // len(masks)
        for start in range(0, row_count, batch_size):
            rows = np.arange(start, min(start + batch_size, row_count), dtype=np.int32)
            donor_rows = rows.repeat(len(masks))
            base_rows = np.full_like(donor_rows, background_row)
            mixed = MixedRows(base_rows, donor_rows, np.tile(np.arange(len(masks)), len(rows)))
            predictions = mixer.predict_mixed(masks, mixed).reshape(len(rows), len(masks), -1)
            values[rows] += predictions[rows - start, :, outputs[rows]] @ weights
    return values


def _enumerate_coalitions(background_rows: Array, column_count: int) -> _Coalitions:
    """Yield (background row, masks, weights) with all coalitions, for exact Shapley values.

    `masks[i, j]` is whether coalition `i` contains column `j`, and `weights[i, j]` is the signed
    weight of that coalition's prediction in the Shapley value of column `j`: positive if the
    coalition contains `j`, and of size `1 / (n * comb(n - 1, s))` for `n` columns, of which `s`
    other than `j` are in the coalition.
    """
    masks = np.array(list(product([False, True], repeat=column_count)))
    subset_counts = [math.comb(column_count - 1, size) for size in range(column_count)]
    weight_by_size = 1 / np.array(subset_counts) / column_count
    weights = weight_by_size[masks.sum(axis=1, keepdims=True) - masks] * np.where(masks, 1, -1)
    return ((row, masks, weights / len(background_rows)) for row in background_rows)


def _sample_coalitions(background_rows: Array, column_count: int) -> _Coalitions:
    """Yield tuples like `_enumerate_coalitions`, with the prefixes of one permutation in each.

    The marginal contributions along a permutation sum to the difference between the predictions for
    the explained row and the background row.

    `positions[j]` is the position of column `j` in the permutation. Its contribution is the value
    of the prefix that ends with it (sign +1) minus that of the prefix just before it (sign -1).
    """
    permutations = list(_sample_permutations(background_rows, column_count))
    prefix_lengths = np.arange(column_count + 1)[:, None]
    for row, positions in permutations:
        signs = (prefix_lengths == positions + 1).astype(float) - (prefix_lengths == positions)
        yield row, positions < prefix_lengths, signs / len(permutations)


def _sample_permutations(background_rows: Array, column_count: int) -> Iterator[tuple[int, Array]]:
    """Yield (background row, permutation), equally often for each background row.

    Each permutation is paired with its reverse, which makes the estimate exact if columns interact
    at most pairwise.
    """
    rng = np.random.default_rng(0)
    pair_count = math.ceil(_MIN_PERMUTATIONS / (2 * len(background_rows)))
    for row in background_rows.repeat(pair_count):
        permutation = rng.permutation(column_count)
        yield row, permutation
        yield row, column_count - 1 - permutation


def _sum_by_segments(mixer: ColumnMixer, outputs: Array) -> Array:
    """Estimate what `_sum_contributions` returns, in time linear in the column count."""
    row_count, column_count = len(outputs), len(mixer.columns)
    background_rows = np.arange(row_count, len(mixer.matrix))
    values = np.zeros((row_count, column_count))
    permutation_count = 0
    sampled = _sample_permutations(background_rows, column_count)
    for batch in batched(sampled, _MIN_PERMUTATIONS, strict=False):
        base_rows, permutations = map(np.array, zip(*batch, strict=True))
        permutation_count += len(batch)
        for row, output in enumerate(outputs):
            values[row] += _bisect_permutations(mixer, row, output, base_rows, permutations)
    return values / permutation_count


def _bisect_permutations(
    mixer: ColumnMixer, row: int, output: int, base_rows: Array, permutations: Array
) -> Array:
    """Sum one row's marginal contributions over permutations, each with its background row.

    A column in which both rows are equal contributes 0, and is moved to the end. The others are cut
    into segments, whose contribution is the change in the prediction from one cut to the next. The
    columns of a segment get equal parts of it. Each round halves the segments that contribute most,
    which reveals the influential columns. Those are then made segments of every permutation.

    `cuts` holds sorted prefix lengths and `predictions` their values, both of shape (permutations,
    cuts). `positions[i, j]` is the position of column `j` in permutation `i`.
    """
    differences = mixer.find_differences(row, base_rows)
    column_count = differences.shape[1]
    positions = (permutations + column_count * ~differences).argsort().argsort()

    def predict_prefixes(lengths: Array) -> Array:
        masks = (positions[:, None] < lengths[:, :, None]).reshape(lengths.size, column_count)
        prefix_rows = base_rows.repeat(lengths.shape[1])
        mixed = MixedRows(prefix_rows, np.full(lengths.size, row), np.arange(lengths.size))
        return mixer.predict_mixed(masks, mixed)[:, output].reshape(lengths.shape)

    def predict_cuts(lengths: Array) -> Array:
        """Predict in batches of cuts, which bounds the size of the masks."""
        batch_count = min(lengths.size * column_count // _MAX_MASK_VALUES + 1, lengths.shape[1])
        return np.hstack([*map(predict_prefixes, np.array_split(lengths, batch_count, axis=1))])

    def add_cuts(new_cuts: Array) -> tuple[Array, Array]:
        all_cuts = np.hstack([cuts, new_cuts])
        all_predictions = np.hstack([predictions, predict_cuts(new_cuts)])
        order = all_cuts.argsort(kind="stable")
        return np.take_along_axis(all_cuts, order, 1), np.take_along_axis(all_predictions, order, 1)

    different_counts = differences.sum(axis=1, keepdims=True)
    cuts = np.arange(_INITIAL_SEGMENTS + 1) * different_counts // _INITIAL_SEGMENTS
    predictions = predict_cuts(cuts)
    round_count = math.ceil(math.log2(column_count / _INITIAL_SEGMENTS))
    cuts_per_round = math.ceil(_INITIAL_SEGMENTS / round_count)
    for _ in range(round_count):
        priorities = np.where(np.diff(cuts) > 1, np.abs(np.diff(predictions)), -1)
        selected = np.argsort(-priorities, kind="stable")[:, :cuts_per_round]
        midpoints = (cuts[:, :-1] + cuts[:, 1:]) // 2
        cuts, predictions = add_cuts(np.take_along_axis(midpoints, selected, axis=1))
    estimates = _divide_segments(cuts, predictions, positions)
    top_positions = positions[:, np.argsort(-np.abs(estimates), kind="stable")[:_TOP_COLUMN_COUNT]]
    top_cuts = np.hstack([top_positions, top_positions + 1]).clip(max=different_counts)
    return _divide_segments(*add_cuts(top_cuts), positions)


def _divide_segments(cuts: Array, predictions: Array, positions: Array) -> Array:
    """Divide each segment's contribution equally among its columns, and sum over permutations."""
    totals = np.zeros(positions.shape[1])
    for index, sizes in enumerate(np.diff(cuts)):
        by_position = np.repeat(np.diff(predictions[index]) / np.maximum(sizes, 1), sizes)
        totals += np.pad(by_position, (0, len(totals) - len(by_position)))[positions[index]]
    return totals
