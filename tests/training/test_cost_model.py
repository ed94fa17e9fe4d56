"""Time and memory estimates: the fold count, learning rates and subsample limits."""

import math

import numpy as np
import pytest
from helpers import make_binary_target

from autostack.core import FeatureMatrix
from autostack.recipe import ModelConfig
from autostack.training.bagging import CrossValidationPlan
from autostack.training.cost_model import (
    adjust_learning_rate,
    choose_fold_count,
    compute_subsample_limits,
)
from autostack.training.fold import FoldTask, LayerDataset, fit_fold
from autostack.training.splits import Split


def make_zero_dataset(row_count):
    matrix = FeatureMatrix(np.broadcast_to(np.float32(0), (row_count, 20)), np.zeros(20, bool))
    return LayerDataset(matrix, make_binary_target(np.arange(row_count) % 2))


def test_fold_count_rises_with_the_budget_and_falls_with_the_row_count():
    datasets = map(make_zero_dataset, (500, 30_000, 1_000_000))
    budgets = (0, 20, 200, 20_000)
    fold_counts = np.array([[choose_fold_count(d, budget) for budget in budgets] for d in datasets])
    assert (np.diff(fold_counts, axis=1) >= 0).all()
    assert (np.diff(fold_counts, axis=0) <= 0).all()
    assert (fold_counts.min(), fold_counts.max()) == (4, 16)


def test_learning_rate_rises_only_for_boosting_with_a_short_budget_and_no_fixed_steps():
    dataset = make_zero_dataset(200_000)
    config = ModelConfig(family="lightgbm", settings={"learning_rate": 0.05})
    rates = [
        adjust_learning_rate(config, dataset, seconds).settings["learning_rate"]
        for seconds in (math.inf, 100, 5, 0)
    ]
    assert rates[0] == rates[1] == 0.05 < rates[2] < rates[3] == 0.3
    for unaffected in (ModelConfig(family="net"), ModelConfig(family="lightgbm", steps=100)):
        assert adjust_learning_rate(unaffected, dataset, 0.1) == unaffected


@pytest.mark.parametrize("family", ["lightgbm", "extra_trees", "linear"])
def test_column_subsample_of_a_wide_table_keeps_the_predictive_column(family):
    values = np.random.default_rng(0).normal(size=(400, 2000)).astype(np.float32)
    signal = values[:, 1234]
    matrix = FeatureMatrix(values, np.zeros(2000, bool))
    dataset = LayerDataset(matrix, make_binary_target(signal > 0))
    config = ModelConfig(family=family, steps=4)
    split = Split(np.arange(300), np.arange(300, 400))
    cv_plan = CrossValidationPlan(dataset, [[split]])
    limits = compute_subsample_limits(config, cv_plan, seconds=1, memory_bytes=np.inf)
    assert (limits.max_rows, limits.max_columns) == (None, 400)
    result = fit_fold(dataset, FoldTask(split, seed=0, config=config, limits=limits))
    raw = result.build_model(4).predict_raw(matrix[split.validation])[:, 0]
    assert np.corrcoef(raw, signal[split.validation])[0, 1] > 0.3
