"""Models that average training labels: k-nearest neighbors, and a wrapper that forests share.

Raw predictions are log-odds for classification, and the standardized label for regression.

`@record(tag)` defines a frozen dataclass that a saved predictor stores under `tag`.
"""

import numpy as np

from autostack.core import Array, FeatureMatrix, Problem, record
from autostack.features.dense_encoding import DenseEncoder
from autostack.models import Model
from autostack.models.distances import compute_distances

_MAX_BLOCK_DISTANCES = 4_000_000  # bounds the memory of the distance matrix


@record("label_average")
class LabelAverageModel:
    """A wrapper that converts the label averages of a forest or k-NN model to raw predictions.

    Attributes:
        model: A model that outputs class frequencies, or means of the standardized label.
        problem: The problem type and its link function.
        prior: The best constant prediction. Shape (outputs,).
    """

    model: Model
    problem: Problem
    prior: Array

    def predict_raw(self, matrix: FeatureMatrix) -> Array:
        """Predict with this model.

        Args:
            matrix: The input features, one row per prediction.

        Returns:
            Raw predictions (log-odds, or the standardized label). Shape (rows, outputs).
        """
        return convert_averages_to_raw(self.model.predict_raw(matrix), self.problem, self.prior)


def convert_averages_to_raw(averages: Array, problem: Problem, prior: Array) -> Array:
    """Convert label averages to raw predictions.

    Before a link function, they are mixed with 1% of `prior`, so that an average of 0 still has a
    moderate logarithm. The 1% is a heuristic choice.

    Args:
        averages: Class frequencies, or means of the standardized label. Shape (rows, outputs).
        problem: The problem type and its link function.
        prior: The best constant prediction. Shape (outputs,).

    Returns:
        Raw predictions. Shape (rows, outputs).
    """
    if problem.loss.has_identity_link:
        return averages
    return problem.link(0.99 * averages + 0.01 * prior)


@record("knn")
class KNNModel:
    """Distance-weighted k-nearest neighbors, by brute-force Euclidean search.

    Attributes:
        encoder: Converts a feature matrix to numeric inputs.
        points: The encoded training rows. Shape (points, inputs).
        labels: Their labels, one-hot if multiclass. Shape (points, outputs).
        weights: Their weights in the loss. Shape (points,).
        neighbor_count: The number of neighbors to average, k.
    """

    encoder: DenseEncoder
    points: Array
    labels: Array
    weights: Array
    neighbor_count: int

    def predict_raw(self, matrix: FeatureMatrix) -> Array:
        """Average the labels of each row's neighbors.

        Args:
            matrix: The input features, one row per prediction.

        Returns:
            Label averages, for `LabelAverageModel` to convert. Shape (rows, outputs).
        """
        return self.average_labels(*self.find_neighbors(matrix))

    def find_neighbors(self, matrix: FeatureMatrix) -> tuple[Array, Array]:
        """Find the k + 1 nearest points of each row, or all points if there are fewer.

        Args:
            matrix: The features of the rows to predict.

        Returns:
            The indices in `points` and the distances, nearest first. Each has shape (rows, k + 1).
        """
        inputs = self.encoder.transform(matrix).astype(float)
        points = self.points.astype(float)
        count = min(self.neighbor_count + 1, len(points))
        indices, distances = [], []
        for block in np.array_split(inputs, len(inputs) * len(points) // _MAX_BLOCK_DISTANCES + 1):
            pairwise = compute_distances(block, points)
            nearest = np.argpartition(pairwise, count - 1)[:, :count]
            order = np.take_along_axis(pairwise, nearest, axis=1).argsort()
            indices.append(np.take_along_axis(nearest, order, axis=1))
            distances.append(np.take_along_axis(pairwise, indices[-1], axis=1))
        return np.vstack(indices), np.vstack(distances)

    def average_labels(self, indices: Array, distances: Array) -> Array:
        """Average the neighbors' labels with a triangular kernel.

        The kernel falls to zero at neighbor k + 1, so a tie there does not change the result. The
        terms 1e-6 and 1e-12 keep the total weight positive if all neighbors are equally distant or
        have zero weight.

        Args:
            indices: Indices from `find_neighbors`. Columns after the first k + 1 are ignored.
            distances: The corresponding distances, of the same shape.

        Returns:
            Label averages. Shape (rows, outputs), float32.
        """
        indices = indices[:, : self.neighbor_count + 1]
        distances = distances[:, : self.neighbor_count + 1]
        weights = (1 + 1e-6 - distances / distances[:, -1:]) * self.weights[indices] + 1e-12
        weights /= weights.sum(axis=1, keepdims=True)
        return np.asarray(np.einsum("rn,rno->ro", weights, self.labels[indices]), np.float32)
