"""The model family "external", which passes on predictions that the input table already holds."""

from typing import Annotated

import numpy as np
from pydantic import Field

from autostack.learners.base import EarlyStoppingMonitor, FoldData, LearnerParams
from autostack.models.external import ExternalModel, read_predictions


class ExternalParams(LearnerParams):
    """The location of the predictions.

    Attributes:
        columns: One column of values or of binary probabilities, or one for each class.
    """

    columns: Annotated[tuple[str, ...], Field(min_length=1, strict=False)]


def fit_external(
    fold: FoldData, params: ExternalParams, monitor: EarlyStoppingMonitor
) -> dict[int, ExternalModel]:
    """Assign the columns to the classes by the covariance of log probability and class.

    Libraries order and name classes differently, so neither is relied on.

    Args:
        fold: The training and validation rows.
        params: The columns that hold the predictions.
        monitor: Receives the validation predictions of the only step.

    Returns:
        The model, under the step count 1.
    """
    from scipy.optimize import linear_sum_assignment

    target, problem = fold.target, fold.target.problem
    indices = np.zeros(1, np.int32)
    if problem.is_classification:
        log_values = np.log(read_predictions(fold.matrix, params.columns, problem))
        # Centering removes the effect of calibration. Extra rows have no predictions, but NaN.
        centered = np.ma.masked_invalid(log_values).anom(axis=0).filled(0)
        scores = np.zeros((centered.shape[1],) * 2)  # by class and column
        np.add.at(scores, target.values, centered)
        indices = linear_sum_assignment(scores, maximize=True)[1][-problem.output_count :]
    model = ExternalModel(params.columns, problem, indices.astype(np.int32), target.compute_prior())
    for _ in monitor.iterate_steps(first_step=1, max_steps=1):
        monitor.record_predictions(problem.inverse_link(model.predict_raw(fold.validation_matrix)))
    return {1: model}
