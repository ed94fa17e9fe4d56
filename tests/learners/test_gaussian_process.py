"""The Gaussian process: its covariance function, gradients, regions and centers."""

from dataclasses import replace

import numpy as np
import pytest

from autostack.core import FeatureMatrix, Problem, Target
from autostack.features.dense_encoding import fit_dense_encoder
from autostack.learners.base import EarlyStoppingMonitor, FoldData
from autostack.learners.covariance_learning import CovarianceLearner
from autostack.learners.gaussian_process import GaussianProcessParams, fit_gaussian_process
from autostack.learners.point_partition import pair_points, split_points
from autostack.models.gaussian_process import compute_covariances


def make_wave_fold(row_count, problem=None, **changes):
    """Return a fold whose label is a wave in an oblique direction, and its validation labels."""
    values = np.random.default_rng(0).uniform(-1, 1, (row_count + 500, 6)).astype(np.float32)
    labels = np.sin(4 * (values[:, 0] - values[:, 1])).astype(float)
    matrix = FeatureMatrix(values, is_category=np.zeros(6, bool))
    fold = FoldData(
        matrix=matrix[:row_count],
        target=Target.from_values(problem or Problem("regression"), labels[:row_count]),
        init_raw=np.zeros((row_count, 1), np.float32),
        validation_matrix=matrix[row_count:],
        validation_init_raw=np.zeros((500, 1), np.float32),
        seed=0,
    )
    return replace(fold, **changes), labels[row_count:]


def fit_last_model(fold, **settings):
    monitor = EarlyStoppingMonitor(lambda _: 0.0, exact_steps=2)
    return fit_gaussian_process(fold, GaussianProcessParams(**settings), monitor)[2]


@pytest.mark.parametrize("seed", range(5))
def test_covariances_match_the_formula_and_are_positive_semidefinite(seed):
    rng = np.random.default_rng(seed)
    points = rng.normal(size=(rng.integers(1, 60), 4 * rng.integers(1, 4))).astype(np.float32)
    smoothness = rng.uniform(0, 2)
    squared = ((points[:, None] - points).astype(float) ** 2).sum(axis=2)
    expected = (1 + (np.sqrt(squared + smoothness**2) - smoothness) / 4) ** -4
    actual = compute_covariances(points, points.T, smoothness)
    np.testing.assert_allclose(actual, expected, rtol=1e-5)
    assert np.linalg.eigvalsh(expected).min() > 0


@pytest.mark.parametrize("shapes", [((2, 4), (8, 3)), ((2, 6), (6, 3))])
def test_covariances_reject_shapes_that_would_read_out_of_bounds(shapes):
    points, references = (np.zeros(shape, np.float32) for shape in shapes)
    with pytest.raises(ValueError, match="a Gaussian process has an invalid array shape"):
        compute_covariances(points, references, 0.1)


def test_likelihood_gradients_match_finite_differences(make_fold):
    fold = make_fold("multiclass", row_count=60)
    encoder = fit_dense_encoder(fold.matrix, fold.target, bin_count=3)
    inputs, labels = encoder.transform(fold.matrix), fold.target.encode_targets()
    learner = CovarianceLearner(encoder, inputs, mixing_rate=1)

    def compute_objective():
        covariance = learner.build_covariance()
        points = inputs @ covariance.projection
        similarities = compute_covariances(points, points.T, covariance.smoothness)
        matrix = covariance.combine_terms(similarities, inputs, inputs).astype(float)
        matrix += covariance.noise * np.eye(60)
        return 3 * np.linalg.slogdet(matrix)[1] + np.vdot(labels, np.linalg.solve(matrix, labels))

    rng = np.random.default_rng(0)
    for name, gradient in learner.compute_gradients(np.arange(60), labels).items():
        for _ in range(3):
            offset = 0.003 * rng.normal(size=gradient.shape).astype(np.float32)
            learner.parameters[name] += offset
            upper = compute_objective()
            learner.parameters[name] -= 2 * offset
            lower = compute_objective()
            learner.parameters[name] += offset
            expected = pytest.approx((upper - lower) / 2, rel=0.02, abs=2e-4)
            assert np.vdot(gradient, offset) == expected, name


@pytest.mark.parametrize("seed", range(8))
def test_regions_are_bounded_and_cover_every_point(seed):
    rng = np.random.default_rng(seed)
    points = rng.integers(3, size=(rng.integers(1, 900), 4)).astype(np.float32)  # with many ties
    partition = split_points(points, max_size=50, overlap=0.1, rng=rng)
    assert all(0 < len(region) <= 50 for region in partition.regions)
    assert len(partition.regions) == len(partition.thresholds) + 1
    assert set(np.concatenate(partition.regions)) == set(range(len(points)))


@pytest.mark.parametrize("point_count", [2, 3, 7, 601, 1203])
def test_every_point_is_grouped_with_one_or_two_others(point_count):
    rng = np.random.default_rng(point_count)
    groups = pair_points(rng.normal(size=(point_count, 3)).astype(np.float32), rng)
    assert set(np.bincount(groups)) <= {2, 3}


@pytest.mark.parametrize("region_size", [1000, 100])
def test_learned_distance_finds_an_oblique_wave_among_irrelevant_columns(region_size):
    fold, labels = make_wave_fold(1200)
    errors = {}
    for iterations in (0, 80):
        model = fit_last_model(fold, iterations=iterations, batch_size=128, region_size=region_size)
        errors[iterations] = (model.predict_raw(fold.validation_matrix)[:, 0] - labels).std()
    assert (len(model.leaves) > 1) == (region_size == 100)
    assert errors[80] < 0.05 < 0.2 < errors[0]


@pytest.mark.parametrize("seed", range(2))
def test_local_iterations_fit_a_distance_that_differs_between_regions(seed):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-1, 1, (4500, 8)).astype(np.float32)
    x[:, 7] = x[:, 7] > 0
    sines = np.sin(2 * (x[:, 0] - x[:, 1])), np.sin(2 * (x[:, 2] + x[:, 3])) * x[:, 4]
    labels = np.where(x[:, 7] > 0, sines[0] / 2 + 1, sines[1] / 2 - 1)
    matrix = FeatureMatrix(x, is_category=np.zeros(8, bool))
    target = Target.from_values(Problem("regression"), labels[:4000] + rng.normal(0, 0.05, 4000))
    fold, _ = make_wave_fold(
        4000, matrix=matrix[:4000], validation_matrix=matrix[4000:], target=target
    )
    errors = {}
    for count in (0, 40):
        model = fit_last_model(fold, batch_size=128, region_size=400, local_iterations=count)
        errors[count] = np.abs(model.predict_raw(matrix[4000:])[:, 0] - labels[4000:]).mean()
    assert errors[40] < 0.9 * errors[0]


@pytest.mark.parametrize("min_row_count", [1, 2])
def test_centers_are_training_rows_only_if_single_rows_are_allowed(min_row_count):
    fold, _ = make_wave_fold(200, min_row_count=min_row_count)
    model = fit_last_model(fold, iterations=0)
    points = model.encoder.transform(fold.matrix) @ model.projection
    distances = np.abs(points[:, None] - model.leaves[0].centers.T).max(axis=2).min(axis=0)
    assert len(distances) == 200 // min_row_count
    assert distances.max() < 1e-5 if min_row_count == 1 else distances.min() > 1e-3


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("is_binary", [False, True])
def test_prediction_of_a_row_does_not_depend_on_its_batch(is_binary, seed):
    fold, _ = make_wave_fold(600, seed=seed)
    if is_binary:  # so that many rows lie at the median of a split
        for matrix in (fold.matrix, fold.validation_matrix):
            matrix.values[:] = matrix.values > 0
    model = fit_last_model(fold, iterations=5, region_size=50)
    singles = [model.predict_raw(fold.validation_matrix[row : row + 1]) for row in range(200)]
    batch = model.predict_raw(fold.validation_matrix)[:200]
    np.testing.assert_allclose(np.vstack(singles), batch, atol=1e-4)


@pytest.mark.parametrize("quantile", [0.2, 0.8])
def test_quantile_loss_gives_that_quantile(quantile):
    fold, labels = make_wave_fold(1500, Problem("regression", quantile=quantile))
    noise = np.random.default_rng(1).normal(0, 0.5, 2000)
    fold = replace(fold, target=replace(fold.target, values=fold.target.values + noise[:1500]))
    predictions = fit_last_model(fold, iterations=40).predict_raw(fold.validation_matrix)[:, 0]
    assert (labels + noise[1500:] < predictions).mean() == pytest.approx(quantile, abs=0.08)
