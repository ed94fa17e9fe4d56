"""Cross-validation splits: repeated k-fold, bootstrap, holdout and expanding time-series windows.

A `Target` holds the labels of the training rows, with their group ids and optional timestamps. The
rows of one group always stay on one side of a split, and a row without a group has an id of its
own. The *recipe* is the stack's configuration.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from autostack.core import Array, Target
from autostack.errors import InputError
from autostack.recipe import Recipe

_SMALL_TABLE_ROWS = 2_500  # up to this size, more folds are cheap and every training row counts
_INITIAL_WINDOW_FRACTION = 0.4  # the earliest rows, which time-series splits only train on
_FIRST_LAYER_HOLDOUT_PARTS = 3  # each later layer, and the final validation, gets one more part
_MAX_SINGLE_HOLDOUT_ROWS = 5_000
_MAX_SINGLE_HOLDOUT_VALUES = 500_000  # rows times outputs


class Split(NamedTuple):
    """The row indices of one fold.

    Attributes:
        training: Shape (training rows,). A bootstrap sample repeats some indices.
        validation: Shape (validation rows,).
    """

    training: Array
    validation: Array


type RepeatedSplits = list[list[Split]]  # the splits of each cross-validation repeat


def create_splits(recipe: Recipe, target: Target, layer_number: int, seed: int) -> RepeatedSplits:
    """Create the splits that a recipe asks for.

    All layers get the same k-fold or bootstrap splits, since different ones would leak more of the
    validation labels through the lower layer's predictions.

    Args:
        recipe: Gives the `resampling` method and the numbers of folds, repeats and layers.
        target: The labels and groups, by which k-fold and holdout splits are stratified.
        layer_number: Position of the layer in the stack, from 1. Only holdout splits depend on it.
        seed: Random seed.

    Returns:
        One list of splits per repeat. With holdout resampling, every repeat has the same split.
    """
    if recipe.resampling == "holdout":
        return [[_split_holdout(target, layer_number, recipe.layers, seed)]] * recipe.repeats
    splitter = _split_kfold if recipe.resampling == "kfold" else _split_bootstrap
    rngs = (np.random.default_rng([seed, repeat_index]) for repeat_index in range(recipe.repeats))
    return [list(splitter(target, get_fold_count(recipe, target), rng)) for rng in rngs]


def get_fold_count(recipe: Recipe, target: Target) -> int:
    """Resolve the number of folds.

    Args:
        recipe: The stack's configuration.
        target: The training labels.

    Returns:
        `recipe.folds` or, if that is unset, the default for a table of this size.
    """
    return recipe.folds or (8 if len(target) <= _SMALL_TABLE_ROWS else 6)


def get_max_holdout_rows(target: Target) -> int:
    """Limit the validation set of `create_single_holdout`.

    Args:
        target: The training labels.

    Returns:
        The maximum number of validation rows, which is lower with many classes.
    """
    return min(_MAX_SINGLE_HOLDOUT_ROWS, _MAX_SINGLE_HOLDOUT_VALUES // target.problem.output_count)


def create_single_holdout(recipe: Recipe, target: Target, seed: int) -> Split:
    """Create the one split of a fit that has no time for cross-validation.

    Args:
        recipe: Gives the number of folds.
        target: The labels and groups.
        seed: Random seed.

    Returns:
        The recipe's first non-empty split, with its validation rows subsampled.
    """
    (splits,) = create_splits(recipe.model_copy(update={"repeats": 1}), target, 1, seed)
    training, validation = next(split for split in splits if all(map(len, split)))
    sampled = target[validation].sample_stratified(get_max_holdout_rows(target))
    return Split(training, validation[sampled])


def reserve_for_validation(repeats: RepeatedSplits, rows: Array) -> RepeatedSplits:
    """Return splits that all validate on the indices `rows`, and never train on them."""

    def move_rows(split: Split) -> Split:
        training, validation = (indices[~np.isin(indices, rows)] for indices in split)
        return Split(training, np.r_[validation, rows])

    return [list(map(move_rows, splits)) for splits in repeats] if len(rows) else repeats


def filter_splits(repeats: RepeatedSplits, is_usable: Array) -> RepeatedSplits:
    """Remove unusable rows from all splits, and drop the splits and repeats that become empty.

    Args:
        repeats: The splits of each repeat.
        is_usable: Boolean mask, shape (rows,).

    Returns:
        The remaining splits, with int32 indices.
    """

    def filter_repeat(splits: list[Split]) -> list[Split]:
        masked = (Split(*(rows[is_usable[rows]].astype(np.int32) for rows in s)) for s in splits)
        return [split for split in masked if all(map(len, split))]

    return [splits for splits in map(filter_repeat, repeats) if splits]


def infer_row_times(splits: list[Split], row_count: int) -> Array | None:
    """Recognize user-defined time-series splits, and recover the order of the rows from them.

    Splits count as time-series splits if each one trains only on rows before its validation rows,
    or if their training sets are strictly nested, as with an expanding window.

    Args:
        splits: The user's splits.
        row_count: Number of rows in the table.

    Returns:
        Each row's rank in time, shape (rows,); or None if these are not time-series splits.
    """
    if len(splits) < 2:
        return None
    if all(split.training.max() < split.validation.min() for split in splits):
        return np.arange(row_count)
    splits = sorted(splits, key=lambda split: len(split.training))
    for smaller, larger in pairwise(split.training for split in splits):
        if len(smaller) == len(larger) or not np.isin(smaller, larger).all():
            return None
    # Earlier rows are in more training sets, and are validated by earlier splits.
    use_counts = np.bincount(np.concatenate([s.training for s in splits]), minlength=row_count)
    periods = np.zeros(row_count)
    for period, split in enumerate(splits, start=1):
        periods[split.validation] = period
    tie_breakers = np.random.default_rng(0).random(row_count)  # the table may be sorted otherwise
    return np.argsort(np.lexsort((tie_breakers, periods, -use_counts)))


def create_time_series_splits(target: Target, fold_count: int, gap: float) -> list[Split]:
    """Create expanding-window splits: each validates on one period and trains on earlier rows.

    Args:
        target: The labels, with `times` and groups.
        fold_count: Maximum number of periods, which hold about equally many rows.
        gap: Time between the last training row and the period, in the unit of `target.times`.

    Returns:
        The splits, newest period first.

    Raises:
        InputError: No period has enough earlier rows to train on.
    """
    assert target.times is not None
    quantiles = np.linspace(_INITIAL_WINDOW_FRACTION, 1, fold_count, endpoint=False)
    starts = np.unique(np.quantile(target.times, quantiles, method="higher"))
    splits = []
    for start, end in pairwise([*starts, np.inf]):
        in_period = (target.times >= start) & (target.times < end)
        in_other_group = ~np.isin(target.groups, target.groups[in_period])
        training = np.flatnonzero((target.times < start - gap) & in_other_group)
        splits.append(Split(training, np.flatnonzero(in_period)))
    # A split with under a fifth of the largest one's training rows says little about the refit.
    min_row_count = max(2, max(len(split.training) for split in splits) // 5)
    if usable := [split for split in reversed(splits) if len(split.training) >= min_row_count]:
        return usable
    if np.count_nonzero(target.times < starts[-1] - gap) >= min_row_count:
        raise InputError(
            "No rows are early enough to train on, because group excludes from training every "
            "group that occurs in a validation period. To predict later periods of the same "
            "groups, as in panel data, omit group: its column is then used as a feature."
        )
    raise InputError(
        "No rows are early enough to train on. Use a timestamp with more distinct values, or a "
        "smaller gap."
    )


def draw_bootstrap_counts(group_codes: Array, rng: np.random.Generator) -> Array:
    """Draw a bootstrap sample of whole groups.

    Args:
        group_codes: Each row's group, numbered from 0, shape (rows,).
        rng: The random generator.

    Returns:
        How often each row is in the sample, shape (rows,).
    """
    group_count = group_codes.max() + 1
    draws = rng.integers(group_count, size=group_count)
    return np.asarray(np.bincount(draws, minlength=group_count)[group_codes])


def _split_kfold(target: Target, fold_count: int, rng: np.random.Generator) -> Iterator[Split]:
    folds = target.assign_folds(fold_count, rng)
    for fold_index in range(fold_count):
        yield Split(np.flatnonzero(folds != fold_index), np.flatnonzero(folds == fold_index))


def _split_bootstrap(target: Target, count: int, rng: np.random.Generator) -> Iterator[Split]:
    """Yield `count` bootstrap samples, each validated on its out-of-bag rows."""
    group_codes = np.unique(target.groups, return_inverse=True)[1]
    for _ in range(count):
        row_counts = draw_bootstrap_counts(group_codes, rng)
        yield Split(np.repeat(np.arange(len(target)), row_counts), np.flatnonzero(row_counts == 0))


def _split_holdout(target: Target, layer_number: int, layer_count: int, seed: int) -> Split:
    """Give each layer its own training rows, and validate it on the rows of all later layers.

    The rows form equal parts. Layer 1 trains on the first three, and each later layer on one. The
    last part belongs to no layer, so that the top layer has validation rows.
    """
    rng = np.random.default_rng(seed)
    parts = target.assign_folds(_FIRST_LAYER_HOLDOUT_PARTS + layer_count, rng)
    row_layers = (parts - _FIRST_LAYER_HOLDOUT_PARTS + 2).clip(1)  # parts 0-4 give 1, 1, 1, 2, 3
    training = np.flatnonzero(row_layers == layer_number)
    return Split(training, np.flatnonzero(row_layers > layer_number))
