"""No tree family stores a leaf value that comes from one training row."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import INSTALLED_FAMILIES

from autostack.core import FeatureMatrix, Problem, Target
from autostack.learners import FAMILIES
from autostack.learners.base import EarlyStoppingMonitor, FoldData
from autostack.recipe import ModelConfig
from autostack.training.fold import FoldTask, LayerDataset, fit_fold
from autostack.training.splits import Split

SETTINGS = {
    "lightgbm": {"min_data_in_leaf": 2, "num_leaves": 64, "learning_rate": 0.5},
    "xgboost": {"depth": 8, "lambda_l2": 0.0, "bagging_fraction": 1.0},
    "catboost": {"depth": 6},
    "extra_trees": {"min_samples_leaf": 1},
    "random_forest": {"min_samples_leaf": 1},
}


def count_leaf_rows(ensemble, matrix):
    """Route the rows by predicting with each leaf's index as its value."""
    indices = np.arange(len(ensemble.leaf_values), dtype=np.float32)[:, None]
    indexed = replace(ensemble, leaf_values=indices)
    sums = indexed.predict_staged(matrix, range(len(ensemble.output_indices) + 1))
    return np.bincount(np.diff(sums, axis=0).ravel().astype(int), minlength=len(indices))


@pytest.mark.parametrize("copy_count", [1, 3])
@pytest.mark.parametrize("family", sorted(SETTINGS.keys() & INSTALLED_FAMILIES))
def test_every_nonzero_leaf_has_two_distinct_rows_unless_single_rows_are_kept(family, copy_count):
    rng = np.random.default_rng(0)
    matrix = FeatureMatrix(rng.normal(size=(150, 4)).astype(np.float32), np.zeros(4, bool))
    target = Target.from_values(Problem("regression"), rng.standard_t(2, 150))
    target = target.with_weights(rng.lognormal(0, 0.5, 150))
    config = ModelConfig(family=family, features=(), steps=12, settings=SETTINGS[family])
    task = FoldTask(Split(np.arange(120).repeat(copy_count), np.arange(120, 150)), 0, config)
    min_counts = []
    for min_row_count in (1, 2):
        result = fit_fold(LayerDataset(matrix, target, min_row_count=min_row_count), task)
        fold_model = result.build_model(12)
        ensemble = getattr(fold_model.components[-1], "model", fold_model.components[-1])
        counts = count_leaf_rows(ensemble, matrix[:120])
        min_counts.append(counts[ensemble.leaf_values[:, 0] != 0].min())
        expected = result.history[-1].predictions
        np.testing.assert_allclose(fold_model.predict_raw(matrix[120:]), expected, atol=1e-4)
    assert min_counts[0] == 1
    assert min_counts[1] >= 2


@pytest.mark.parametrize("bagging_fraction", [0.7, 1.0])
@pytest.mark.parametrize("loss", [{"quantile": 0.5}, {"tweedie_power": 2.0, "dispersion": 0.3}])
@pytest.mark.parametrize(
    "family", sorted({"lightgbm", "xgboost", "catboost"} & {*INSTALLED_FAMILIES})
)
def test_boosting_has_no_single_row_leaf_if_hessians_vary(family, loss, bagging_fraction):
    rng = np.random.default_rng(0)
    matrix = FeatureMatrix(rng.normal(size=(400, 4)).astype(np.float32), np.zeros(4, bool))
    labels = rng.gamma(1, np.exp(matrix.values[:, 0]))
    target = Target.from_values(Problem("regression", **loss), labels / labels.mean())
    init_raw = np.tile(target.problem.link(target.compute_prior()), (400, 1))
    fold = FoldData(matrix, target, init_raw, matrix, init_raw, seed=0)
    params = FAMILIES[family].params_class(bagging_fraction=bagging_fraction)
    monitor = EarlyStoppingMonitor(target.compute_loss, exact_steps=60)
    ensemble = FAMILIES[family].fit(fold, params, monitor)[60]
    assert count_leaf_rows(ensemble, matrix)[ensemble.leaf_values[:, 0] != 0].min() >= 2
    predictions = fold.predict_validation(ensemble.predict_raw(matrix))
    np.testing.assert_allclose(predictions, monitor.history[-1].predictions, rtol=1e-4, atol=1e-5)
