"""Time and memory estimates, which size a fit before anything has been measured.

They choose the fold count, the worker count, the learning rates, and each fold's subsample.
*Finalization* is the work that the calling process does after a layer's models are trained:
ensembling and scoring their out-of-fold predictions. *Outputs* is the number of prediction columns:
one per class if multiclass, else one. A model's *family* is its algorithm, such as "lightgbm", and
its *feature generators* (`config.features`) add columns, such as target encodings, in each fold.
"""

import math
import statistics
from typing import NamedTuple

import numpy as np

from autostack.core import Target
from autostack.learners import FAMILIES
from autostack.learners.lightgbm import MAX_LEARNING_RATE
from autostack.recipe import LayerConfig, ModelConfig
from autostack.training.bagging import CrossValidationPlan
from autostack.training.fold import LINEAR_INIT_PARAMS, NO_LIMITS, LayerDataset, SubsampleLimits

# Set on the development tables of benchmarks/arena.py, as was the formula in choose_fold_count.
_MIN_FOLDS, _MAX_FOLDS = 4, 16
_TREE_SECONDS_PER_ROW = 25e-9
_TREE_SECONDS_PER_VALUE = 1.6e-9  # a value is one row of one feature column
_CONVERGENCE_FACTOR = 0.13  # boosting needs about learning_rate * rounds = this * sqrt(rows)
# benchmarks/pressure.py checks that fits keep their time and memory limits with these.
_FINALIZATION_SECONDS_PER_ROW = 2e-6
_FINALIZATION_SECONDS_PER_OUTPUT = 0.15e-6  # per row
_UNVALIDATED_ROW_COST = 0.15  # relative to a row with an out-of-fold prediction
_MAX_FINALIZATION_FRACTION = 0.12  # of the remaining time
_SETUP_BYTES_PER_SECOND = 150e6  # a fold's setup time is proportional to the size of its arrays
_MIN_CAP_BYTES = 1e9  # a short fold gains little from more, however much memory is free
_CAP_BYTES_PER_SECOND = 55e6  # of a fold's training time; applies if that gives more
_MIN_BOOSTING_ROUNDS = 10
_MIN_ROWS = 300  # a model on fewer rows is not worth fitting
_MIN_VALUES = 500_000  # rows times columns that a model gets however short its time
_MIN_COLUMNS = 300
_COLUMNS_PER_SECOND = 100  # in addition to _MIN_COLUMNS
_MAX_TIMED_WORKER_BYTES = 500e6
_PREDICTIONS_PER_ROW = 20  # typical number of times that a fold predicts its validation rows
# Typical columns per feature generator. Lazy ones are computed only after feature selection.
_STORED_COLUMNS = {"categories": 24, "encoded": 64, "crosses": 80, "grids": 36, "text": 2}
_LAZY_COLUMNS = {"arithmetic": 24, "groups": 25}


class FoldMemory(NamedTuple):
    """A piecewise-linear estimate of one fold's peak memory.

    Attributes:
        feature_bytes: Bytes per training row for the original and generated features.
        learner_bytes: Bytes per training row inside the learner.
        max_learner_rows: The learner uses at most this many rows; may be infinite.
        validation_bytes: Bytes per validation row.
    """

    feature_bytes: float
    learner_bytes: float
    max_learner_rows: float
    validation_bytes: float

    def compute_training_bytes(self, row_count: float) -> float:
        """Estimate the peak memory without the validation rows.

        Args:
            row_count: Number of training rows.

        Returns:
            Bytes.
        """
        learner_row_count = min(row_count, self.max_learner_rows)
        return self.feature_bytes * row_count + self.learner_bytes * learner_row_count

    def compute_max_rows(self, max_bytes: float) -> float:
        """Invert `compute_training_bytes`.

        Beyond `max_learner_rows` the learner's memory is saturated, and only the features grow.

        Args:
            max_bytes: The available memory.

        Returns:
            The number of training rows at which the peak memory reaches `max_bytes`.
        """
        saturated_bytes = self.learner_bytes * min(self.max_learner_rows, 1e12)  # avoids 0 * inf
        rows_if_saturated = (max_bytes - saturated_bytes) / self.feature_bytes
        return max(max_bytes / (self.feature_bytes + self.learner_bytes), rows_if_saturated)


def choose_fold_count(dataset: LayerDataset, budget_seconds: float) -> int:
    """Choose the number of folds: more give each model more rows, but leave time for fewer models.

    The formula and its coefficients are empirical.

    Args:
        dataset: The training data.
        budget_seconds: Available time, summed over all workers.

    Returns:
        A fold count from 4 to 16.
    """
    row_count, column_count = dataset.matrix.values.shape
    workload = row_count * (column_count + 30) * dataset.target.problem.output_count**0.5
    folds_by_workload = 67 * (budget_seconds / workload) ** 0.25
    folds_by_overhead = 2 * budget_seconds**0.4  # on a small table, the fixed cost dominates
    return int(np.clip(round(min(folds_by_workload, folds_by_overhead)), _MIN_FOLDS, _MAX_FOLDS))


def estimate_finalization_seconds(target: Target, validated_count: float = math.inf) -> float:
    """Estimate the time to ensemble and score a layer's models, and to build the predictor.

    Args:
        target: The training labels.
        validated_count: Number of rows with an out-of-fold prediction; all by default.

    Returns:
        Seconds in the calling process.
    """
    row_count = min(len(target), validated_count + _UNVALIDATED_ROW_COST * len(target))
    output_seconds = _FINALIZATION_SECONDS_PER_OUTPUT * target.problem.output_count
    return row_count * (_FINALIZATION_SECONDS_PER_ROW + output_seconds)


def needs_holdout(remaining_seconds: float, target: Target) -> bool:
    """Decide whether to validate on one small holdout set instead of cross-validating.

    Args:
        remaining_seconds: Time until the fit's deadline.
        target: The training labels.

    Returns:
        Whether processing out-of-fold predictions for every row would take too much of that time.
    """
    return estimate_finalization_seconds(target) > _MAX_FINALIZATION_FRACTION * remaining_seconds


def adjust_learning_rate(
    config: ModelConfig, dataset: LayerDataset, seconds: float, limits: SubsampleLimits = NO_LIMITS
) -> ModelConfig:
    """Raise the learning rate of a boosting model that would not converge within its budget.

    Args:
        config: The model configuration.
        dataset: The training data.
        seconds: Training time for one fold.
        limits: The fold's row and column subsampling.

    Returns:
        A copy with a higher rate; or `config` itself if its rate is high enough, its number of
        rounds is fixed, or it is not a boosting model.
    """
    family = FAMILIES[config.family]
    if not family.is_boosting or config.steps:
        return config
    row_count = limits.max_rows or len(dataset.matrix)
    rate_times_rounds = _CONVERGENCE_FACTOR * row_count**0.5
    column_count = limits.max_columns or dataset.matrix.values.shape[1]
    row_seconds = estimate_row_seconds(config, dataset, column_count)
    rate = min(rate_times_rounds * row_count * row_seconds / max(seconds, 1e-3), MAX_LEARNING_RATE)
    if rate <= family.params_class(**config.settings).model_dump()["learning_rate"]:
        return config
    settings = config.settings | {"learning_rate": round(rate, 3)}
    return config.model_copy(update={"settings": settings})


def compute_subsample_limits(
    config: ModelConfig, cv_plan: CrossValidationPlan, seconds: float, memory_bytes: float
) -> SubsampleLimits:
    """Compute the maximum numbers of rows and columns for one fold of a model.

    Rows are limited by `memory_bytes`, and in three ways by `seconds`. The fold must have time to
    set up its arrays, and to run a minimum number of boosting rounds. Its arrays must also stay
    within a cap that grows with its duration; that cap is in bytes, but it counts as a limit
    of "time" because only more time raises it. A learner with long steps has its own such cap.
    Columns are subsampled only if that removes more than half of them.

    Args:
        config: The model configuration.
        cv_plan: The dataset and its splits, of which the first stands for all.
        seconds: Training time for one fold.
        memory_bytes: Memory for one fold.

    Returns:
        The limits, with `max_rows` 0 if the model cannot run at all.
    """
    estimate = estimate_fold_memory(config, cv_plan.dataset)
    row_count, validation_count = map(len, cv_plan.splits[0])
    column_count = cv_plan.dataset.matrix.values.shape[1]
    validation_bytes = estimate.validation_bytes * validation_count
    cap_bytes = max(_MIN_CAP_BYTES, seconds * _CAP_BYTES_PER_SECOND)
    rows_by_memory = estimate.compute_max_rows(memory_bytes - validation_bytes)
    params = FAMILIES[config.family].params_class(**config.settings)
    output_count = cv_plan.dataset.target.problem.output_count
    rows_by_cap = min(
        estimate.compute_max_rows(cap_bytes - validation_bytes),
        params.compute_max_rows(seconds, column_count, output_count)
        - params.validation_row_cost * validation_count,
    )
    if min(rows_by_memory, rows_by_cap) < min(row_count, _MIN_ROWS):
        return SubsampleLimits(0, None, "memory" if rows_by_memory < rows_by_cap else "time")
    rows_by_setup = estimate.compute_max_rows(seconds * _SETUP_BYTES_PER_SECOND)
    row_seconds = estimate_row_seconds(config, cv_plan.dataset, column_count)
    rows_by_time = min(rows_by_setup, seconds / (_MIN_BOOSTING_ROUNDS * row_seconds + 1e-12))
    rows_by_time = min(rows_by_cap, max(rows_by_time, _MIN_ROWS, _MIN_VALUES / column_count))
    max_rows = min(rows_by_memory, rows_by_time)
    max_columns = _MIN_COLUMNS + seconds * _COLUMNS_PER_SECOND
    return SubsampleLimits(
        max_rows=int(max_rows) if max_rows < row_count else None,
        max_columns=int(max_columns) if 2 * max_columns < column_count else None,
        limited_by="memory" if rows_by_memory < rows_by_time else "time",
    )


def estimate_worker_bytes(config: LayerConfig, dataset: LayerDataset, is_timed: bool) -> float:
    """Estimate the memory that each worker should have, even if that means fewer workers.

    The splits are not known yet, so a fold is assumed to train on all rows and to validate on half
    as many, which bounds any k-fold split.

    Args:
        config: The layer, whose `portfolio` lists the models that will be fitted.
        dataset: The training data.
        is_timed: Whether the fit has a time limit, in which case subsampling rows costs less
            accuracy than losing a worker.

    Returns:
        The bytes that the largest model needs or, in a timed fit, the capped median.
    """
    row_count = len(dataset.matrix)
    sizes = []
    for model_config in config.portfolio.values():
        estimate = estimate_fold_memory(model_config, dataset)
        validation_bytes = estimate.validation_bytes * row_count / 2
        sizes.append(estimate.compute_training_bytes(row_count) + validation_bytes)
    return min(statistics.median(sizes), _MAX_TIMED_WORKER_BYTES) if is_timed else max(sizes)


def estimate_finalization_bytes(dataset: LayerDataset, model_count: int) -> float:
    """Estimate the memory that the calling process needs to finalize a layer.

    It counts two feature matrices, this layer's and the next one's, and float32 prediction arrays
    of shape (rows, outputs). Their number is approximate: 4 for each model, whose out-of-fold
    predictions are held in several forms, and 10 that do not depend on the number of models.

    Args:
        dataset: The layer's training data.
        model_count: Number of cross-validated models in the layer.

    Returns:
        Bytes.
    """
    array_bytes = 4 * len(dataset.matrix) * dataset.target.problem.output_count
    return float(2 * dataset.matrix.values.nbytes + (4 * model_count + 10) * array_bytes)


def estimate_fold_memory(config: ModelConfig, dataset: LayerDataset) -> FoldMemory:
    """Estimate one fold's peak memory by counting the 4-byte floats that it holds per row.

    The counts are approximate. A training row holds two copies of the original columns, the stored
    generated columns, the learner's input (original and selected generated columns), three copies
    of its TF-IDF entries (a value and an index each), and an allowance of 30 for everything else.
    A validation row holds the learner's input, its TF-IDF entries, the recorded predictions, an
    allowance of 10, and the larger of a second copy of the input and the learner's working memory.

    Args:
        config: The model configuration. Feature selection retains `keep` generated columns, if that
            is set. With `start="linear"`, a linear model is fitted before the learner, so the
            estimate with more `floats_per_row` applies: `max` compares that field first.
        dataset: The training data.

    Returns:
        The bytes per training row and per validation row.
    """
    matrix = dataset.matrix
    output_count = dataset.target.problem.output_count
    original_count = matrix.values.shape[1]
    stored_count, lazy_count = (
        sum(counts.get(name, 0) * config.get_search_width(name) for name in config.features)
        for counts in (_STORED_COLUMNS, _LAZY_COLUMNS)
    )
    generated_count = stored_count + lazy_count
    column_count = original_count + min(generated_count, config.keep or generated_count)
    tfidf_floats = 0 if matrix.tfidf is None else 2 * matrix.tfidf.nnz / len(matrix)
    params = FAMILIES[config.family].params_class(**config.settings)
    memory = params.estimate_memory(column_count, output_count)
    if config.start == "linear":
        memory = max(memory, LINEAR_INIT_PARAMS.estimate_memory(column_count, output_count))
    feature_floats = 30 + 2 * original_count + stored_count + column_count + 3 * tfidf_floats
    validation_floats = 10 + column_count + tfidf_floats + _PREDICTIONS_PER_ROW * output_count
    validation_floats += max(column_count, memory.floats_per_validation_row)
    learner_bytes = 4 * memory.floats_per_row
    return FoldMemory(4 * feature_floats, learner_bytes, memory.max_rows, 4 * validation_floats)


def estimate_row_seconds(config: ModelConfig, dataset: LayerDataset, column_count: int) -> float:
    """Estimate one boosting round's duration per training row; 0 if the model is not boosted.

    `column_count` counts the original columns. Each feature generator is assumed to add 10, unless
    `config.keep` sets how many generated columns feature selection retains.
    """
    family = FAMILIES[config.family]
    if not family.is_boosting:
        return 0.0
    column_count += config.keep or 10 * sum(map(config.get_search_width, config.features))
    fraction = family.params_class(**config.settings).model_dump().get("feature_fraction", 1)
    tree_seconds = _TREE_SECONDS_PER_ROW + _TREE_SECONDS_PER_VALUE * (column_count * fraction)
    return float(dataset.target.problem.output_count * tree_seconds)
