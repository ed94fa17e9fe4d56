"""XGBoost and CatBoost: tree conversion, row sampling and monotone constraints."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import PROBLEM_TYPES

from autostack.core import FeatureMatrix, Problem, Target
from autostack.learners.base import EarlyStoppingMonitor, FoldData
from autostack.learners.optional_boosters import (
    TreeParams,
    fit_catboost,
    fit_xgboost,
    parse_catboost_trees,
)
from autostack.models.trees import convert_nodes


@pytest.mark.parametrize("problem_type", PROBLEM_TYPES)
def test_parse_catboost_trees_matches_catboost_predictions(make_fold, problem_type):
    catboost = pytest.importorskip("catboost")
    fold = make_fold(problem_type)
    loss = {"binary": "Logloss", "multiclass": "MultiClass", "regression": "RMSE"}[problem_type]
    options = {"iterations": 15, "loss_function": loss, "boost_from_average": False}
    model = catboost.CatBoost(options | {"verbose": False, "allow_writing_files": False})
    model.fit(fold.matrix.values, fold.target.values)
    output_count = fold.target.problem.output_count
    ensemble = convert_nodes(parse_catboost_trees(model, output_count), output_count)
    actual = ensemble.predict_raw(fold.validation_matrix)
    expected = model.predict(fold.validation_matrix.values, prediction_type="RawFormulaVal")
    np.testing.assert_allclose(actual, expected.reshape(actual.shape), atol=1e-5)


def test_constrained_catboost_is_silent_monotone_and_keeps_its_trees(make_fold, capfd):
    pytest.importorskip("catboost")
    fold = make_fold("regression", row_count=400)
    matrix = FeatureMatrix(fold.matrix.values[:, :3], np.zeros(3, bool))
    fold = replace(fold, matrix=matrix, validation_matrix=matrix, monotone_count=1)
    monitor = EarlyStoppingMonitor(fold.target.compute_loss, exact_steps=30)
    ensemble = fit_catboost(fold, TreeParams(), monitor)[30]
    assert capfd.readouterr() == ("", "")
    tree_values = np.split(ensemble.leaf_values, ensemble.offsets[1:-1, 1])
    assert all(values.any() for values in tree_values)
    grid = [np.c_[matrix.values[:, :2], np.full(400, x)] for x in np.linspace(-4, 4, 40)]
    outputs = [ensemble.predict_raw(replace(matrix, values=np.float32(rows))) for rows in grid]
    assert np.diff(outputs, axis=0).min() >= 0
    assert (outputs[-1] - outputs[0]).mean() > 1


def test_xgboost_leaf_with_one_sampled_row_is_zero():
    pytest.importorskip("xgboost")
    # Two rows share each feature value, so only row sampling can leave one in a leaf.
    matrix = FeatureMatrix(np.float32(np.arange(20) // 2)[:, None], np.zeros(1, bool))
    labels = np.random.default_rng(0).normal(size=20)
    target = Target.from_values(Problem("regression", quantile=0.5), labels)
    init_raw = np.zeros((20, 1), np.float32)
    params = TreeParams(learning_rate=1.0, lambda_l2=0.0, bagging_fraction=0.6)

    def count_revealed_labels(min_row_count, seed):
        fold = FoldData(matrix, target, init_raw, matrix, init_raw, seed, min_row_count)
        monitor = EarlyStoppingMonitor(target.compute_loss, exact_steps=1)
        leaf_values = fit_xgboost(fold, params, monitor)[1].leaf_values
        return np.isclose(leaf_values, labels, rtol=1e-5, atol=0).sum()

    assert sum(count_revealed_labels(1, seed) for seed in range(5)) > 0
    assert sum(count_revealed_labels(2, seed) for seed in range(5)) == 0
