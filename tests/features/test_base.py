"""Column selection, which every feature generator supports, and screening by LightGBM gain."""

import numpy as np
import pytest
from helpers import PROBLEM_TYPES, encode_frame, make_mixed_frame

from autostack.core import FeatureMatrix, Problem, Target
from autostack.features import FEATURE_GENERATORS
from autostack.features.base import FeatureContext


@pytest.fixture(scope="module", params=PROBLEM_TYPES)
def context(request):
    matrix, target = encode_frame(make_mixed_frame(request.param))
    return FeatureContext(matrix, target, seed=0)


@pytest.mark.parametrize("generator_name", FEATURE_GENERATORS)
def test_select_columns_returns_exactly_the_masked_features(generator_name, context):
    matrix = context.matrix
    generated = FEATURE_GENERATORS[generator_name](context)
    all_values = generated.transformer.transform(matrix)
    all_training_values = generated.get_training_values(matrix)
    rng = np.random.default_rng(0)
    for fraction in (0.1, 0.5, 1):
        mask = rng.random(all_values.shape[1]) < fraction
        mask[rng.integers(len(mask))] = True
        selected = generated.select_columns(mask)
        values = selected.transformer.transform(matrix)
        training_values = selected.get_training_values(matrix)
        np.testing.assert_allclose(values, all_values[:, mask], atol=1e-6)
        np.testing.assert_array_equal(training_values, all_training_values[:, mask])


@pytest.mark.parametrize("operation", [np.add, np.subtract, np.multiply, np.divide])
def test_select_features_keeps_the_arithmetic_feature_that_equals_the_label(operation):
    values = np.random.default_rng(0).uniform(1, 9, (3000, 6))
    labels = operation(values[:, 1], values[:, 4])
    matrix = FeatureMatrix(values.astype(np.float32), is_category=np.zeros(6, bool))
    target = Target.from_values(Problem("regression"), labels - labels.mean())
    context = FeatureContext(matrix, target, seed=0)
    results = [FEATURE_GENERATORS[name](context) for name in ("grids", "arithmetic")]
    selected = context.select_features(results, max_count=3)
    features = np.hstack([result.transformer.transform(matrix) for result in selected])
    assert features.shape[1] == 3
    assert any(np.allclose(column, labels, atol=1e-4) for column in features.T)
