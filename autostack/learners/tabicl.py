"""The TabICL family. Nothing is trained: a *step* is one more forward pass to average.

The model stores its training rows as the *context* from which a pretrained transformer predicts.
"""

import math
from dataclasses import replace
from typing import ClassVar

import numpy as np
from pydantic import Field

from autostack.core import Array, Problem, model_files
from autostack.core.model_files import PretrainedModel
from autostack.features.selection import mask_weak_columns
from autostack.learners.base import EarlyStoppingMonitor, FoldData, LearnerParams, MemoryEstimate
from autostack.models import Model
from autostack.models.tabicl import TabICLModel, get_checkpoint_name, load_network, select_inputs

# Measured for one pass of the library's default architecture on one CPU core.
_SECONDS_PER_ROW = 1e-3
_SECONDS_PER_VALUE = 80e-6
_SECONDS_PER_ROW_PAIR = 0.33e-6  # attention
_ASSUMED_GPU_SPEEDUP = 20
_FLOATS_PER_ROW = 8_000
_FLOATS_PER_VALUE = 1_300


class TabICLParams(LearnerParams):
    """Hyperparameters of TabICL.

    Attributes:
        model: The repository of the checkpoints, optionally followed by `@revision`.
        passes: Maximum number of forward passes to average.
        rows: Maximum number of context rows, sampled at random.
        columns: In a wider matrix, only this many numeric columns are used, by correlation.
    """

    validation_row_cost: ClassVar[float] = 1.0

    model: str = Field(default="jingang/TabICL", pattern=model_files.REFERENCE_PATTERN)
    passes: int = Field(default=4, ge=1)
    rows: int = Field(default=30_000, ge=2)
    columns: int = Field(default=100, ge=1)

    def find_weights(self, problem: Problem) -> PretrainedModel:
        """Identify the checkpoint for `problem`, after downloading it if necessary."""
        return model_files.find_model(self.model, [get_checkpoint_name(problem)])

    def get_required_modules(self, problem: Problem) -> set[str]:
        """Load the checkpoint, so that a failure is raised before training and not in each fold."""
        load_network(self.find_weights(problem), problem)
        return set()

    def estimate_memory(self, column_count: int, output_count: int) -> MemoryEstimate:
        """Allow for the activations of each row and each value. Validation rows need the same."""
        float_count = _FLOATS_PER_ROW + _FLOATS_PER_VALUE * min(column_count, self.columns)
        return MemoryEstimate(float_count, float_count, max_rows=self.rows)

    def compute_max_rows(self, seconds: float, column_count: int, output_count: int) -> float:
        """Solve for the row count at which one pass, which cannot be cut short, takes `seconds`."""
        if model_files.import_extra("torch", "pretrained").accelerator.is_available():
            seconds *= _ASSUMED_GPU_SPEEDUP
        row_seconds = _SECONDS_PER_ROW + _SECONDS_PER_VALUE * min(column_count, self.columns)
        root = math.sqrt(row_seconds**2 + 4 * _SECONDS_PER_ROW_PAIR * seconds)
        return (root - row_seconds) / (2 * _SECONDS_PER_ROW_PAIR)


def fit_tabicl(
    fold: FoldData, params: TabICLParams, monitor: EarlyStoppingMonitor
) -> dict[int, Model]:
    """Choose the context rows, and validate the mean of more and more forward passes.

    Args:
        fold: The training rows, and the validation rows to predict.
        params: The hyperparameters.
        monitor: Schedules validation, records its predictions and decides when to stop.

    Returns:
        The model for each number of passes.
    """
    problem, rng = fold.target.problem, np.random.default_rng(fold.seed)
    weights = params.find_weights(problem)
    load_network(weights, problem)  # before the first step, whose duration predicts the others'
    rows = _resample_by_weight(fold.target.loss_weights, params.rows, rng)
    target = fold.target[rows]
    matrix = mask_weak_columns(fold.matrix, fold.target, params.columns)[rows]
    is_varying = (matrix.values != matrix.values[0]).any(axis=0)
    columns = np.flatnonzero(is_varying) if is_varying.any() else np.arange(1)
    max_passes = monitor.exact_steps or params.passes
    orders = np.array([rng.permutation(len(columns)) for _ in range(max_passes)])
    inputs = select_inputs(matrix, columns)
    model = TabICLModel(weights, problem, columns, inputs, target.values, orders)
    models: dict[int, Model] = {}
    outputs = []
    for step in monitor.iterate_steps(first_step=1, max_steps=max_passes):
        outputs.append(model.run_pass(fold.validation_matrix, step - 1, thread_count=1))
        monitor.record_predictions(problem.inverse_link(np.mean(outputs, axis=0)))
        models[step] = replace(model, column_orders=orders[:step])
    return models


def _resample_by_weight(weights: Array, max_count: int, rng: np.random.Generator) -> Array:
    """Return row indices in proportion to `weights`, since the network takes no weights.

    This is systematic resampling of Kish's effective sample size, in random order. With equal
    weights it selects every row once, and otherwise it repeats few rows.
    """
    order = rng.permutation(len(weights))
    weights = weights[order].astype(float)
    count = min(max_count, round(weights.sum() ** 2 / np.sum(weights**2)))
    positions = (np.arange(count) + 0.5) * weights.sum() / count
    return np.asarray(order[np.searchsorted(weights.cumsum(), positions)])
