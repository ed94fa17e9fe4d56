"""Learning the covariance function of a Gaussian process from mini-batches of rows.

The covariance of two rows is the sum of three terms:

- `amplitude * compute_covariances(...)` of their *points*, which are their inputs times a
  projection. The projection scales each column, warps a numeric one through its piecewise-linear
  bins, and then mixes the dimensions.
- A linear kernel with a variance for each input, which makes an additive model of the columns.
- A constant, and `noise` if the two rows are the same.

*Inputs* are the scaled, binned and one-hot columns of a `DenseEncoder`. Adam maximizes the marginal
likelihood of each mini-batch, times a prior that is tempered by the batch's fraction of the rows.
The constants are empirical.
"""

import copy
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack

from autostack.core import Array
from autostack.core.jit.constants import INDICATOR, PIECEWISE_LINEAR
from autostack.features.dense_encoding import DenseEncoder
from autostack.models.distances import compute_rms_distance
from autostack.models.gaussian_process import compute_covariances

BIAS_VARIANCE = np.float32(0.1)
_MIN_NOISE = 3e-4
_JITTER_PER_ROW = 2e-7  # relative to the variance; above the rounding error of float32
_MAX_MIXED_DIMENSIONS = 100
_MAX_POOL_VALUES = 500_000  # rows times dimensions, among which neighbors are searched for
_NEIGHBOR_FRACTION = 0.7  # of a mini-batch
_NEIGHBORHOOD_COUNT = 4  # per mini-batch
_POOL_UPDATE_STEPS = 10
_MAX_DIMENSIONS = 96
_DROPPED_VARIANCE_FRACTION = 1e-4
_SAMPLE_ROWS = 2_000
_INITIAL_LOG_NOISE = -1.5
# Gaussian priors around the initial values, without which a small table would be overfitted.
_PRIOR_STDS = {"column_scales": 1.5, "input_scales": 0.4, "variances": 1.5, "mixing": 0.15}
_BETA_1, _BETA_2 = 0.8, 0.95

type Parameters = dict[str, Array]


class Covariance(NamedTuple):
    """A covariance function, for labels with unit variance.

    Attributes:
        projection: Maps inputs to points. Shape (inputs, dimensions).
        input_variances: The prior variance of each input's linear coefficient. Shape (inputs,).
        amplitude: The variance of the distance-based term.
        smoothness: The parameter of `compute_covariances`.
        noise: The variance of the label noise.
    """

    projection: Array
    input_variances: Array
    amplitude: float
    smoothness: float
    noise: float

    def combine_terms(self, covariances: Array, inputs: Array, references: Array) -> Array:
        """Return `amplitude * covariances` plus the linear and constant terms of two input sets."""
        total: Array = (inputs * self.input_variances) @ references.T
        total += self.amplitude * covariances
        total += BIAS_VARIANCE
        return total

    def compute_lost_variance(self, points: Array, substitutes: Array) -> float:
        """Return `amplitude` minus the mean covariance of each point with its substitute."""
        offsets = points - substitutes
        origin = np.zeros((points.shape[1], 1), np.float32)
        similarity = float(compute_covariances(offsets, origin, self.smoothness).mean())
        return self.amplitude * max(0, 1 - similarity)


class CovarianceLearner:
    """Holds the parameters of a `Covariance`, most of them as logarithms, and their optimizer.

    Args:
        encoder: The encoder of the inputs.
        inputs: The centered inputs of the training rows, in random order. Shape (rows, inputs).
        mixing_rate: The learning rate of the matrix that mixes dimensions, relative to the others.

    Attributes:
        parameters: The arrays that Adam optimizes, by name.
    """

    def __init__(self, encoder: DenseEncoder, inputs: Array, mixing_rate: float) -> None:
        self._inputs = inputs
        is_indicator = encoder.encodings == INDICATOR
        is_bin = encoder.encodings == PIECEWISE_LINEAR
        self._columns = np.unique(encoder.column_indices, return_inverse=True)[1]
        self._variance_groups = 2 * self._columns + is_bin
        # The inputs of a numeric column share one dimension, whereas each indicator has its own.
        keys = np.where(is_indicator, ~np.arange(len(is_bin)), self._columns)
        self._dimensions = np.unique(keys, return_inverse=True)[1]
        dimension_count = 4 * (self._dimensions.max() // 4 + 1)
        self._one_hot = np.eye(dimension_count, dtype=np.float32)[self._dimensions]
        scales = np.select([is_indicator, is_bin], [1, 0.18], 0.6)
        sample = inputs[:_SAMPLE_ROWS]
        rms_distance = compute_rms_distance((sample * scales) @ self._one_hot)
        self._initial_scales = (scales / rms_distance).astype(np.float32)
        self._initial_variance = 0.2 / max(float(sample.var(axis=0).sum()), 1e-3)
        self.parameters = {
            "column_scales": np.zeros(self._columns.max() + 1, np.float32),
            "input_scales": np.zeros(len(is_bin), np.float32),
            "variances": np.zeros(self._variance_groups.max() + 1, np.float32),
            # Amplitude, noise, smoothness, and one factor for all scales and for all variances.
            "scalars": np.array([0, _INITIAL_LOG_NOISE, 0, 0, 0], np.float32),
        }
        self._rates = {"input_scales": np.where(is_indicator, 0.3, 0.5), "scalars": 1.5}
        if mixing_rate and dimension_count <= _MAX_MIXED_DIMENSIONS:
            self.parameters["mixing"] = np.eye(dimension_count, dtype=np.float32)
            self._rates["mixing"] = mixing_rate / np.sqrt(dimension_count)

    def copy_for_rows(self, rows: Array) -> CovarianceLearner:
        """Return a learner for some rows, in random order, whose prior is the current result."""
        learner = copy.copy(self)
        learner._inputs = self._inputs[rows]
        learner.parameters = copy.deepcopy(self.parameters)
        return learner

    def fit(
        self,
        labels: Array,
        step_count: int,
        batch_size: int,
        max_rate: float,
        rng: np.random.Generator,
    ) -> Covariance:
        """Run Adam, with a learning rate that falls linearly in the second half of the steps.

        An element's second moment is averaged with the mean of its array. Otherwise the scale of an
        irrelevant column would follow its noisy gradient as fast as a relevant one.

        Args:
            labels: Shape (rows, outputs), float32, with unit variance.
            step_count: Number of mini-batches.
            batch_size: Maximum number of rows in a mini-batch.
            max_rate: The initial learning rate.
            rng: The source of randomness.

        Returns:
            The learned covariance function.
        """
        moment_1 = {name: np.zeros_like(values) for name, values in self.parameters.items()}
        moment_2 = copy.deepcopy(moment_1)
        initial = copy.deepcopy(self.parameters)
        rates = max_rate * np.linspace(2, 0.07, step_count).clip(max=1)
        batches = self._iterate_batches(batch_size, rng)
        for step, (rate, rows) in enumerate(zip(rates, batches, strict=False), 1):
            for name, gradient in self.compute_gradients(rows, labels[rows]).items():
                precision = 2 * len(rows) / len(labels) / _PRIOR_STDS.get(name, np.inf) ** 2
                gradient += precision * (self.parameters[name] - initial[name])
                moment_1[name] += (1 - _BETA_1) * (gradient - moment_1[name])
                moment_2[name] += (1 - _BETA_2) * (gradient**2 - moment_2[name])
                variance = (moment_2[name] + moment_2[name].mean()) / 2 / (1 - _BETA_2**step)
                update = moment_1[name] / (1 - _BETA_1**step) / (np.sqrt(variance) + 1e-8)
                self.parameters[name] -= rate * self._rates.get(name, 1) * update
        return self._reduce_dimensions(self.build_covariance())

    def build_covariance(self) -> Covariance:
        """Return the covariance function of the current parameters."""
        amplitude, noise, smoothness, _, factor = np.exp(self.parameters["scalars"]).tolist()
        projection = self._compute_scales()[:, None] * self._one_hot
        if "mixing" in self.parameters:
            projection = projection @ self.parameters["mixing"]
        stds = factor * np.exp(self.parameters["variances"][self._variance_groups])
        variances = self._initial_variance * stds**2
        return Covariance(projection, variances, amplitude, 0.3 * smoothness, noise + _MIN_NOISE)

    def compute_gradients(self, rows: Array, labels: Array) -> Parameters:
        """Differentiate twice the negative log marginal likelihood of a mini-batch.

        Args:
            rows: The row indices of the mini-batch.
            labels: Their labels. Shape (rows, outputs).

        Returns:
            The gradient of each parameter array.
        """
        covariance = self.build_covariance()
        smoothness = covariance.smoothness
        inputs = self._inputs[rows]
        points = inputs @ covariance.projection
        similarities = compute_covariances(points, points.T, smoothness)
        matrix = covariance.combine_terms(similarities, inputs, inputs)
        cholesky_factor = factorize_covariance(matrix, covariance.noise)
        inverse_factor = lapack.strtri(cholesky_factor, lower=True)[0]
        precision = inverse_factor.T @ inverse_factor
        duals = precision @ labels
        matrix_gradient = labels.shape[1] * precision - np.dot(duals, duals.T)

        # The chain rule through `similarities = root**4`, where `1 / root` is linear in `radii`.
        amplitude_terms = matrix_gradient * similarities * covariance.amplitude
        root = np.sqrt(np.sqrt(similarities))
        radii = 4 * (1 / root - 1) + smoothness
        radius_terms = amplitude_terms * root
        pair_weights = radius_terms / radii
        smoothness_gradient = smoothness * (radius_terms.sum() - smoothness * pair_weights.sum())
        np.fill_diagonal(pair_weights, 0)
        point_gradients = 2 * (pair_weights @ points - pair_weights.sum(axis=1)[:, None] * points)

        gradients = {}
        scaled_inputs = inputs * self._compute_scales()
        if "mixing" in self.parameters:
            gradients["mixing"] = (scaled_inputs @ self._one_hot).T @ point_gradients
            point_gradients = point_gradients @ self.parameters["mixing"].T
        scales = (scaled_inputs * point_gradients[:, self._dimensions]).sum(axis=0)
        variances = 2 * covariance.input_variances * (inputs * (matrix_gradient @ inputs)).sum(0)
        noise = np.trace(matrix_gradient) * covariance.noise
        scalars = [amplitude_terms.sum(), noise, smoothness_gradient, scales.sum(), variances.sum()]
        return gradients | {
            "column_scales": np.bincount(self._columns, scales),
            "input_scales": scales,
            "variances": np.bincount(self._variance_groups, variances),
            "scalars": np.array(scalars),
        }

    def _reduce_dimensions(self, covariance: Covariance) -> Covariance:
        """Project on the principal components of the points, so that the model is smaller."""
        points = self._inputs[:_SAMPLE_ROWS] @ covariance.projection
        variances, components = np.linalg.eigh(points.T @ points)
        count = (variances.cumsum() > _DROPPED_VARIANCE_FRACTION * variances.sum()).sum()
        count = np.clip(4 * math.ceil(count / 4), 4, _MAX_DIMENSIONS)
        return covariance._replace(projection=covariance.projection @ components[:, -count:])

    def _compute_scales(self) -> Array:
        """Return the factor of each input in its dimension, before mixing."""
        logs = self.parameters["column_scales"][self._columns] + self.parameters["input_scales"]
        return np.asarray(self._initial_scales * np.exp(logs + self.parameters["scalars"][3]))

    def _iterate_batches(self, batch_size: int, rng: np.random.Generator) -> Iterator[Array]:
        """Yield row indices: the neighborhoods of a few random rows, and some random rows.

        Random rows of a large table are far apart, so they alone would not show how the label
        varies over the short distances that decide a prediction.
        """
        row_count = len(self._inputs)
        while row_count <= 2 * batch_size:
            yield rng.choice(row_count, min(batch_size, row_count), replace=False)
        neighbor_count = int(batch_size * _NEIGHBOR_FRACTION / _NEIGHBORHOOD_COUNT)
        random_count = batch_size - _NEIGHBORHOOD_COUNT * neighbor_count
        pool_size = max(2 * batch_size, _MAX_POOL_VALUES // self._one_hot.shape[1])
        while True:
            pool = self._inputs[:pool_size] @ self.build_covariance().projection
            half_norms = np.vecdot(pool, pool) / 2
            for _ in range(_POOL_UPDATE_STEPS):
                distances = half_norms - rng.choice(pool, _NEIGHBORHOOD_COUNT) @ pool.T
                neighbors = np.argpartition(distances, neighbor_count)[:, :neighbor_count]
                yield np.union1d(neighbors, rng.integers(row_count, size=random_count))


def factorize_covariance(matrix: Array, noise: Array | float) -> Array:
    """Add noise and some jitter to the diagonal of a covariance matrix, and factorize it in place.

    Args:
        matrix: Shape (size, size), float32, symmetric and C-contiguous. It is overwritten.
        noise: One variance, or one for each row.

    Returns:
        The lower triangular Cholesky factor, in column-major order.

    Raises:
        np.linalg.LinAlgError: If the matrix is not positive definite.
    """
    matrix.flat[:: len(matrix) + 1] += noise + _JITTER_PER_ROW * matrix.trace()
    factor, status = lapack.spotrf(matrix.T, lower=True, overwrite_a=True)
    if status:
        raise np.linalg.LinAlgError("the covariance matrix is not positive definite")
    return np.asarray(factor)


def solve_cholesky(factor: Array, values: Array) -> Array:
    """Multiply by the inverse of a matrix.

    Args:
        factor: The result of `factorize_covariance` for the matrix.
        values: Shape (size, outputs).

    Returns:
        Shape (size, outputs), float32.
    """
    if values.shape[1] > 1:
        return np.asarray(lapack.spotrs(factor, values, lower=True)[0])
    forward = blas.strsv(factor, values[:, 0], lower=True)  # several times faster for one vector
    return np.asarray(blas.strsv(factor, forward, lower=True, trans=True)[:, None])
