"""Linear and kernel models.

Raw predictions are log-odds for classification, and the standardized label for regression.

`@record(tag)` defines a frozen dataclass that a saved predictor stores under `tag`.
"""

import numpy as np

from autostack.core import Array, FeatureMatrix, record
from autostack.features.dense_encoding import DenseEncoder
from autostack.models.distances import compute_laplace_kernel, iterate_chunks


@record("linear")
class LinearModel:
    """A linear or logistic regression.

    Attributes:
        encoder: Converts a feature matrix to numeric inputs.
        weights: The coefficients. Shape (inputs, outputs).
        bias: The intercepts. Shape (outputs,).
    """

    encoder: DenseEncoder
    weights: Array
    bias: Array

    def predict_raw(self, matrix: FeatureMatrix) -> Array:
        """Predict with this model.

        Args:
            matrix: The input features, one row per prediction.

        Returns:
            Raw predictions (log-odds, or the standardized label). Shape (rows, outputs).
        """
        return np.asarray(self.encoder.transform(matrix) @ self.weights + self.bias)


@record("linear_trend")
class LinearTrend:
    """A linear function of some columns, which are clipped only far outside their training range.

    Attributes:
        column_indices: The columns. Shape (columns,).
        centers: The value at which each column adds 0, as a missing value does. Shape (columns,).
        slopes: Shape (columns,).
        bounds: The lower and the upper clipping bounds. Shape (2, columns).
    """

    column_indices: Array
    centers: Array
    slopes: Array
    bounds: Array

    def predict_raw(self, matrix: FeatureMatrix) -> Array:
        """Predict with this model.

        Args:
            matrix: The input features, one row per prediction.

        Returns:
            The trend of the standardized label. Shape (rows, 1), float32.
        """
        values = matrix.values.T[self.column_indices].T  # column-major, for long SIMD loops
        offsets = np.minimum(np.maximum(values, self.bounds[0]), self.bounds[1]) - self.centers
        np.copyto(offsets, 0, where=np.isnan(offsets))
        return np.asarray(offsets @ self.slopes[:, None], np.float32)


@record("kernel")
class KernelModel:
    """A linear model on the Laplace kernel to a fixed set of centers (Nystrom approximation).

    Attributes:
        encoder: Converts a feature matrix to numeric inputs.
        projection: Maps inputs to the space where distance is measured. Shape (inputs, dimensions).
        centers: The landmark points in that space. Shape (centers, dimensions).
        weights: The coefficients. Shape (centers, outputs).
        bias: The intercepts. Shape (outputs,).
    """

    encoder: DenseEncoder
    projection: Array
    centers: Array
    weights: Array
    bias: Array

    def predict_raw(self, matrix: FeatureMatrix) -> Array:
        """Predict with this model.

        Args:
            matrix: The input features, one row per prediction.

        Returns:
            Raw predictions (log-odds, or the standardized label). Shape (rows, outputs).
        """
        points = self.encoder.transform(matrix) @ self.projection
        raw = np.empty((len(points), len(self.bias)), np.float32)
        for rows in iterate_chunks(len(points), self.centers.T):
            features = compute_laplace_kernel(points[rows], self.centers)
            raw[rows] = features @ self.weights + self.bias
        return raw
