"""The conversion of LightGBM's trees, and the learning rate schedule."""

import numpy as np
import pytest
from helpers import PROBLEM_TYPES

from autostack.learners.base import EarlyStoppingMonitor
from autostack.learners.lightgbm import LGBMParams, create_booster, fit_lightgbm, parse_trees


def train_booster(fold, params, round_count):
    booster = create_booster(fold, params)
    for _ in range(round_count):
        booster.update()
    return booster


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("problem_type", PROBLEM_TYPES)
def test_parse_trees_matches_lightgbm_predictions(make_fold, problem_type, seed):
    fold = make_fold(problem_type, seed)
    params = LGBMParams(num_leaves=70, min_data_in_leaf=2, min_data_per_group=3)
    booster = train_booster(fold, params, round_count=15)
    ensemble = parse_trees(booster.model_to_string(), fold.target.problem.output_count)
    assert len(ensemble.category_bitsets)
    matrix = fold.validation_matrix
    for round_count in (4, 15):
        expected = booster.predict(matrix.values, num_iteration=round_count, raw_score=True)
        actual = ensemble.select_first_trees(round_count * ensemble.output_count).predict_raw(
            matrix
        )
        np.testing.assert_allclose(actual, expected.reshape(actual.shape), atol=1e-5)


@pytest.mark.parametrize(
    ("leaf_count", "row_count"), [(2, 5), (70, 1), (70, 31), (70, 2500), (4000, 2500)]
)
def test_parse_trees_matches_lightgbm_for_any_tree_and_batch_size(make_fold, leaf_count, row_count):
    fold = make_fold("regression", seed=leaf_count, row_count=12_000)
    params = LGBMParams(num_leaves=leaf_count, min_data_in_leaf=1, lambda_l2=0.0)
    booster = train_booster(fold, params, round_count=3)
    ensemble = parse_trees(booster.model_to_string(), output_count=1)
    assert len(ensemble.leaf_values) == 3 * leaf_count
    matrix = fold.validation_matrix[-row_count:]
    expected = booster.predict(matrix.values)
    np.testing.assert_allclose(ensemble.predict_raw(matrix)[:, 0], expected, atol=1e-6)


def test_rising_learning_rate_converges_faster_without_changing_early_rounds(make_fold):
    fold = make_fold("regression")

    def fit_ensemble(steady_rounds):
        params = LGBMParams(learning_rate=0.005, num_leaves=8, steady_rounds=steady_rounds)
        monitor = EarlyStoppingMonitor(lambda _: 0.0, exact_steps=300)
        return fit_lightgbm(fold, params, monitor).ensemble

    constant = fit_ensemble(steady_rounds=1000)
    rising = fit_ensemble(steady_rounds=60)
    np.testing.assert_array_equal(
        constant.select_first_trees(100).leaf_values, rising.select_first_trees(100).leaf_values
    )
    constant_loss = fold.target.compute_loss(constant.predict_raw(fold.matrix))
    assert fold.target.compute_loss(rising.predict_raw(fold.matrix)) < 0.8 * constant_loss
