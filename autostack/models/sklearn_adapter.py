"""A user's fitted scikit-learn estimator as a model: the only one that is not stored as arrays.

Raw predictions are log-odds for classification, and the standardized label for regression.

`@record(tag)` defines a frozen dataclass that a saved predictor stores under `tag`.
"""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from autostack.core import Array, FeatureMatrix, Problem, record
from autostack.core.input_columns import InputColumn, build_frame
from autostack.features.dense_encoding import DenseEncoder
from autostack.features.target_encoding import LookupEncoder
from autostack.models.stack import encode_hard_votes


@dataclass(frozen=True)
class SkopsObject:
    """A wrapper that tells the serializer to save an object with skops.

    Attributes:
        value: The object, usually an estimator.
    """

    value: Any


@record("estimator")
class SklearnModel:
    """An adapter from a fitted scikit-learn estimator to raw predictions.

    Attributes:
        estimator: The fitted estimator.
        encoder: Without `columns`, converts the feature matrix. If None, it passes unchanged.
        problem: The problem type, its label scaling, and its link from probabilities to log-odds.
        classes: The label's class code for each class of the estimator, which may not have seen
            every class. Shape (estimator classes,).
        columns: The columns of the dataframe that the estimator receives. A model from a file of
            format 1 has none, and its estimator receives an array.
        transformers: Applied in order, each appending its output to the matrix that `columns` read.
    """

    estimator: SkopsObject
    encoder: DenseEncoder | None
    problem: Problem
    classes: Array
    columns: tuple[InputColumn, ...] = ()
    transformers: tuple[LookupEncoder | DenseEncoder, ...] = ()

    def predict_raw(self, matrix: FeatureMatrix) -> Array:
        """Predict with this model.

        Args:
            matrix: The input features, one row per prediction.

        Returns:
            Raw predictions (log-odds, or the standardized label). Shape (rows, outputs).
        """
        problem = self.problem
        if not len(matrix):
            return np.zeros((0, problem.output_count), np.float32)
        inputs = self._build_inputs(matrix)
        if not problem.is_classification:
            labels = np.reshape(self.estimator.value.predict(inputs), (-1, 1))
            return convert_values_to_raw((labels - problem.label_mean) / problem.label_std, problem)
        probabilities = _predict_probabilities(self.estimator.value, inputs)
        return convert_probabilities_to_raw(probabilities, self.classes, problem)

    def _build_inputs(self, matrix: FeatureMatrix) -> Any:
        """Return the estimator's `X`."""
        if not self.columns:
            values = self.encoder.transform(matrix) if self.encoder else matrix.values
            return np.array(values, float, order="C")
        for transformer in self.transformers:
            matrix = matrix.append_columns(transformer.transform(matrix))
        return build_frame(self.columns, matrix.values)


def convert_values_to_raw(values: Array, problem: Problem) -> Array:
    """Convert standardized labels. For a log link, each is at least 0.1% of the mean label."""
    values = np.asarray(values, np.float32)
    return values if problem.loss.has_identity_link else problem.link(values.clip(0.001))


def convert_probabilities_to_raw(probabilities: Array, classes: Array, problem: Problem) -> Array:
    """Convert a classifier's probabilities to raw predictions.

    They are mixed with 0.1% of the uniform distribution, a heuristic amount that keeps the log-odds
    finite if the classifier outputs 0 or 1.

    Args:
        probabilities: Shape (rows, classifier classes).
        classes: The label's class code for each of those columns. Other classes get 0.
        problem: The problem type and its link function.

    Returns:
        Log-odds. Shape (rows, outputs).
    """
    class_count = max(2, problem.output_count)
    expanded = np.zeros((len(probabilities), class_count), np.float32)
    expanded[:, classes] = probabilities
    # A binary problem has one output: the last column, which is the positive class.
    return problem.link(0.999 * expanded[:, -problem.output_count :] + 0.001 / class_count)


def _predict_probabilities(estimator: Any, inputs: Any) -> Array:
    """Return `predict_proba`, or else the softmax of `decision_function`, or else hard votes.

    A hard vote is the predicted class, one-hot encoded and slightly smoothed.
    The fallbacks are uncalibrated; the layer's weighted average (its blend) calibrates them.
    """
    if hasattr(estimator, "predict_proba"):
        return np.asarray(estimator.predict_proba(inputs))
    if not hasattr(estimator, "decision_function"):
        return encode_hard_votes(estimator.predict(inputs)[:, None] == estimator.classes_)
    margins = np.reshape(estimator.decision_function(inputs), (len(inputs), -1))
    if margins.shape[1] == 1:
        margins = np.hstack([-margins, margins])
    return Problem("multiclass").inverse_link(margins)


def format_stable_repr(value: object) -> str:
    """Return `repr(value)` without memory addresses, so that it is equal in every process."""
    return re.sub(r" at 0x\w+", "", repr(value))
