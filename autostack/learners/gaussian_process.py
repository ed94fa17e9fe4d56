"""A Gaussian process with a learned covariance function, fitted separately in each region.

The model does not store training rows. Its *centers* (inducing points) are the means of pairs of
similar rows, and their weights are fitted to all rows. Splitting the centers into regions of
bounded size makes training almost linear in the row count, and prediction independent of it. A
training *step* is one value of the L2 penalty.

*Inputs* are the scaled, one-hot and binned columns, and *points* are inputs after the learned
projection. The model's output is added to `fold.init_raw`, the initial log-odds or standardized
labels. The constants are empirical.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np
from pydantic import Field
from scipy import sparse

from autostack.core import Array, Target
from autostack.core.losses import MAX_LOGIT
from autostack.features.dense_encoding import estimate_input_count, fit_dense_encoder
from autostack.learners import covariance_learning, point_partition
from autostack.learners.base import EarlyStoppingMonitor, FoldData, LearnerParams, MemoryEstimate
from autostack.learners.covariance_learning import Covariance, solve_cholesky
from autostack.models.gaussian_process import (
    GaussianProcessModel,
    LocalProcess,
    compute_covariances,
)

_MAX_ROWS = 100_000  # bounds the size of the model
_MAX_INDICATORS = 128  # each is a dimension, and rare categories have target encodings
_REGION_OVERLAP = 0.1
_LOCAL_BATCH_SIZE = 192
_LABEL_DISTANCE = 0.5  # in pairing, per standard deviation of the label
_MIN_LINK_NOISE = 0.03  # with a logit or log link; less would give probabilities of 0 and 1
_MAX_INITIAL_RAW = 8
# The L2 penalty of each step, relative to the one that the learned noise implies.
_IDENTITY_LINK_PENALTIES = (2.5, 1.0, 0.4)
_NONLINEAR_LINK_PENALTIES = (2.0, 0.6, 0.15, 0.03)
_LBFGS = {"method": "L-BFGS-B", "jac": True, "options": {"maxiter": 8, "maxfun": 11, "ftol": 1e-3}}


class GaussianProcessParams(LearnerParams):
    """Hyperparameters of the Gaussian process.

    Attributes:
        bins: Number of piecewise-linear inputs added for each numeric column.
        iterations: Number of mini-batches from which the covariance function is learned.
        batch_size: Number of rows in such a mini-batch.
        learning_rate: Adam's initial learning rate for the covariance function.
        mixing_rate: The relative learning rate of the matrix that mixes the columns. With 0,
            each column only gets its own scale.
        region_size: Maximum number of centers in a region.
        local_iterations: Number of further mini-batches from which each region, if there are
            several, adapts the covariance function to its rows.
    """

    bins: int = Field(default=8, ge=0)
    iterations: int = Field(default=80, ge=0)
    batch_size: int = Field(default=256, ge=1, le=4096)
    learning_rate: float = Field(default=0.15, gt=0, le=1)
    mixing_rate: float = Field(default=1.0, ge=0)
    region_size: int = Field(default=1000, ge=10, le=10_000)
    local_iterations: int = Field(default=0, ge=0)

    def estimate_memory(self, column_count: int, output_count: int) -> MemoryEstimate:
        """Estimate the peak memory of `fit_gaussian_process`, apart from one region's matrices.

        Args:
            column_count: Number of columns in the feature matrix.
            output_count: Number of model outputs.

        Returns:
            The float32 values held for each training row (`floats_per_row`) and validation row
            (`floats_per_validation_row`), and the cap on training rows (`max_rows`).
        """
        input_count = estimate_input_count(column_count, self.bins)
        floats_per_row = 3 * input_count + 15 * output_count
        floats_per_validation_row = 2 * input_count + 4 * output_count
        return MemoryEstimate(floats_per_row, floats_per_validation_row, max_rows=_MAX_ROWS)

    def compute_max_rows(self, seconds: float, column_count: int, output_count: int) -> float:
        """Estimate how many rows can be fitted in `seconds`, since no step can be cut short.

        Args:
            seconds: The training time.
            column_count: Number of columns in the feature matrix.
            output_count: Number of model outputs.

        Returns:
            The row count, which is negative if the covariance function alone takes too long.
        """
        input_factor = 1 + estimate_input_count(column_count, self.bins) / 100
        pair_seconds = 1.5e-8 * input_factor  # for each pair of rows in a mini-batch
        learning_seconds = self.iterations * self.batch_size**2 * pair_seconds
        row_seconds = self.region_size * 1.6e-8 * (input_factor + output_count / 3)
        local_seconds = self.local_iterations * _LOCAL_BATCH_SIZE**2 * pair_seconds
        return (seconds - learning_seconds) / (row_seconds + local_seconds / self.region_size)


def fit_gaussian_process(
    fold: FoldData, params: GaussianProcessParams, monitor: EarlyStoppingMonitor
) -> dict[int, GaussianProcessModel]:
    """Learn the covariance function, choose the centers, and fit each region for a few penalties.

    Rows are paired by their labels as well as their points, so that a pair's labels differ
    little. If `fold.min_row_count` is 1, each row is its own center.

    Args:
        fold: The training rows (features in `matrix`, labels and row weights in `target`), and the
            validation rows to predict.
        params: The hyperparameters.
        monitor: Schedules validation, records its predictions and decides when to stop.

    Returns:
        The model for each penalty.
    """
    fold = fold.sample_training_rows(_MAX_ROWS)
    target, problem = fold.target, fold.target.problem
    rng = np.random.default_rng(fold.seed)
    encoder = fit_dense_encoder(fold.matrix, target, params.bins, _MAX_INDICATORS)
    inputs = np.ascontiguousarray(encoder.transform(fold.matrix))
    input_means = inputs.mean(axis=0)
    inputs -= input_means
    labels = target.encode_targets() - problem.inverse_link(fold.init_raw)
    labels /= labels.std() + np.float32(1e-9)
    learner = covariance_learning.CovarianceLearner(encoder, inputs, params.mixing_rate)
    covariance = learner.fit(
        labels, params.iterations, params.batch_size, params.learning_rate, rng
    )

    projection = covariance.projection
    points = inputs @ projection + input_means @ projection
    groups = np.arange(len(inputs))
    if fold.min_row_count > 1:
        groups = point_partition.pair_points(np.c_[points, _LABEL_DISTANCE * labels], rng)
    averaging = _create_averaging_matrix(groups)
    tree = point_partition.split_points(
        averaging @ points, params.region_size, _REGION_OVERLAP, rng
    )
    paths = []
    for center_indices in tree.regions:
        rows = rng.permutation(averaging[center_indices].indices)
        if params.local_iterations and len(tree.regions) > 1:
            covariance = learner.copy_for_rows(rows).fit(
                labels[rows], params.local_iterations, _LOCAL_BATCH_SIZE, params.learning_rate, rng
            )
        region = _Region(inputs[rows], groups[rows], target[rows], fold.init_raw[rows])
        paths.append(list(islice(region.fit(covariance, input_means), monitor.exact_steps)))
    models = {}
    for step in monitor.iterate_steps(first_step=1, max_steps=len(paths[0])):
        leaves = tuple(path[:step][-1] for path in paths)
        models[step] = GaussianProcessModel(
            encoder, projection, tree.normals, tree.thresholds, leaves
        )
        raw_predictions = models[step].predict_raw(fold.validation_matrix)
        monitor.record_predictions(fold.predict_validation(raw_predictions))
    return models


def _create_averaging_matrix(groups: Array) -> sparse.csr_array:
    """Return the (distinct groups, rows) matrix that averages the rows of each group."""
    _, codes, counts = np.unique(groups, return_inverse=True, return_counts=True)
    row_weights = (1 / counts[codes]).astype(np.float32)
    return sparse.csr_array((row_weights, (codes, np.arange(len(groups)))))


@dataclass(frozen=True)
class _Region:
    """The training rows of one region. Those with the same value in `groups` form one center."""

    centered_inputs: Array
    groups: Array
    target: Target
    init_raw: Array

    def fit(self, covariance: Covariance, input_means: Array) -> Iterator[LocalProcess]:
        """Yield the model for each penalty, which minimizes the loss plus the squared RKHS norm.

        The optimizer's variables are *pseudo-labels* of the centers, and the coefficients are those
        of an exact Gaussian process on them. The mean residuals are then close to the optimum for
        any loss, and the Hessian close to the identity, so L-BFGS needs few iterations.
        """
        from scipy.optimize import minimize

        target, loss = self.target, self.target.problem.loss
        inputs, projection = self.centered_inputs, covariance.projection
        points = inputs @ projection + input_means @ projection
        averaging = _create_averaging_matrix(self.groups)
        membership = averaging.sign()
        center_inputs, centers = averaging @ inputs, averaging @ points
        references = np.ascontiguousarray(centers.T)

        def compute_center_covariances(inputs: Array, points: Array) -> Array:
            similarities = compute_covariances(points, references, covariance.smoothness)
            return covariance.combine_terms(similarities, inputs, center_inputs)

        gram = compute_center_covariances(center_inputs, centers)
        features = compute_center_covariances(inputs, points)
        # What the centers cannot represent acts like more noise.
        noise = covariance.noise + covariance.compute_lost_variance(points, membership.T @ centers)
        noise += 0 if loss.has_identity_link else _MIN_LINK_NOISE
        center_noises = noise / (membership @ target.loss_weights)[:, None].clip(1e-3, 4)
        factor = covariance_learning.factorize_covariance(gram, center_noises[:, 0])
        labels = target.encode_targets()
        total_weight = float(target.loss_weights.sum())

        def compute_objective(variables: Array, penalty: float) -> tuple[float, Array]:
            pseudo_labels = variables.reshape(len(gram), -1)
            coefficients = solve_cholesky(factor, pseudo_labels)
            center_raw = pseudo_labels - center_noises * coefficients
            predictions = loss.inverse_link(self.init_raw + features @ coefficients)
            errors = loss.compute_gradient(predictions, labels) * target.loss_weights[:, None]
            coefficient_gradient = features.T @ errors + penalty * center_raw
            gradient = solve_cholesky(factor, coefficient_gradient)
            total_loss = target.compute_loss(predictions) * total_weight
            return total_loss + penalty * np.vdot(coefficients, center_raw) / 2, gradient.ravel()

        penalties: tuple[float, ...] = _IDENTITY_LINK_PENALTIES
        initial = loss.inverse_link(self.init_raw)
        variables = (averaging @ (labels - initial)).ravel()
        bounds = np.array([variables.min(), variables.max()])
        if not loss.has_identity_link:
            curvature = float(loss.compute_curvature(initial).mean()) + 1e-4
            penalties = tuple(curvature * penalty for penalty in _NONLINEAR_LINK_PENALTIES)
            bounds = np.array([-MAX_LOGIT, MAX_LOGIT], np.float32)
            gradients = (averaging @ loss.compute_gradient(initial, labels)).ravel()
            variables = -gradients * min(0.5 / curvature, _MAX_INITIAL_RAW)
            variables = variables.clip(-_MAX_INITIAL_RAW, _MAX_INITIAL_RAW)
        for penalty in penalties:
            variables = minimize(compute_objective, variables, (noise * penalty,), **_LBFGS).x
            coefficients = solve_cholesky(factor, variables.reshape(len(gram), -1))
            input_weights = covariance.input_variances[:, None] * (center_inputs.T @ coefficients)
            bias = covariance_learning.BIAS_VARIANCE * coefficients.sum(axis=0)
            yield LocalProcess(
                projection=projection,
                centers=references,
                center_weights=covariance.amplitude * coefficients,
                input_weights=input_weights,
                bias=bias - input_means @ input_weights,
                smoothness=covariance.smoothness,
                bounds=bounds,
            )
