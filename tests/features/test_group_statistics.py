"""Deviations of numeric columns from their group means."""

import numpy as np

from autostack.core import FeatureMatrix, Problem, Target
from autostack.features import FEATURE_GENERATORS
from autostack.features.base import FeatureContext


def test_group_deviations_subtract_the_centered_group_mean():
    rng = np.random.default_rng(0)
    districts = rng.integers(5, size=5000)
    residuals = rng.normal(size=5000)
    prices = np.where(rng.random(5000) < 0.1, np.nan, 10 * districts + residuals)
    is_category = np.array([True, False])
    matrix = FeatureMatrix(np.column_stack([districts, prices]).astype(np.float32), is_category)
    target = Target.from_values(Problem("regression"), residuals - residuals.mean())
    transformer = FEATURE_GENERATORS["groups"](FeatureContext(matrix, target, seed=0)).transformer

    deviations = transformer.transform(matrix)[:, 0]
    assert (np.isnan(deviations) == np.isnan(prices)).all()
    assert np.nanmax(np.abs(deviations - np.nanmean(prices) - residuals)) < 0.15

    unseen_district = FeatureMatrix(np.array([[np.nan, 7]], np.float32), is_category)
    assert transformer.transform(unseen_district).tolist() == [[7]]
