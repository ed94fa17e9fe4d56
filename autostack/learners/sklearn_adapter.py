"""The model family "estimator", which trains any scikit-learn estimator that the user supplies.

Training is one call of the estimator's `fit`, which counts as one *step*. There is no early
stopping: the time limit can only cancel the fit. The fitted model outputs *raw predictions*
(log-odds, or the standardized label), and `problem.inverse_link` converts log-odds to
probabilities.
"""

from typing import Any, Self

import numpy as np
from pydantic import model_validator
from threadpoolctl import threadpool_limits

from autostack.core import Problem
from autostack.core.input_columns import build_frame
from autostack.errors import InputError
from autostack.features.dense_encoding import estimate_input_count
from autostack.learners.base import EarlyStoppingMonitor, FoldData, LearnerParams, MemoryEstimate
from autostack.learners.estimator_inputs import fit_inputs
from autostack.models.sklearn_adapter import SklearnModel, SkopsObject


class SklearnParams(LearnerParams, extra="allow"):
    """An estimator and its parameter overrides: every other key is passed to its `set_params`.

    Attributes:
        estimator: An unfitted scikit-learn estimator. Only its clones are fitted.
    """

    estimator: Any

    @model_validator(mode="after")
    def _validate_overrides(self) -> Self:
        self.create_estimator()  # set_params raises ValueError for an unknown parameter
        return self

    def create_estimator(self) -> Any:
        """Return a clone of `estimator` with the overrides applied."""
        return clone_estimator(self.estimator).set_params(**(self.model_extra or {}))

    def get_tunable_values(self) -> dict[str, Any]:
        """Return all parameters of the estimator, including nested ones, with the overrides."""
        return dict(self.create_estimator().get_params())

    def get_required_modules(self, problem: Problem) -> set[str]:
        """Check that the estimator suits `problem` and can be saved; return the modules to import.

        Args:
            problem: The problem that the estimator will be trained on.

        Returns:
            The module that defines the estimator's class, and those that build its inputs.

        Raises:
            InputError: If the estimator is not a classifier in classification, or not a regressor
                in regression, or cannot be saved.
        """
        from sklearn.base import is_classifier, is_regressor

        from autostack.models.serialization import serialize  # imports pandas

        if not (is_classifier if problem.is_classification else is_regressor)(self.estimator):
            expected = "classifier" if problem.is_classification else "regressor"
            raise InputError(f"A {problem.type} label needs a {expected}; got {self.estimator!r}.")
        serialize(SkopsObject(self.create_estimator()))
        return {type(self.estimator).__module__, "pandas", "sklearn.compose"}

    def estimate_memory(self, column_count: int, output_count: int) -> MemoryEstimate:
        """Estimate the peak memory of `fit_estimator`, roughly, since the estimator is unknown.

        The estimate assumes 5 copies of the encoded inputs and 4 of the outputs.

        Args:
            column_count: Number of columns in the feature matrix.
            output_count: Number of model outputs.

        Returns:
            The float32 values held for each training row (`floats_per_row`) and validation row
            (`floats_per_validation_row`). `max_rows` is infinite, because all rows are trained on.
        """
        float_count = 5 * estimate_input_count(column_count) + 4 * output_count
        return MemoryEstimate(floats_per_row=float_count, floats_per_validation_row=float_count)


def clone_estimator(estimator: Any) -> Any:
    """Return an unfitted estimator with copies of the parameters of `estimator`."""
    from sklearn.base import clone

    try:
        return clone(estimator)
    except RuntimeError:  # CatBoost copies a list parameter, which fails `clone`'s identity check
        return type(estimator)(**clone(estimator.get_params(deep=False), safe=False))


def fit_estimator(
    fold: FoldData, params: SklearnParams, monitor: EarlyStoppingMonitor
) -> dict[int, SklearnModel]:
    """Fit a clone of the estimator, with each unset `random_state` set to the fold's seed.

    `fit_inputs` chooses the dataframe that it receives. Regression labels are passed in their
    original units, which the estimator's parameters assume. Non-uniform weights are passed as
    `sample_weight`, so an estimator that does not support them fails instead of ignoring them.

    Args:
        fold: The training rows (features in `matrix`, labels and row weights in `target`), and the
            validation rows to predict.
        params: The hyperparameters.
        monitor: Schedules validation, records its predictions and decides when to stop.

    Returns:
        The fitted model, under step 1.
    """
    from sklearn import config_context

    target, problem = fold.target, fold.target.problem
    estimator = params.create_estimator()
    for name, value in estimator.get_params().items():
        if name.endswith("random_state") and value is None:
            estimator.set_params(**{name: fold.seed})
    inputs = fit_inputs(estimator, fold)
    if problem.is_classification:
        # A fold may lack a rare class, and some estimators require consecutive class codes.
        classes, labels = np.unique(target.values, return_inverse=True)
    else:
        classes, labels = np.zeros(0, np.intp), problem.unstandardize_labels(target.values)
    fit_params = {}
    if np.ptp(target.loss_weights) > 0:
        pipeline_prefix = f"{estimator.steps[-1][0]}__" if hasattr(estimator, "steps") else ""
        fit_params[f"{pipeline_prefix}sample_weight"] = np.array(target.loss_weights, float)
    wrapped = SkopsObject(estimator)
    model = SklearnModel(wrapped, None, problem, classes, inputs.columns, inputs.transformers)
    frame = build_frame(inputs.columns, inputs.training_matrix.values)
    with threadpool_limits(1, user_api="openmp"):  # OpenMP's limit is per thread, so set it here
        for _ in monitor.iterate_steps(first_step=1, max_steps=1):
            with config_context(enable_metadata_routing=False):  # routing rejects `step__` keys
                estimator.fit(frame, labels, **fit_params)
            raw_predictions = model.predict_raw(fold.validation_matrix)
            monitor.record_predictions(problem.inverse_link(raw_predictions))
    return {1: model}
