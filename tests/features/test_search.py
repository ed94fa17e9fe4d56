"""The search for arithmetic features and crosses, and the kernels that score its candidates."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from autostack.core import FeatureMatrix, Problem, Target, jit
from autostack.features import FEATURE_GENERATORS
from autostack.features.base import FeatureContext
from autostack.features.crosses import ColumnHasher
from autostack.recipe import ModelConfig
from autostack.training.fold import FoldTask, LayerDataset, fit_fold
from autostack.training.splits import Split


def make_context(values, labels, is_category=False):
    matrix = FeatureMatrix(values.astype(np.float32), np.full(values.shape[1], is_category))
    return FeatureContext(matrix, Target.from_values(Problem("binary"), labels.astype(int)), seed=0)


def compute_best_auc(features, labels):
    return max(abs(roc_auc_score(labels, np.nan_to_num(x)) - 0.5) + 0.5 for x in features.T)


@pytest.mark.parametrize("code_count", [7, 1000])
def test_score_is_the_leave_one_out_z_score(code_count):
    rng = np.random.default_rng(code_count)
    codes = rng.integers(min(code_count, 90), size=(4, 200), dtype=np.int32)
    residuals = rng.normal(size=(2, 200)).astype(np.float32)
    scores = np.empty(4, np.float32)
    jit.screening.score_codes(codes, code_count, residuals, 4.0, scores)
    for row_codes, score in zip(codes, scores, strict=True):
        is_other = (row_codes[:, None] == row_codes) & ~np.eye(200, dtype=bool)
        predictions = residuals @ is_other / (is_other.sum(axis=0) + 5)
        expected = np.vdot(predictions, residuals) / np.linalg.norm(predictions)
        assert score == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("row_count", [3, 50, 2000])
def test_quantile_bins_are_monotonic_and_put_missing_values_last(row_count):
    values = np.random.default_rng(row_count).lognormal(size=(3, row_count)).astype(np.float32)
    values[1] = values[1].round()
    values[2, ::3] = np.nan
    codes = np.empty(values.shape, np.int32)
    jit.screening.assign_quantile_bins(values, 16, codes)
    assert (np.diff(np.take_along_axis(codes, values.argsort(), axis=1)) >= 0).all()
    assert (codes[2, ::3] == 16).all()
    assert row_count < 2000 or np.bincount(codes[0]).max() < 0.15 * row_count


@pytest.mark.parametrize("seed", range(3))
def test_arithmetic_finds_a_ratio_among_many_columns(seed):
    rng = np.random.default_rng(seed)
    values = rng.lognormal(size=(2000, 40))
    left, right = rng.choice(40, 2, replace=False)
    labels = rng.random(2000) < 0.3
    values[:, left] = values[:, right] * np.where(labels, 1.02, 0.98)  # no column alone is useful
    context = make_context(values, labels)
    features = FEATURE_GENERATORS["arithmetic"](context).get_training_values(context.matrix)
    assert compute_best_auc(features, labels) == 1


def test_arithmetic_finds_a_formula_of_three_columns():
    values = np.random.default_rng(0).uniform(1, 9, (3000, 10))
    labels = values[:, 7] * values[:, 2] / values[:, 5] > 5
    context = make_context(values, labels)
    features = FEATURE_GENERATORS["arithmetic"](context).get_training_values(context.matrix)
    assert compute_best_auc(features, labels) == 1


def test_arithmetic_combines_sparse_columns_unscaled():
    rng = np.random.default_rng(0)
    values = rng.uniform(1, 9, (6000, 4)) * (rng.random((6000, 4)) < [1, 0.08, 1, 1])
    context = make_context(values, values[:, 0] - values[:, 1] > 3)
    transformer = FEATURE_GENERATORS["arithmetic"](context).transformer
    assert compute_best_auc(transformer.transform(context.matrix), context.target.values) == 1


def test_crosses_find_a_triple_that_predicts_new_rows():
    rng = np.random.default_rng(0)
    values = rng.integers(4, size=(4000, 12))
    labels = (rng.random((4, 4, 4)) < 0.5)[values[:, 1], values[:, 6], values[:, 10]]
    context = make_context(values[:3000], labels[:3000], is_category=True)
    transformer = FEATURE_GENERATORS["crosses"](context).transformer
    new_rows = make_context(values[3000:], labels[3000:], is_category=True).matrix
    assert compute_best_auc(transformer.transform(new_rows), labels[3000:]) == 1


def test_hashes_are_equal_exactly_for_equal_values():
    values = np.random.default_rng(0).choice([0.0, -0.0, 1, 2, 0.5, np.nan], size=(500, 4))
    matrix = FeatureMatrix(values.astype(np.float32), np.zeros(4, bool))
    hashes = ColumnHasher(np.array([[0, 1, 3], [2, -1, -1]], np.int32)).compute_codes(matrix, 24)
    for subset, codes in zip(([0, 1, 3], [2]), hashes, strict=True):
        keys = np.nan_to_num(values[:, subset], nan=9)
        assert np.array_equal(codes[:, None] == codes, (keys[:, None] == keys).all(axis=2))


@pytest.mark.parametrize("generator", ["arithmetic", "crosses"])
def test_search_does_not_leak_into_validation_predictions(generator):
    rng = np.random.default_rng(0)
    context = make_context(rng.integers(1, 8, size=(3000, 15)), rng.random(3000) < 0.5)
    split = Split(np.arange(600), np.arange(600, 3000))
    config = ModelConfig(family="lightgbm", features=(generator,), steps=30)
    result = fit_fold(LayerDataset(context.matrix, context.target), FoldTask(split, 0, config))
    assert result.base_model.transformers
    auc = roc_auc_score(context.target.values[600:], result.history[-1].predictions)
    assert auc == pytest.approx(0.5, abs=0.035)


@pytest.mark.parametrize("generator", ["arithmetic", "crosses"])
def test_search_width_selects_more_features_and_is_part_of_the_cache_key(generator):
    rng = np.random.default_rng(0)
    values = rng.integers(1, 8, size=(3000, 15))
    context = make_context(values, np.sin(values[:, :-1] * values[:, 1:]).sum(axis=1) > 0)

    def generate(context):
        return FEATURE_GENERATORS[generator](context).get_training_values(context.matrix)

    narrow, wide = generate(context), generate(replace(context, search_width=3))
    assert wide.shape[1] > 2 * narrow.shape[1]
    np.testing.assert_array_equal(generate(context), narrow)
    fresh = replace(context, search_width=3, search_results={})
    np.testing.assert_array_equal(generate(fresh), wide)
