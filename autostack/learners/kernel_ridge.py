"""Kernel ridge and kernel logistic regression, with a Laplace kernel and the Nystrom approximation.

The distance metric is learned from the gradients of a fitted model, as in a recursive feature
machine. The Nystrom centers are means of neighboring rows, so the model stores no list of training
rows. A training *step* is one value of the L2 penalty.

*Inputs* are the scaled, one-hot and binned columns, and *points* are inputs after the learned
linear projection. The model's output is added to `fold.init_raw`, the initial log-odds or
standardized labels.
`fold.predict_validation` adds that offset to a model's output and applies the inverse link.
The small constants are numerical safeguards or empirical choices.
"""

import numpy as np
from pydantic import Field
from scipy import linalg

from autostack.core import Array
from autostack.features.dense_encoding import estimate_input_count, fit_dense_encoder
from autostack.learners.base import EarlyStoppingMonitor, FoldData, LearnerParams, MemoryEstimate
from autostack.learners.linear import fit_regularization_path
from autostack.models.distances import (
    compute_distances,
    compute_laplace_kernel,
    compute_rms_distance,
)
from autostack.models.linear import KernelModel

_MAX_ROWS = 15_000
_METRIC_LEARNING_ROWS = 1_000
_ROWS_PER_CENTER = 3


class KernelParams(LearnerParams):
    """Hyperparameters of kernel ridge regression (`family = "kernel"` in a configuration file).

    Attributes:
        centres: Maximum number of Nystrom centers.
        bandwidth: Kernel bandwidth, as a multiple of the root-mean-square distance between rows.
        bins: Number of piecewise-linear inputs added for each numeric column.
        passes: Number of metric-learning iterations. With 0, the distance is Euclidean.
        penalty: The first and strongest L2 penalty of the regularization path.
    """

    centres: int = Field(default=800, ge=1, le=10_000)
    bandwidth: float = Field(default=1.5, gt=0)
    bins: int = Field(default=0, ge=0)
    passes: int = Field(default=2, ge=0)
    penalty: float = Field(default=1.0, gt=0)

    def estimate_memory(self, column_count: int, output_count: int) -> MemoryEstimate:
        """Estimate the peak memory of `fit_kernel`.

        The coefficients are rough counts of the arrays as wide as the encoded inputs, the Nystrom
        features (one per center) or the outputs.

        Args:
            column_count: Number of columns in the feature matrix.
            output_count: Number of model outputs.

        Returns:
            The float32 values held for each training row (`floats_per_row`) and validation row
            (`floats_per_validation_row`), and the cap on training rows (`max_rows`).
        """
        input_floats = 2 * estimate_input_count(column_count, self.bins)
        floats_per_row = input_floats + 4 * self.centres + 10 * output_count
        floats_per_validation_row = input_floats + 2 * self.centres + 4 * output_count
        return MemoryEstimate(floats_per_row, floats_per_validation_row, max_rows=_MAX_ROWS)


def fit_kernel(
    fold: FoldData, params: KernelParams, monitor: EarlyStoppingMonitor
) -> dict[int, KernelModel]:
    """Fit a linear model on Nystrom features of at most 15,000 rows, for decreasing L2 penalties.

    The rows are sampled in random order, so the first rows are a random sample too.

    Args:
        fold: The training rows (features in `matrix`, labels and row weights in `target`), and the
            validation rows to predict.
        params: The hyperparameters.
        monitor: Schedules validation, records its predictions and decides when to stop.

    Returns:
        The model for each step of the regularization path.
    """
    fold = fold.sample_training_rows(_MAX_ROWS)
    encoder = fit_dense_encoder(fold.matrix, fold.target, params.bins)
    inputs = encoder.transform(fold.matrix)
    residuals = fold.target.encode_targets() - fold.target.problem.inverse_link(fold.init_raw)
    sample = slice(_METRIC_LEARNING_ROWS)
    projection = _learn_projection(inputs[sample], residuals[sample], params)
    points = inputs @ projection
    centers = _compute_centers(points, params.centres)
    gram = compute_laplace_kernel(centers, centers) + 2e-3 * np.eye(len(centers))  # with jitter
    # In the basis of the inverse Cholesky factor, a plain L2 penalty equals the RKHS norm.
    basis = linalg.lapack.dtrtri(linalg.cholesky(gram))[0].astype(np.float32)
    validation_points = encoder.transform(fold.validation_matrix) @ projection
    validation_features = compute_laplace_kernel(validation_points, centers) @ basis
    features = compute_laplace_kernel(points, centers) @ basis
    models = {}
    for step, weights, bias in fit_regularization_path(features, fold, params.penalty, monitor):
        monitor.record_predictions(fold.predict_validation(validation_features @ weights + bias))
        models[step] = KernelModel(encoder, projection, centers, weights=basis @ weights, bias=bias)
    return models


def _learn_projection(inputs: Array, residuals: Array, params: KernelParams) -> Array:
    """Return an (inputs, inputs) matrix that scales up the directions that predict `residuals`.

    Each pass fits exact kernel ridge regression with a penalty of 0.05, and sums the outer products
    of its input gradients over the rows and the first 10 outputs. The new projection is the
    eigenvectors of that sum, scaled by the fourth root of the normalized eigenvalues.
    """
    identity = np.eye(inputs.shape[1], dtype=np.float32)
    projection = _scale_to_bandwidth(identity, inputs, params.bandwidth)
    for _ in range(params.passes):
        points = inputs @ projection
        distances = compute_distances(points, points)
        kernel = np.exp(-distances)
        regularized_kernel = kernel + np.float32(0.05) * np.eye(len(kernel), dtype=np.float32)
        dual_coefficients = linalg.cho_solve(linalg.cho_factor(regularized_kernel), residuals)
        # The Laplace kernel has no gradient at distance 0, so coincident points are left out.
        pair_weights = np.where(distances > 1e-2, kernel / distances, np.float32(0))
        outer_product = np.zeros(projection.shape)
        for dual in dual_coefficients.T[:10, :, None]:
            point_gradients = pair_weights @ (dual * points) - (pair_weights @ dual) * points
            input_gradients = point_gradients @ projection.T
            outer_product += input_gradients.T @ input_gradients
        eigenvalues, eigenvectors = np.linalg.eigh(outer_product)
        scales = (eigenvalues.clip(0) / (eigenvalues.max() + 1e-30) + 1e-6) ** 0.25
        projection = (eigenvectors * scales).astype(np.float32)
        projection = _scale_to_bandwidth(projection, inputs, params.bandwidth)
    return projection


def _scale_to_bandwidth(projection: Array, inputs: Array, bandwidth: float) -> Array:
    """Scale `projection` so that the RMS distance between projected rows is `1 / bandwidth`."""
    rms_distance = compute_rms_distance(inputs @ projection)
    return np.asarray(projection / (rms_distance * bandwidth), np.float32)


def _compute_centers(points: Array, max_count: int) -> Array:
    """Average each of the first `max_count` points with its nearest neighbors; drop duplicates.

    The points are in random order, so searching only the first `4 * max_count` is a subsample.
    """
    neighbor_count = min(_ROWS_PER_CENTER, len(points))
    distances = compute_distances(points[:max_count], points[: 4 * max_count])
    neighbor_indices = np.argpartition(distances, neighbor_count - 1)[:, :neighbor_count]
    return np.unique(points[np.sort(neighbor_indices)].mean(axis=1), axis=0)
