"""TabICL, a pretrained transformer that predicts from labeled *context* rows without training.

Raw predictions are log-odds for classification, and the standardized label for regression.
"""

from typing import Any

import numpy as np
from cachetools import LRUCache, cached

from autostack.core import Array, FeatureMatrix, Problem, record
from autostack.core.model_files import PretrainedModel, import_extra
from autostack.core.threads import ForkSafeLock
from autostack.errors import PretrainedModelError, describe_error
from autostack.models.sklearn_adapter import convert_probabilities_to_raw, convert_values_to_raw

_NORMALIZATIONS = ("none", "power")  # the library's default pair
_NETWORK_LOCK = ForkSafeLock()  # all models share a network, which has state during a forward pass


@record("tabicl")
class TabICLModel:
    """The mean of several forward passes, each with another order of the columns and classes.

    Attributes:
        weights: The pretrained checkpoint.
        problem: The problem type and its link function.
        column_indices: The columns of the feature matrix that the network reads.
        inputs: The context rows, from `select_inputs`. Shape (context rows, selected columns).
        labels: Their class codes or standardized labels. Shape (context rows,).
        column_orders: A permutation of the selected columns for each pass. Shape (passes, columns).
    """

    weights: PretrainedModel
    problem: Problem
    column_indices: Array
    inputs: Array
    labels: Array
    column_orders: Array

    def predict_raw(self, matrix: FeatureMatrix) -> Array:
        """Predict with this model, on a GPU if there is one.

        Args:
            matrix: The input features, one row per prediction.

        Returns:
            Raw predictions (log-odds, or the standardized label). Shape (rows, outputs).

        Raises:
            PretrainedModelError: The library or the checkpoint is unavailable.
        """
        passes = [self.run_pass(matrix, index) for index in range(len(self.column_orders))]
        return np.asarray(np.mean(passes, axis=0))

    def run_pass(self, matrix: FeatureMatrix, index: int, thread_count: int | None = None) -> Array:
        """Run one forward pass over the context rows and `matrix`.

        Args:
            matrix: The rows to predict.
            index: Selects the column order, the rotation of the class codes and the normalization.
            thread_count: The number of CPU threads; by default PyTorch's.

        Returns:
            Raw predictions. Shape (rows, outputs).
        """
        problem, order = self.problem, self.column_orders[index]
        if not len(matrix):
            return np.zeros((0, problem.output_count), np.float32)
        # In float32, the library's variances would overflow for large values.
        context = self.inputs[:, order].astype(float)
        inputs = select_inputs(matrix, self.column_indices)[:, order].astype(float)
        with _NETWORK_LOCK:
            network = load_network(self.weights, problem)
            estimator = _create_estimator(
                problem,
                n_estimators=1,
                norm_methods=_NORMALIZATIONS[index % len(_NORMALIZATIONS)],
                n_jobs=thread_count,
            )
            # `fit` would otherwise read the checkpoint and build a new network for every pass.
            estimator.model_, estimator._load_model = network, lambda: None
            if problem.is_classification:
                classes, codes = np.unique(self.labels, return_inverse=True)
                estimator.fit(context, (codes - index) % len(classes))
                probabilities = estimator.predict_proba(inputs)
                return convert_probabilities_to_raw(
                    probabilities, np.roll(classes, -index), problem
                )
            estimator.fit(context, self.labels)
            if problem.quantile is None:
                values = estimator.predict(inputs)
            else:
                values = estimator.predict(inputs, "quantiles", alphas=[problem.quantile])
        return convert_values_to_raw(values.reshape(-1, 1), problem)


def select_inputs(matrix: FeatureMatrix, column_indices: Array) -> Array:
    """Return those columns, with -1 for a missing category. The library imputes other NaNs."""
    values = matrix.values[:, column_indices]
    return np.where(np.isnan(values) & matrix.is_category[column_indices], np.float32(-1), values)


def get_checkpoint_name(problem: Problem) -> str:
    """Return the name of the TabICLv2 checkpoint file for the problem type."""
    return f"tabicl-{'classifier' if problem.is_classification else 'regressor'}-v2-20260212.ckpt"


@cached(LRUCache(2), key=lambda weights, _: weights.checksum, lock=ForkSafeLock())
def load_network(weights: PretrainedModel, problem: Problem) -> Any:
    """Return the PyTorch module. The library reads the file with `weights_only=True`.

    Raises:
        PretrainedModelError: The library or the checkpoint is unavailable or invalid.
    """
    estimator = _create_estimator(problem)
    file_name = get_checkpoint_name(problem)
    estimator.model_path = weights.locate_files([file_name]) / file_name
    try:
        estimator._load_model()
    except Exception as error:  # PyTorch, pickle and the library each raise other types
        message = f"{file_name} of {weights.name} is not a valid TabICL checkpoint"
        raise PretrainedModelError(f"{message} ({describe_error(error)}).") from error
    return estimator.model_


def _create_estimator(problem: Problem, **options: object) -> Any:
    tabicl = import_extra("tabicl", "pretrained")
    create = tabicl.TabICLClassifier if problem.is_classification else tabicl.TabICLRegressor
    return create(allow_auto_download=False, **options)
