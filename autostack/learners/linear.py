"""Generalized linear and quantile regression along an L2 regularization path.

A training *step* is one penalty value, each 4 times weaker than the previous one. The model's
output is added to the fold's initial *raw predictions* (log-odds, or the standardized label).
`fold.predict_validation` adds that offset to a model's output and applies the inverse link.
*Inputs* are the scaled, one-hot and binned columns that `fit_dense_encoder` produces.
"""

from collections.abc import Iterator

import numpy as np
from pydantic import Field

from autostack.core import Array
from autostack.features.dense_encoding import estimate_input_count, fit_dense_encoder
from autostack.learners.base import EarlyStoppingMonitor, FoldData, LearnerParams, MemoryEstimate
from autostack.models.linear import LinearModel

_MAX_STEPS = 9
_BIAS_PENALTY = 1e-3  # negligible, but keeps the bias finite when a class is absent
_LBFGS = {"method": "L-BFGS-B", "jac": True, "options": {"maxiter": 20, "maxfun": 25, "ftol": 1e-4}}


class LinearParams(LearnerParams):
    """Hyperparameters of the linear model.

    Attributes:
        bins: Number of piecewise-linear inputs added for each numeric column.
        penalty: The first and strongest L2 penalty of the regularization path.
    """

    bins: int = Field(default=8, ge=0)
    penalty: float = Field(default=1000.0, gt=0)

    def estimate_memory(self, column_count: int, output_count: int) -> MemoryEstimate:
        """Estimate the peak memory of `fit_linear`.

        A training row has 3 copies of its encoded inputs (plain, centered and weighted). The
        multiples of `output_count` are rough allowances for labels, predictions and gradients.

        Args:
            column_count: Number of columns in the feature matrix.
            output_count: Number of model outputs.

        Returns:
            The float32 values held for each training row (`floats_per_row`) and validation row
            (`floats_per_validation_row`). `max_rows` is infinite, because all rows are trained on.
        """
        input_count = estimate_input_count(column_count, self.bins)
        floats_per_row = 3 * input_count + 10 * output_count
        floats_per_validation_row = input_count + 4 * output_count
        return MemoryEstimate(floats_per_row, floats_per_validation_row)


def fit_linear(
    fold: FoldData, params: LinearParams, monitor: EarlyStoppingMonitor
) -> dict[int, LinearModel]:
    """Fit a linear model on scaled, one-hot and binned columns, for decreasing L2 penalties.

    Args:
        fold: The training rows (features in `matrix`, labels and row weights in `target`), and the
            validation rows to predict.
        params: The hyperparameters.
        monitor: Schedules validation, records its predictions and decides when to stop.

    Returns:
        The model for each step of the regularization path.
    """
    encoder = fit_dense_encoder(fold.matrix, fold.target, params.bins)
    inputs = encoder.transform(fold.matrix)
    validation_inputs = encoder.transform(fold.validation_matrix)
    models = {}
    for step, weights, bias in fit_regularization_path(inputs, fold, params.penalty, monitor):
        monitor.record_predictions(fold.predict_validation(validation_inputs @ weights + bias))
        models[step] = LinearModel(encoder, weights, bias)
    return models


def fit_regularization_path(
    inputs: Array, fold: FoldData, first_penalty: float, monitor: EarlyStoppingMonitor
) -> Iterator[tuple[int, Array, Array]]:
    """Minimize the L2-penalized loss for decreasing penalties, with warm starts.

    scikit-learn's solvers accept no offset such as `fold.init_raw`, hence this one. It works in the
    eigenbasis of the inputs' weighted covariance, where the Hessian is diagonal for squared error
    and approximately so for other losses. With that diagonal as a preconditioner, squared error
    takes one Newton step, and other losses take a few L-BFGS iterations. The optimizer's
    `variables` are the coefficients divided by `scales`, the inverse square root of that diagonal.
    Their Hessian is thus the identity, and a Newton step is a subtraction of the gradient.
    In classification, 1e-4 keeps the curvature positive when the probabilities reach 0 or 1.

    With `early_stopping_rounds=0`, the path ends once it has 1.3 times the best step's number.

    Args:
        inputs: Features of the training rows, without NaN. Shape (rows, inputs), float32.
        fold: Supplies the labels, weights and initial raw predictions of those rows.
        first_penalty: The L2 penalty of step 1, relative to the summed (not mean) loss.
        monitor: Decides when the path ends. The caller must call its `record_predictions` after
            each yield.

    Yields:
        The step number from 1, the weights of shape (inputs, outputs), and the bias of shape
        (outputs,).
    """
    from scipy.optimize import minimize

    target, problem = fold.jitter_tied_labels().target, fold.target.problem
    encoded_labels = target.encode_targets()
    row_weights = target.loss_weights[:, None]
    total_weight = float(row_weights.sum())
    input_means = target.loss_weights @ inputs / np.float32(total_weight)
    centered = inputs - input_means
    weighted = centered * np.sqrt(row_weights)
    eigenvalues, eigenvectors = np.linalg.eigh(weighted.T @ weighted)

    def predict_training(variables: Array, scales: Array) -> tuple[Array, Array]:
        """Return the coefficients for the preconditioned `variables`, and their predictions.

        Row 0 of the coefficients is the bias, and the other rows are weights in the eigenbasis.
        """
        coefficients = (variables.reshape(len(scales), -1) * scales).astype(np.float32)
        weights = eigenvectors @ coefficients[1:]
        raw_predictions = fold.init_raw + coefficients[0] + centered @ weights
        return coefficients, problem.inverse_link(raw_predictions)

    def compute_objective(variables: Array, scales: Array, penalties: Array) -> tuple[float, Array]:
        """Return the penalized loss and its gradient with respect to `variables`."""
        coefficients, predictions = predict_training(variables, scales)
        errors = problem.loss.compute_gradient(predictions, encoded_labels) * row_weights
        gradient = np.vstack([errors.sum(axis=0), eigenvectors.T @ (centered.T @ errors)])
        l2_loss = (penalties * coefficients**2).sum() / 2
        loss = target.compute_loss(predictions) * total_weight + l2_loss
        return loss, ((gradient + penalties * coefficients) * scales).ravel()

    coefficients = np.zeros((len(input_means) + 1, problem.output_count))
    predictions = problem.inverse_link(fold.init_raw)
    gram_diagonal = np.r_[total_weight, eigenvalues.clip(0)][:, None]
    for step in monitor.iterate_steps(first_step=1, max_steps=_MAX_STEPS, early_stopping_rounds=0):
        penalty = first_penalty / 4 ** (step - 1)
        penalties = np.r_[_BIAS_PENALTY, np.full(len(input_means), penalty)][:, None]
        curvature = np.ones(1)  # mean second derivative of the loss
        if not problem.loss.has_identity_link:
            curvature = problem.loss.compute_curvature(predictions).mean(axis=0) + 1e-4
        scales = (gram_diagonal * curvature + penalties) ** -0.5
        variables = (coefficients / scales).ravel()
        if problem.loss.is_quadratic:
            variables -= compute_objective(variables, scales, penalties)[1]
        else:
            variables = minimize(compute_objective, variables, (scales, penalties), **_LBFGS).x
        coefficients, predictions = predict_training(variables, scales)
        weights = eigenvectors @ coefficients[1:]
        yield step, weights, coefficients[0] - input_means @ weights
