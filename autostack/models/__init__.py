"""Fitted models, the state of a predictor, and its serialization.

Built-in models hold only arrays, so they predict without the libraries that trained them.
"""

from typing import Protocol

from autostack.core import Array, FeatureMatrix


class Model(Protocol):
    """The interface of every fitted model."""

    def predict_raw(self, matrix: FeatureMatrix, /) -> Array:
        """Compute raw predictions: log-odds for classification, or the standardized label.

        Args:
            matrix: The features of the rows to predict.

        Returns:
            Shape (rows, outputs), with one output per class if multiclass, and otherwise one.
        """
