"""The posterior mean of a Gaussian process, as one local model for each region of the inputs.

Raw predictions are log-odds for classification, and the standardized label for regression.
*Inputs* are the scaled, one-hot and binned columns, and *points* are inputs after a learned linear
projection. Distances are measured between points.

`@record(tag)` defines a frozen dataclass that a saved predictor stores under `tag`.
"""

from functools import cached_property

import numpy as np

from autostack.core import Array, FeatureMatrix, jit, record
from autostack.features.dense_encoding import DenseEncoder
from autostack.models.distances import extend_points, extend_references, iterate_chunks

_MIN_PRODUCT_DIMENSIONS = 12  # with fewer, coordinate differences are as fast as a matrix product
_MAX_SQUARED_RADIUS = 300  # of the centers, per unit of smoothness


@record("local_process")
class LocalProcess:
    """The model of one region: a linear function plus a weighted sum of covariances.

    Attributes:
        projection: Maps inputs to points. Shape (inputs, dimensions).
        centers: The inducing points. Shape (dimensions, centers).
        center_weights: Shape (centers, outputs).
        input_weights: Shape (inputs, outputs).
        bias: Shape (outputs,).
        smoothness: The parameter of `compute_covariances`.
        bounds: The output is clipped to this range, so an outlier is not extrapolated. Shape (2,).
    """

    projection: Array
    centers: Array
    center_weights: Array
    input_weights: Array
    bias: Array
    smoothness: float
    bounds: Array

    @cached_property
    def _extended_centers(self) -> Array | None:
        """The centers for distances by a matrix product, or None if that is not fast and precise.

        Its float32 rounding changes a covariance by about `1e-7 * |center|**2 / smoothness`.
        """
        squared_radius = (self.centers**2).sum(axis=0).max(initial=0)
        is_precise = squared_radius < _MAX_SQUARED_RADIUS * self.smoothness
        if len(self.centers) < _MIN_PRODUCT_DIMENSIONS or not is_precise:
            return None
        return extend_references(self.centers.T, offset=self.smoothness**2)

    def predict_raw(self, inputs: Array) -> Array:
        """Return raw predictions of shape (rows, outputs), given the rows' inputs."""
        points = inputs @ self.projection
        raw: Array = inputs @ self.input_weights + self.bias
        for rows in iterate_chunks(len(points), self.centers):
            if self._extended_centers is None:
                covariances = compute_covariances(points[rows], self.centers, self.smoothness)
            else:
                covariances = extend_points(points[rows]) @ self._extended_centers
                jit.covariance.convert_squares(covariances.reshape(-1), self.smoothness)
            raw[rows] += covariances @ self.center_weights
        return raw.clip(*self.bounds)


@record("gaussian_process")
class GaussianProcessModel:
    """A complete binary tree of hyperplanes, with a local model in each leaf.

    Attributes:
        encoder: Converts a feature matrix to inputs.
        projection: Maps inputs to the points that the splits test. Shape (inputs, dimensions).
        normals: Each split's normal vector, in breadth-first order. Shape (splits, dimensions).
        thresholds: A point goes right if its product with the normal is higher. Shape (splits,).
        leaves: The local models, from left to right. There is one more than there are splits.
    """

    encoder: DenseEncoder
    projection: Array
    normals: Array
    thresholds: Array
    leaves: tuple[LocalProcess, ...]

    def predict_raw(self, matrix: FeatureMatrix) -> Array:
        """Predict with this model.

        Args:
            matrix: The input features, one row per prediction.

        Returns:
            Raw predictions (log-odds, or the standardized label). Shape (rows, outputs).
        """
        inputs = self.encoder.transform(matrix)
        if len(self.leaves) == 1:
            return self.leaves[0].predict_raw(inputs)
        goes_right = inputs @ (self.projection @ self.normals.T) > self.thresholds
        nodes = np.zeros(len(inputs), np.intp)
        for _ in range(len(self.thresholds).bit_length()):
            nodes = 2 * nodes + 1 + goes_right[np.arange(len(nodes)), nodes]
        raw = np.empty((len(inputs), len(self.leaves[0].bias)), np.float32)
        for node in np.flatnonzero(np.bincount(nodes)):
            rows = np.flatnonzero(nodes == node)
            leaf = self.leaves[node - len(self.thresholds)]
            raw[rows] = leaf.predict_raw(inputs.T.take(rows, axis=1).T)  # column-major
        return raw


def compute_covariances(points: Array, references: Array, smoothness: float) -> Array:
    """Compute the covariance of every pair, which falls from 1 to 0 with their distance.

    Args:
        points: Shape (points, dimensions), float32, where dimensions is a multiple of 4.
        references: Shape (dimensions, references), float32.
        smoothness: The distance below which the covariance is flat.

    Returns:
        Shape (points, references), float32.
    """
    is_valid = points.shape[1] == len(references) and len(references) % 4 == 0
    jit.check_bounds(is_valid, "a Gaussian process")
    out = np.empty((len(points), references.shape[1]), np.float32)
    points, references = np.ascontiguousarray(points), np.ascontiguousarray(references)
    jit.covariance.compute_covariances(points, references, smoothness, out)
    return out
