"""Training of the *student*: one small additive model that imitates a teacher's predictions.

Its components are a constant, an MLP, and boosted trees that fit what the MLP leaves unexplained.
*Raw predictions* are log-odds, or the standardized label in regression.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from autostack.core import Array, FeatureMatrix, Problem, Target, expand_probabilities
from autostack.features import imputation
from autostack.features.base import FeatureContext, FeatureTransformer, GeneratedFeatures
from autostack.learners.base import EarlyStoppingMonitor, FoldData
from autostack.learners.lightgbm import LGBMParams, fit_lightgbm
from autostack.learners.mlp import MLPParams, fit_mlp
from autostack.learners.monotone_effect import fit_monotone_effect
from autostack.models import Model
from autostack.models.linear import LinearTrend
from autostack.models.reserved_columns import MonotoneColumns
from autostack.models.stack import ConstantModel, FoldModel, Stack
from autostack.training.execution.deadline import Deadline

# Set on the development tables of benchmarks/tabarena.py.
MLP_PARAMS = MLPParams(
    width=64, depth=2, bins=5, learning_rate=0.008, weight_decay=0.05, batch_size=256, whiten=True
)
TREE_PARAMS = LGBMParams(
    learning_rate=0.25, num_leaves=32, feature_fraction=0.5, max_bin=127, max_cat_to_onehot=64
)
MAX_GENERATED_FEATURES = 12
_MAX_EPOCHS = 60
_MAX_STEPS = 50_000
_MAX_TREES = 120
_MAX_BOOSTED_OUTPUTS = 4
_MLP_TIME_FRACTION = 0.75
_TREE_SETUP_SECONDS_PER_VALUE = 200e-9  # for the binning and the first rounds, which cannot stop
_MIN_TREE_ROWS = 2_000


@dataclass(frozen=True, eq=False, kw_only=True)
class SoftTarget(Target):
    """Class probabilities as labels. `values` has the most probable classes.

    Attributes:
        probabilities: Shape (rows, outputs), float32.
    """

    probabilities: Array

    @property
    def _row_arrays(self) -> dict[str, Any]:
        return super()._row_arrays | {"probabilities": self.probabilities}

    def encode_targets(self) -> Array:
        return self.probabilities

    def compute_row_losses(self, predictions: Array) -> Array:
        """Return the Kullback-Leibler divergence of each row, which is 0 for equal predictions."""
        expected, actual = (
            expand_probabilities(array.astype(float)).clip(1e-15)
            for array in (self.probabilities, predictions)
        )
        return np.asarray((expected * np.log(expected / actual)).sum(axis=1))


def create_imitation_target(problem: Problem, predictions: Array, weights: Array) -> Target:
    """Convert a teacher's predictions, of shape (rows, outputs), to labels with these weights."""
    predictions = predictions.astype(np.float32)
    weights = (weights / weights.mean()).astype(np.float32)
    arrays = (weights, weights, np.arange(len(weights)))
    if not problem.is_classification:  # a predicted quantile has no noise, so squared error suits
        return Target(replace(problem, quantile=None), predictions[:, 0], *arrays)
    classes = expand_probabilities(predictions).argmax(axis=1)
    return SoftTarget(problem, classes, *arrays, probabilities=predictions)


def fit_student(
    teacher: Stack, fold: FoldData, validation: Target, fill_values: Array, deadline: Deadline
) -> FoldModel:
    """Fit the student.

    Args:
        teacher: Supplies fitted feature transformers, and any linear trend.
        fold: Synthetic rows with the labels of `create_imitation_target`. The initial raw
            predictions are 0.
        validation: The labels of `fold.validation_matrix`.
        fill_values: Imputes the columns that had almost no missing values in training.
        deadline: When training must end.

    Returns:
        The student.
    """
    teacher_models = [
        bag.fold_models[0] for bag in teacher.drop_unused_models().layers[0].bags.values()
    ]
    matrix = imputation.fill_missing(fold.matrix, fill_values)
    transformers = _select_transformers(
        teacher_models, FeatureContext(matrix, fold.target, fold.seed)
    )

    def add_features(matrix: FeatureMatrix) -> FeatureMatrix:
        matrix = imputation.fill_missing(matrix, fill_values).to_column_major()
        matrix = matrix.append_columns(*(item.transform(matrix) for item in transformers))
        return replace(matrix, tfidf=None)

    fold = replace(
        fold, matrix=add_features(matrix), validation_matrix=add_features(fold.validation_matrix)
    )
    components: list[Model] = []

    def add_component(model: Model) -> FoldData:
        components.append(model)
        return fold.add_init_model(model)

    # Neither the MLP nor the trees extrapolate, as the teacher's trend does.
    parts = (part for model in teacher_models for part in model.components)
    if trend := next((part for part in parts if isinstance(part, LinearTrend)), None):
        fold = add_component(trend)
    prior = fold.target.problem.link(fold.target.compute_prior())
    fold = add_component(ConstantModel(prior - fold.init_raw.mean(axis=0)))
    is_constrained = matrix.monotone_values is not None
    if is_constrained:
        fold = add_component(fit_monotone_effect(fold))
    fold = add_component(
        _fit_network(fold, validation, deadline.after_fraction(_MLP_TIME_FRACTION))
    )
    fold = fold.append_monotone_columns() if is_constrained else fold
    components += _fit_residual_trees(fold, validation, deadline)
    monotone_columns = (MonotoneColumns(),) if is_constrained else ()
    return FoldModel((*transformers, *monotone_columns), tuple(components), None, fill_values)


def _select_transformers(
    models: list[FoldModel], context: FeatureContext
) -> list[FeatureTransformer]:
    """Select the teacher's generated features that best explain its predictions.

    An encoding that was fitted on the synthetic rows could store statistics of a single real row.
    """
    candidates = [
        GeneratedFeatures(transformer)
        for model in models
        for transformer in model.transformers
        if not isinstance(transformer, MonotoneColumns)
    ]
    selected = context.select_features(candidates, MAX_GENERATED_FEATURES)
    return [features.transformer for features in selected]


def _fit_network(fold: FoldData, validation: Target, deadline: Deadline) -> Model:
    step_count = min(math.ceil(_MAX_EPOCHS * len(fold.matrix) / MLP_PARAMS.batch_size), _MAX_STEPS)
    monitor = EarlyStoppingMonitor(
        validation.compute_loss, deadline.remaining_seconds, exact_steps=step_count
    )
    return fit_mlp(fold, MLP_PARAMS, monitor)[_get_best_step(monitor)]


def _fit_residual_trees(fold: FoldData, validation: Target, deadline: Deadline) -> list[Model]:
    """Boost the outputs with the highest loss, each by weighted least squares on its residuals.

    LightGBM's multiclass objective accepts no probabilities as labels. With the loss's curvature as
    the weight, the squared error of a raw prediction approximates that loss.
    """
    residuals, weights = _compute_residuals(fold.target, fold.init_raw)
    validation_residuals, validation_weights = _compute_residuals(
        validation, fold.validation_init_raw
    )
    outputs = np.argsort(-(weights * residuals**2).sum(axis=0))[:_MAX_BOOSTED_OUTPUTS]
    leaf_size = max(fold.min_row_count, TREE_PARAMS.min_data_in_leaf)
    changes = {"min_data_in_leaf": 2 * leaf_size, "max_rounds": _MAX_TREES // len(outputs)}
    problem, models = Problem("regression"), list[Model]()
    for position, output in enumerate(outputs):
        seconds = deadline.remaining_seconds / (len(outputs) - position)
        max_rows = seconds / (_TREE_SETUP_SECONDS_PER_VALUE * len(fold.matrix.is_category))
        if max_rows < min(_MIN_TREE_ROWS, len(fold.matrix)):
            break
        columns = np.s_[:, [output]]
        expected = create_imitation_target(
            problem, validation_residuals[columns], validation_weights[:, output]
        )
        data = replace(
            fold,
            target=create_imitation_target(problem, residuals[columns], weights[:, output]),
            init_raw=np.zeros_like(fold.init_raw[columns]),
            validation_init_raw=np.zeros_like(fold.validation_init_raw[columns]),
        )
        monitor = EarlyStoppingMonitor(expected.compute_loss, seconds)
        data = data.sample_training_rows(int(max_rows)) if max_rows < len(data.matrix) else data
        staged = fit_lightgbm(data, TREE_PARAMS.model_copy(update=changes), monitor)
        trees = staged[_get_best_step(monitor)]
        indices = np.full_like(trees.output_indices, output)
        models.append(replace(trees, output_count=residuals.shape[1], output_indices=indices))
    return models


def _compute_residuals(target: Target, raw: Array) -> tuple[Array, Array]:
    """Return the residuals of raw predictions and their weights, both of shape (rows, outputs)."""
    problem, expected = target.problem, target.encode_targets()
    actual = problem.inverse_link(raw)
    middle = (expected + actual) / 2
    curvatures = problem.loss.compute_curvature(middle).clip(1e-12)
    residuals = problem.link(expected) - problem.link(actual)
    if problem.type == "multiclass":  # half, since the other classes' trees also move the log-odds
        link = Problem("binary").link
        residuals = (link(expected) - link(actual)) / 2
    return residuals, curvatures * target.loss_weights[:, None]


def _get_best_step(monitor: EarlyStoppingMonitor) -> int:
    return min(monitor.history, key=lambda result: result.loss).step_count
