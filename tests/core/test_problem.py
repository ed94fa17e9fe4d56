"""Properties of fold assignment."""

from dataclasses import replace

import numpy as np
import pytest

from autostack.core import Problem, Target

ROW_COUNT = 203
FOLD_COUNT = 5


@pytest.fixture(params=range(5))
def rng(request):
    return np.random.default_rng(request.param)


def make_regression_target(rng, **fields):
    target = Target.from_values(Problem("regression"), rng.normal(size=ROW_COUNT))
    return replace(target, **fields)


def count_rows_per_fold(folds):
    return np.bincount(folds, minlength=FOLD_COUNT)


def test_assign_folds_balances_every_class_including_rare_ones(rng):
    labels = rng.permutation(np.repeat(range(4), [150, 43, 7, 3]))
    folds = Target.from_values(Problem("multiclass", 4), labels).assign_folds(FOLD_COUNT, rng)
    assert set(folds) == set(range(FOLD_COUNT))
    assert np.ptp(count_rows_per_fold(folds)) <= 1
    for label in range(4):
        assert np.ptp(count_rows_per_fold(folds[labels == label])) <= 1


def test_assign_folds_stratifies_regression_labels_differently_in_each_repeat(rng):
    target = make_regression_target(rng)
    repeats = [target.assign_folds(FOLD_COUNT, rng) for _ in range(2)]
    assert not np.array_equal(*repeats)
    for folds in repeats:
        rounds = folds[np.argsort(target.values)][:200].reshape(-1, FOLD_COUNT)
        assert (np.sort(rounds, axis=1) == np.arange(FOLD_COUNT)).all()


@pytest.mark.parametrize("has_times", [False, True])
def test_assign_folds_keeps_each_group_in_one_fold(rng, has_times):
    groups = rng.integers(30, size=ROW_COUNT)
    times = rng.random(ROW_COUNT) if has_times else None
    folds = make_regression_target(rng, groups=groups, times=times).assign_folds(FOLD_COUNT, rng)
    assert set(folds) == set(range(FOLD_COUNT))
    assert all(len(set(folds[groups == group])) == 1 for group in set(groups))


def test_assign_folds_splits_a_time_series_into_consecutive_periods(rng):
    times = rng.integers(40, size=ROW_COUNT)
    folds = make_regression_target(rng, times=times).assign_folds(FOLD_COUNT, rng)
    for fold_index in range(1, FOLD_COUNT):
        assert times[folds == fold_index - 1].max() < times[folds == fold_index].min()


def test_iterate_holdout_masks_yields_the_folds_of_the_seed(rng):
    target = make_regression_target(rng)
    folds = target.assign_folds(FOLD_COUNT, np.random.default_rng(7))
    masks = list(target.iterate_holdout_masks(FOLD_COUNT, seed=7))
    np.testing.assert_array_equal(masks, [folds == index for index in range(FOLD_COUNT)])


@pytest.mark.parametrize("group_count", [1, 3])
def test_iterate_holdout_masks_partitions_the_rows_without_empty_folds(rng, group_count):
    target = make_regression_target(rng, groups=np.arange(ROW_COUNT) % group_count)
    masks = np.array(list(target.iterate_holdout_masks(FOLD_COUNT, seed=0)))
    assert len(masks) == group_count
    assert masks.any(axis=1).all()
    assert (masks.sum(axis=0) == 1).all()
