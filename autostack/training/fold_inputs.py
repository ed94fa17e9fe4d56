"""The inputs of a fold's learner: preprocessed rows, generated features and a local level.

Each worker caches them, so that the model configurations that share a split share this work. The
*lower blend* is the weighted average of the previous layer's models.
"""

import threading
from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from cachetools import LRUCache, cached

from autostack.core import Array, FeatureMatrix, sample_rows
from autostack.core.threads import ForkSafeLock
from autostack.features import FEATURE_GENERATORS, imputation, selection, time_proxies
from autostack.features.base import FeatureContext, FeatureTransformer, GeneratedFeatures
from autostack.learners import USER_FAMILIES, linear_trend, local_level
from autostack.learners.base import FoldData
from autostack.learners.local_level import LocalLevelFit
from autostack.learners.monotone_effect import fit_monotone_effect
from autostack.models import Model, stack, target_transform
from autostack.models.reserved_columns import MonotoneEffect
from autostack.recipe import ModelConfig
from autostack.training.execution.worker import CACHE_CLEANERS

if TYPE_CHECKING:
    from autostack.training.fold import FoldTask, LayerDataset

_FEATURE_CACHE_BYTES = 100_000_000
_MAX_SEARCHED_FOLDS = 256


class TrainingRows(NamedTuple):
    """The preprocessed training rows of a fold, which several model configurations can share.

    Attributes:
        rows: Their indices in the dataset.
        context: The imputed features, and the labels as the learner fits them.
        fill_values: Imputes the columns in which these rows have almost no missing values.
        trend: A model whose output was subtracted from the labels, if any.
        log_transform: The transform that was applied to the labels, if any.
        cache_key: Identifies these rows in the worker's cache.
    """

    rows: Array
    context: FeatureContext
    fill_values: Array
    trend: Model | None
    log_transform: target_transform.LogTargetTransform | None
    cache_key: tuple[object, ...]


def prepare_rows(dataset: LayerDataset, task: FoldTask) -> TrainingRows:
    """Sample, mask and impute the fold's training rows, and transform a regression's labels.

    `config.timeless` masks the columns that are monotonic in time. A built-in learner fits the
    label minus its *trend*, which extrapolates where the learner cannot: a line in
    `dataset.linear_columns` or, above layer 1, the lower blend. `config.log_label` instead puts a
    skewed label on a log scale, unless the trend is nearly all of the label. A user's estimator has
    no trend, and gets bootstrap copies as repeated rows; other learners get them as weights, so
    that they count a row only once.

    Args:
        dataset: The layer's features and labels, for all rows.
        task: The split, the model configuration and the subsampling limits.

    Returns:
        The training rows.
    """
    config = task.config
    limits = task.limits
    is_builtin = config.family not in USER_FAMILIES
    may_detrend = is_builtin and config.start != "blend"
    may_detrend &= dataset.target.problem.loss.has_identity_link
    uses_lower_blend = may_detrend and dataset.probe is not None
    linear_columns = dataset.linear_columns if may_detrend else None
    uses_log = config.log_label and target_transform.needs_log_transform(dataset.training_target)
    uses_log &= not (uses_lower_blend or (linear_columns and linear_columns.is_dominant))
    masks_time = config.timeless and dataset.target.times is not None
    sizes = (len(task.split.training), limits.max_rows, limits.max_columns)
    key = (dataset.key, task.seed, sizes, is_builtin, may_detrend, uses_log, masks_time)

    def prepare() -> TrainingRows:
        # Each fold draws its own subsample, so that the folds together still see most rows.
        rows = sample_rows(task.split.training, limits.max_rows, task.seed)
        copy_counts = np.bincount(rows).astype(np.float32)
        rows = np.flatnonzero(copy_counts) if is_builtin and copy_counts.max() > 1 else rows
        target = dataset.target[rows]
        if is_builtin:
            target = replace(target, loss_weights=target.loss_weights * copy_counts[rows])
        else:  # duplicates have lower loss weights, which not every estimator accepts
            target = target.with_weights(target.sample_weights)
        matrix = dataset.matrix[rows].to_column_major()
        if limits.max_columns:
            matrix = selection.mask_weak_columns(matrix, target, limits.max_columns)
        matrix = time_proxies.mask_time_proxies(matrix, target) if masks_time else matrix
        fill_values = imputation.compute_fill_values(matrix, target)
        matrix = imputation.fill_missing(matrix, fill_values)
        trend: Model | None = stack.LowerBlendModel() if uses_lower_blend else None
        if linear_columns and not uses_log:
            trend = linear_trend.fit_linear_trend(matrix, target, linear_columns.indices)
        if trend:
            target = replace(target, values=target.values - trend.predict_raw(matrix)[:, 0])
        log_transform = target_transform.fit_log_transform(target) if uses_log else None
        target = log_transform.transform(target) if log_transform else target
        context = FeatureContext(
            matrix,
            target,
            task.seed,
            dataset.min_row_count,
            search_results=_get_search_results(key),
        )
        return TrainingRows(rows, context, fill_values, trend, log_transform, key)

    training: TrainingRows = _get_or_compute(key, prepare)
    return training


def get_local_level(dataset: LayerDataset, training: TrainingRows) -> LocalLevelFit | None:
    """Fit the intercept that drifts over time, or take it from the cache.

    Args:
        dataset: The layer's features and labels, for all rows.
        training: The result of `prepare_rows`.

    Returns:
        The local level, or None without a time column or without drift.
    """
    if (column := dataset.time_column) is None:
        return None
    times = dataset.matrix.values[training.rows, column]  # `timeless` masks it in the context
    fit = partial(local_level.fit_local_level, training.context, times, column)
    level: LocalLevelFit | None = _get_or_compute((*training.cache_key, "local_level"), fit)
    return level


def get_monotone_effect(training: TrainingRows, config: ModelConfig, data: FoldData) -> Model:
    """Fit the additive effect of the constrained columns, or take it from the cache.

    Args:
        training: The result of `prepare_rows`.
        config: The model configuration, which selects the initial predictions.
        data: The same rows, with those initial predictions.

    Returns:
        The effect. It is fitted without generated features, so that configurations can share it.
    """
    key = (*training.cache_key, "monotone_effect", config.start == "blend", config.local_level)
    fit = partial(fit_monotone_effect, replace(data, matrix=training.context.matrix))
    effect: Model = _get_or_compute(key, fit)
    return effect


def generate_features(
    training: TrainingRows, config: ModelConfig
) -> tuple[tuple[FeatureTransformer, ...], FeatureMatrix]:
    """Run the configuration's feature generators on the training rows.

    `config.keep` is the number of generated columns that feature selection retains. A generator
    returns one *block* of columns, or None if it has no suitable input.

    Args:
        training: The result of `prepare_rows`.
        config: The model configuration.

    Returns:
        The fitted feature transformers, and the training matrix with their columns added.
    """
    context, key = training.context, training.cache_key

    def run_generators() -> list[GeneratedFeatures]:
        blocks = []
        for name in config.features:
            search_width = config.get_search_width(name)
            generator_context = context  # a copy would lose its cached properties
            if search_width != 1:
                generator_context = replace(context, search_width=search_width)
            generate = partial(FEATURE_GENERATORS[name], generator_context)
            if block := _get_or_compute((*key, name, search_width), generate):
                blocks.append(block)
        return context.select_features(blocks, config.keep) if config.keep else blocks

    selection_key = (*key, config.features, config.keep, config.search_width)
    blocks = _get_or_compute(selection_key, run_generators) if config.keep else run_generators()
    columns = [block.get_training_values(context.matrix) for block in blocks]
    return tuple(block.transformer for block in blocks), context.matrix.append_columns(*columns)


def _estimate_cached_bytes(value: Any) -> int:
    """Estimate the size of a cached TrainingRows, initial model, block, list of blocks, or None.

    Rows are charged 8 bytes per TF-IDF entry, and an allowance of 40 each for their other
    arrays. A block is charged for its cross-fitted training values, if it stores any.
    """
    if isinstance(value, TrainingRows):
        matrix = value.context.matrix
        tfidf_count = 0 if matrix.tfidf is None else matrix.tfidf.nnz
        return int(matrix.values.nbytes + 40 * len(matrix) + 8 * tfidf_count)
    if isinstance(value, LocalLevelFit):
        return int(value.training_raw.nbytes + sum(t.levels.nbytes for t in value.model.tables))
    if isinstance(value, MonotoneEffect):
        return 1
    blocks = value if isinstance(value, list) else [value]
    arrays = [block.cross_fitted for block in blocks if block and block.cross_fitted is not None]
    return 1 + sum(3 * int(array.nbytes) for array in arrays)  # lookup tables add up to twice that


_cache: LRUCache[tuple[object, ...], Any] = LRUCache(_FEATURE_CACHE_BYTES, _estimate_cached_bytes)
_cache_condition = threading.Condition(ForkSafeLock())  # type: ignore[arg-type]


@cached(_cache, key=lambda key, _: key, condition=_cache_condition)
def _get_or_compute[Value](key: tuple[object, ...], compute: Callable[[], Value]) -> Value:
    return compute()


@lru_cache(_MAX_SEARCHED_FOLDS)
def _get_search_results(_key: tuple[object, ...]) -> dict[Hashable, Any]:
    """Return a fold's search results. A large table's features would evict them from `_cache`."""
    return {}


# These run when a worker receives a new dataset.
CACHE_CLEANERS.extend([_get_or_compute.cache_clear, _get_search_results.cache_clear])
