"""An extra layer for *known rows*, which repeat a training row or belong to a training entity.

The stack is validated with related rows in one fold, so it is tuned and calibrated for new rows. It
would underuse the training labels of a known row's relatives. This layer's models are validated
the other way, on rows whose relatives they trained on, and are blended with the stack's output.

A *key* is a row's values in the columns that relate rows: all of them, or the entity's.
"""

from dataclasses import replace

import numpy as np

from autostack.core import Array, FeatureMatrix, Target, hash_rows
from autostack.data import LogCallback
from autostack.models.row_filter import RowFilter
from autostack.models.stack import KnownRowLayer
from autostack.recipe import ModelConfig
from autostack.training.bagging import Candidate
from autostack.training.cost_model import compute_subsample_limits
from autostack.training.fold import LayerDataset
from autostack.training.layer import FittedLayer, finalize_extra_layer
from autostack.training.scheduler import FoldScheduler
from autostack.training.splits import Split

_MIN_TIME_RATIO, _MAX_TIME_RATIO = 0.12, 0.5
_MIN_SECONDS = 1.5  # about what a small table needs
_FOLD_COUNT = 4
_MIN_RELATED_FRACTION = 0.02  # of the rows; with fewer, few rows to predict will be known
_MIN_RELATED_ROWS = 30
# These models overfit on purpose, and early stopping on the known rows decides how much.
_BOOSTING_PARAMS = {"learning_rate": 0.3, "num_leaves": 128, "feature_fraction": 0.4}
_LEAF_PARAMS = {"min_data_in_leaf": 2, "min_data_per_group": 2, "cat_smooth": 1.0, "cat_l2": 1.0}
_SETTINGS = {
    "extra_trees": {"trees": 15, "max_features": 1.0, "min_samples_leaf": 1},
    "lightgbm": {**_BOOSTING_PARAMS, **_LEAF_PARAMS, "lambda_l2": 0.1, "max_rounds": 150},
}


def has_enough_related_rows(matrix: FeatureMatrix, key_columns: Array) -> bool:
    """Decide whether known rows will be frequent enough to justify this layer.

    Args:
        matrix: The training rows.
        key_columns: The columns of a key.

    Returns:
        Whether enough rows share their key with another row.
    """
    related_count = len(_sort_related_rows(matrix, key_columns, seed=0))
    return related_count >= max(_MIN_RELATED_ROWS, _MIN_RELATED_FRACTION * len(matrix))


def compute_time_ratio(time_limit: float) -> float:
    """Divide the time between this layer and the stack.

    Args:
        time_limit: The fit's limit in seconds, or infinity.

    Returns:
        This layer's time, relative to that of all other layers together.
    """
    return float(np.clip(_MIN_SECONDS / time_limit, _MIN_TIME_RATIO, _MAX_TIME_RATIO))


def weight_distinct_rows(target: Target) -> Target:
    """Divide each loss weight by the size of the row's group of duplicates.

    A new row is more like the rows that occur once than like those that occur often.

    Args:
        target: The training labels, whose groups are the duplicates.

    Returns:
        A copy with new loss weights. The sample weights, and thus the scores, are unchanged.
    """
    weights = target.loss_weights / np.bincount(target.groups)[target.groups]
    return replace(target, loss_weights=(weights / weights.mean()).astype(np.float32))


def build_dataset(base: LayerDataset, top: FittedLayer) -> LayerDataset:
    """Return the original features with ungrouped rows, and the stack's output as the lower blend.

    Args:
        base: The first layer's dataset.
        top: The stack's last layer.

    Returns:
        The dataset of this layer.
    """
    target = replace(base.target, groups=np.arange(len(base.target)))
    matrix = replace(base.matrix, lower_blend=top.blend_raw)
    return base.derive(matrix, target.with_weights(target.sample_weights))


def create_splits(dataset: LayerDataset, key_columns: Array, seed: int) -> list[Split]:
    """Assign the rows of each key to different folds, so that every fold trains on every key.

    Args:
        dataset: The result of `build_dataset`.
        key_columns: The columns of a key.
        seed: Random seed.

    Returns:
        The splits. They validate only rows that share their key and have a stack prediction.
    """
    related = _sort_related_rows(dataset.matrix, key_columns, seed)
    related = related[dataset.is_usable[related]]
    folds = (np.sort(related[index::_FOLD_COUNT]) for index in range(_FOLD_COUNT))
    all_rows = np.arange(len(dataset.matrix))
    return [Split(np.delete(all_rows, rows), rows) for rows in folds if len(rows)]


def fit_known_row_layer(
    scheduler: FoldScheduler, key_columns: Array, top: FittedLayer, log_warning: LogCallback
) -> KnownRowLayer | None:
    """Cross-validate the models, and blend them with the stack's output.

    Args:
        scheduler: Holds this layer's dataset, splits and deadlines.
        key_columns: The columns of a key.
        top: The stack's last layer.
        log_warning: Receives a warning if no model completes its folds.

    Returns:
        The layer, or None if it does not predict known rows better than the stack does.
    """
    cv_plan = scheduler.cv_plan
    dataset = cv_plan.dataset
    is_entity = len(key_columns) < len(dataset.matrix.is_category)
    task_count = len(_SETTINGS) * cv_plan.fold_count
    seconds = scheduler.get_max_fold_seconds(scheduler.start_deadline, task_count)
    candidates = []
    for family, settings in _SETTINGS.items():
        config = ModelConfig(family=family, features=("encoded",) * is_entity, settings=settings)
        limits = compute_subsample_limits(config, cv_plan, seconds, scheduler.executor.task_bytes)
        if limits.max_rows != 0:
            candidates.append(Candidate(f"known_{family}", config, cv_plan, seconds, limits=limits))
    scheduler.run_batch(
        dict.fromkeys(candidates, range(cv_plan.fold_count)), scheduler.start_deadline
    )
    candidates = [candidate for candidate in candidates if candidate.repeat_count]
    if not candidates:
        log_warning(
            "Time ran out before the models for rows that repeat a training row or entity were "
            "fitted, so such rows are predicted like new ones. A higher time_limit would help."
        )
        return None
    fitted = finalize_extra_layer(scheduler, candidates, "known_rows")
    layer = fitted.layer.drop_unused_bags()
    if not layer.bags:
        return None
    rows = cv_plan.validated_rows
    predictions = fitted.oof_predictions[fitted.layer.name][rows]
    score = scheduler.metric.compute_score(dataset.target[rows], predictions, top.decision_rule)
    row_filter = RowFilter.from_matrix(dataset.matrix, key_columns)
    return KnownRowLayer(row_filter, layer, score)


def _sort_related_rows(matrix: FeatureMatrix, key_columns: Array, seed: int) -> Array:
    """Return the rows that share their key with another row, by key and then in random order."""
    keys = matrix.values[:, key_columns]
    _, codes, counts = np.unique(hash_rows(keys), return_inverse=True, return_counts=True)
    order = np.lexsort((np.random.default_rng(seed).random(len(codes)), codes))
    is_related = (counts[codes] > 1) & ~np.isnan(keys).all(axis=1)
    return order[is_related[order]]
