"""Cross-validation splits: the resampling methods, groups, time series and user-defined folds."""

from datetime import timedelta
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from helpers import (
    fit_tiny,
    get_reported_score,
    make_binary_target,
    make_customer_frame,
    make_splits,
    make_textless_frame,
    make_time_series_frame,
    make_tiny_recipe,
)
from sklearn.model_selection import GroupKFold, GroupShuffleSplit, KFold, TimeSeriesSplit

from autostack.core import Problem, Target
from autostack.training import fold
from autostack.training.splits import Split, infer_row_times

FOREST_STACK = {"families": ["extra_trees"], "layers": 2, "repeats": 2}


@pytest.fixture
def fitted_folds(monkeypatch):
    """Record the (dataset, split) of every fold that is fitted."""
    calls = []
    fit_fold = fold.fit_fold

    def record_and_fit(dataset, task):
        calls.append((dataset, task.split))
        return fit_fold(dataset, task)

    monkeypatch.setattr(fold, "fit_fold", record_and_fit)
    return calls


@pytest.fixture
def fold_assignments(monkeypatch):
    """Record the (target, fold of each row) of every partition, also inside encoders and blends."""
    calls = []
    assign_folds = Target.assign_folds

    def assign_and_record(target, fold_count, rng):
        folds = assign_folds(target, fold_count, rng)
        calls.append((target, folds))
        return folds

    monkeypatch.setattr(Target, "assign_folds", assign_and_record)
    return calls


@pytest.mark.parametrize("seed", range(10))
def test_kfold_validates_each_row_once_and_stratifies_the_classes(seed):
    rng = np.random.default_rng(seed)
    fold_count = int(rng.integers(2, 9))
    labels = rng.choice(4, rng.integers(20, 200), p=[0.7, 0.2, 0.08, 0.02])
    target = Target.from_values(Problem("multiclass", 4), labels)
    all_rows = list(range(len(target)))
    for splits in make_splits(target, folds=fold_count, repeats=2):
        assert sorted(np.concatenate([split.validation for split in splits])) == all_rows
        assert all(sorted([*split.training, *split.validation]) == all_rows for split in splits)
        class_counts = [np.bincount(labels[split.validation], minlength=4) for split in splits]
        assert np.ptp(class_counts, axis=0).max() <= 1


def test_bootstrap_validates_on_exactly_the_out_of_bag_rows():
    (splits,) = make_splits(make_binary_target(np.arange(200) % 2), resampling="bootstrap")
    for training, validation in splits:
        assert len(training) == 200 > len(set(training))
        assert set(validation) == set(range(200)) - set(training)


def test_holdout_trains_each_layer_on_rows_that_no_lower_layer_trained_on():
    target = make_binary_target(np.arange(600) % 2)
    trained_rows = set()
    for layer_number in (1, 2, 3):
        ((split,),) = make_splits(target, layer_number, resampling="holdout", layers=3)
        assert not trained_rows & set(split.training)
        trained_rows |= set(split.training)
        assert set(split.validation) == set(range(600)) - trained_rows
    assert len(trained_rows) == 500


@pytest.mark.parametrize("resampling", ["kfold", "bootstrap", "holdout"])
def test_no_layer_encoder_or_blend_splits_a_group(resampling, fitted_folds, fold_assignments):
    frame = make_customer_frame()
    frame["shop"] = [f"s{index % 20}" for index in frame.index]
    recipe = make_tiny_recipe(resampling=resampling, **FOREST_STACK)
    predictor = fit_tiny(frame, group="customer", metric="auc", recipe=recipe)
    assert len({dataset.key for dataset, _ in fitted_folds}) == 2
    for _, (training, validation) in fitted_folds:
        assert not set(frame["customer"][training]) & set(frame["customer"][validation])
    for target, folds in fold_assignments:
        assert len(set(target.groups)) <= 200
        assert pd.Series(folds).groupby(target.groups).nunique().max() == 1
    assert get_reported_score(predictor) < 0.7
    assert len(predictor.predict(frame.drop(columns="customer"))) == len(frame)


@pytest.mark.parametrize("gap", [0, "10D", timedelta(days=10)])
def test_time_series_folds_respect_the_gap_and_the_refit_uses_all_rows(
    gap, fitted_folds, fold_assignments
):
    frame = make_time_series_frame()
    times = frame["when"]
    recipe = make_tiny_recipe(layers=2, folds=4)
    predictor = fit_tiny(frame, timestamp="when", gap=gap, recipe=recipe)
    refit_row_counts = []
    for dataset, (training, validation) in fitted_folds:
        assert np.isfinite(dataset.matrix.values[training]).all()
        if validation[0] in training:  # a refit validates on a placeholder training row
            refit_row_counts.append(len(training))
        else:
            assert times[validation].min() - times[training].max() > pd.Timedelta(gap)
    assert refit_row_counts[0] == len(frame)
    for target, folds in fold_assignments:
        assert (np.diff(folds[np.argsort(target.times)]) >= 0).all()
    has_prediction = predictor.oof_predictions().notna()
    assert times[~has_prediction].max() < times[has_prediction].min()


def test_time_series_score_estimates_the_error_on_later_months():
    frame = make_time_series_frame(4000)
    past = frame[frame["when"] < "2023-09-01"]
    future = frame.drop(past.index)
    recipe = make_tiny_recipe(families=["random_forest", "linear"], folds=4)
    ordered = fit_tiny(past, timestamp="when", recipe=recipe)
    shuffled = fit_tiny(past, recipe=recipe)
    assert get_reported_score(ordered) == pytest.approx(ordered.evaluate(future)["rmse"], rel=0.15)
    assert get_reported_score(shuffled) < 0.8 * shuffled.evaluate(future)["rmse"]


@pytest.mark.parametrize("split_count", [2, 5])
def test_infer_row_times_rejects_random_splits(split_count):
    groups = np.arange(200) % 10
    for seed in range(200):
        splitter = GroupShuffleSplit(split_count, train_size=0.7, test_size=0.1, random_state=seed)
        splits = [Split(*pair) for pair in splitter.split(groups, groups=groups)]
        assert infer_row_times(splits, len(groups)) is None


@pytest.mark.parametrize("gap", [0, 50, 300])
def test_infer_row_times_orders_an_unsorted_table_by_its_expanding_windows(gap):
    time_order = np.random.default_rng(0).permutation(2000)
    pairs = TimeSeriesSplit(3, test_size=250, gap=gap).split(time_order)
    splits = [Split(time_order[training], time_order[validation]) for training, validation in pairs]
    times = infer_row_times(splits[::-1], len(time_order))
    assert all(times[split.training].max() < times[split.validation].min() for split in splits)
    periods = [times[split.validation] for split in splits]
    assert all(earlier.max() < later.min() for earlier, later in pairwise(periods))
    first_window = splits[0].training  # its order is unknown, so the row index must not set it
    assert abs(np.corrcoef(first_window, times[first_window])[0, 1]) < 0.15


def test_custom_folds_in_any_format_are_used_by_every_layer(fitted_folds, fold_assignments):
    frame = make_textless_frame(row_count=300).set_axis(np.arange(300)[::-1])
    recipe = make_tiny_recipe(**FOREST_STACK)
    pairs = list(KFold(3).split(frame))
    fold_ids = np.arange(300) // 100
    expected = fit_tiny(frame, folds=pairs, recipe=recipe).oof_predictions()
    for table, folds in (
        (frame, KFold(3)),
        (frame, fold_ids),
        (frame, pd.Series(fold_ids, frame.index).sort_index()),
        (frame.assign(fold=fold_ids), "fold"),
    ):
        actual = fit_tiny(table, folds=folds, recipe=recipe).oof_predictions()
        pd.testing.assert_frame_equal(actual, expected)
    validation_sets = {tuple(split.validation) for _, split in fitted_folds}
    assert validation_sets == {tuple(validation) for _, validation in pairs}
    assert all(len(set(target.groups)) <= 3 for target, _ in fold_assignments)


def test_custom_fold_indices_count_unlabeled_rows():
    frame = make_textless_frame()
    frame.loc[:49, "y"] = None
    predictor = fit_tiny(frame, folds=[(np.arange(300), np.arange(300, 400))])
    assert predictor.oof_predictions().dropna().index.tolist() == list(range(300, 400))


@pytest.mark.parametrize(
    ("options", "validated_count"),
    [({"folds": GroupKFold(3), "group": "customer"}, 1000), ({"folds": TimeSeriesSplit(3)}, 750)],
)
def test_custom_folds_accept_scikit_learn_splitters(options, validated_count):
    predictor = fit_tiny(make_customer_frame(), recipe=make_tiny_recipe(**FOREST_STACK), **options)
    assert len(predictor.oof_predictions(model="blend_L1").dropna()) == validated_count
