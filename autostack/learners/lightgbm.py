"""Gradient boosting with LightGBM.

A training *step* is one boosting round. Boosting starts from `fold.init_raw`, the initial *raw
predictions* (log-odds, or the standardized label), which LightGBM calls `init_score`. The trees are
converted to a `TreeEnsemble`, so predicting does not need LightGBM.
"""

import re
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from pydantic import Field

from autostack.core import Array, FeatureMatrix
from autostack.core.jit.constants import IS_CATEGORICAL_SPLIT, MAX_CATEGORY_COUNT, MISSING_GOES_LEFT
from autostack.features.base import LIGHTGBM_OPTIONS
from autostack.features.binning import create_binned_dataset
from autostack.learners.base import EarlyStoppingMonitor, FoldData, LearnerParams
from autostack.learners.boosting import MAX_ROUNDS, StagedTrees, iterate_rounds, zero_small_leaves
from autostack.models import trees

if TYPE_CHECKING:
    import lightgbm

MAX_LEARNING_RATE = 0.3  # limits automatic increases only, not a rate that the user sets
_UPDATE_INTERVAL_ROUNDS = 50  # between changes of the learning rate


class LGBMParams(LearnerParams):
    """Hyperparameters of LightGBM. All but the two round counts are passed to LightGBM.

    Attributes:
        learning_rate: Initial shrinkage of each tree.
        steady_rounds: Number of rounds for which the learning rate is constant. It then rises in
            proportion to the round number, up to `MAX_LEARNING_RATE`.
        max_rounds: Training stops at this round count even if the loss still improves.
        num_leaves: Maximum number of leaves in a tree.
        min_data_in_leaf: Minimum number of rows in a leaf.
        feature_fraction: Fraction of the columns sampled for each tree.
        bagging_fraction: Fraction of the rows sampled for each round.
        lambda_l2: L2 penalty on leaf values.
        path_smooth: Strength of the smoothing of a node's value toward its parent's.
        extra_trees: Whether a split tries only one random threshold for each column.
        max_bin: Maximum number of histogram bins for a column.
        max_cat_to_onehot: A column with at most this many categories gets one-vs-rest splits.
        min_data_per_group: Minimum number of rows in a group of categories.
        cat_smooth: Smoothing of the per-category statistics that order categories for a split.
        cat_l2: Additional L2 penalty in categorical splits.
    """

    learning_rate: float = Field(default=0.05, gt=0, le=1)
    steady_rounds: int = Field(default=200, ge=1)
    max_rounds: int = Field(default=MAX_ROUNDS, ge=1)
    num_leaves: int = Field(default=31, ge=2, le=4096)
    min_data_in_leaf: int = Field(default=10, ge=1)
    feature_fraction: float = Field(default=0.7, gt=0, le=1)
    bagging_fraction: float = Field(default=1.0, gt=0, le=1)
    lambda_l2: float = Field(default=1.0, ge=0)
    path_smooth: float = Field(default=0.0, ge=0)
    extra_trees: bool = False
    max_bin: int = Field(default=255, ge=2)
    max_cat_to_onehot: int = Field(default=8, ge=1)
    min_data_per_group: int = Field(default=30, ge=1)
    cat_smooth: float = Field(default=10.0, ge=0)
    cat_l2: float = Field(default=10.0, ge=0)


def fit_lightgbm(fold: FoldData, params: LGBMParams, monitor: EarlyStoppingMonitor) -> StagedTrees:
    """Boost with LightGBM until `monitor` stops the training.

    Args:
        fold: The training rows (features in `matrix`, labels and row weights in `target`), and the
            validation rows to predict.
        params: The hyperparameters.
        monitor: Schedules validation, records its predictions and decides when to stop.

    Returns:
        The trees, indexable by each validated round count.
    """
    booster = create_booster(fold.jitter_tied_labels(), params)
    output_count = fold.target.problem.output_count

    def record_predictions(predictions: Array, _: object) -> tuple[str, float, bool]:
        """Act as a custom metric, to receive LightGBM's incrementally updated predictions.

        The result is a placeholder for LightGBM's (name, value, is_higher_better).
        """
        monitor.record_predictions(predictions.reshape(-1, output_count))
        return "", 0.0, False

    tree_counts: dict[int, int] = {}
    for round_count in iterate_rounds(monitor, max_rounds=params.max_rounds):
        for round_index in range(max(tree_counts, default=0), round_count):
            _update_learning_rate(booster, round_index, params)
            booster.update()
        tree_counts[round_count] = booster.num_trees()  # a round that finds no split adds no tree
        booster.eval_valid(record_predictions)
    model_text = booster.model_to_string()
    staged = StagedTrees(parse_trees(model_text, output_count), tree_counts)
    # LightGBM estimates row counts from Hessians, so `min_data_in_leaf` allows smaller leaves.
    return zero_small_leaves(staged, _read_field(model_text, "leaf_count"), fold, monitor)


def _update_learning_rate(booster: lightgbm.Booster, round_index: int, params: LGBMParams) -> None:
    """Periodically raise the learning rate in proportion to `round_index`.

    The rate is constant for the first `params.steady_rounds` rounds, and is never lowered.
    A model that still improves this late is fitting fine detail, which tolerates a higher rate.
    """
    if round_index > params.steady_rounds and round_index % _UPDATE_INTERVAL_ROUNDS == 0:
        rate = min(params.learning_rate * round_index / params.steady_rounds, MAX_LEARNING_RATE)
        booster.reset_parameter({"learning_rate": max(params.learning_rate, rate)})


def create_booster(fold: FoldData, params: LGBMParams) -> lightgbm.Booster:
    """Create an untrained booster for one fold.

    Category codes from `MAX_CATEGORY_COUNT` up (the rarest categories) are treated as missing,
    because the bitset of a categorical split in a `TreeEnsemble` cannot hold them.
    `LIGHTGBM_OPTIONS` makes training silent, deterministic and single-threaded.

    Args:
        fold: The training and validation rows.
        params: The hyperparameters.

    Returns:
        A booster with the training set, and a validation set whose labels are placeholder zeros.
    """
    import lightgbm

    problem = fold.target.problem
    options = params.model_dump(exclude={"steady_rounds", "max_rounds"}) | LIGHTGBM_OPTIONS
    options |= problem.loss.objectives.lightgbm
    options |= {"monotone_constraints": fold.monotone_constraints}
    options |= {"bagging_freq": 1, "metric": "none", "seed": fold.seed}

    def get_values(matrix: FeatureMatrix) -> Array:
        values = matrix.values
        if (values[:, matrix.is_category] >= MAX_CATEGORY_COUNT).any():
            is_rare_category = matrix.is_category & (values >= MAX_CATEGORY_COUNT)
            values = np.where(is_rare_category, np.float32(np.nan), values)
        return values

    outputs = slice(None) if problem.output_count > 1 else 0
    categorical = np.flatnonzero(fold.matrix.is_category).tolist()
    training_set = create_binned_dataset(get_values(fold.matrix), options, categorical)
    training_set.set_label(fold.target.values).set_weight(fold.booster_weights)
    booster = lightgbm.Booster(options, training_set.set_init_score(fold.init_raw[:, outputs]))
    validation_set = training_set.create_valid(
        get_values(fold.validation_matrix),
        label=np.zeros(len(fold.validation_matrix)),
        init_score=fold.validation_init_raw[:, outputs],
        params=options,
    )
    return booster.add_valid(validation_set, "validation")


def _read_field(model_text: str, name: str, dtype: type = np.int32) -> Array:
    """Concatenate the values of the `name=...` lines of all trees."""
    return np.array(" ".join(re.findall(f"\n{name}=(.*)", model_text)).split(), dtype)


def parse_trees(model_text: str, output_count: int) -> trees.TreeEnsemble:
    """Parse LightGBM's text format, which it writes many times faster than its JSON format.

    In a split's `decision_type`, bit 0 marks a categorical split, bit 1 sends missing values left,
    and the higher bits equal 2 if the column had NaN in training. If it had none, LightGBM treats
    NaN as 0 in prediction, so NaN goes left if the threshold is at least 0. The threshold of a
    categorical split is replaced with the index of its bitset, as `TreeEnsemble` expects.

    Args:
        model_text: The result of `Booster.model_to_string`.
        output_count: Number of model outputs, which is the number of trees in a round.

    Returns:
        An ensemble with the same raw predictions as the booster.
    """
    read_field = partial(_read_field, model_text)
    decision_types = read_field("decision_type")
    thresholds = read_field("threshold", float)
    is_categorical = (decision_types & 1) > 0
    missing_left = np.where((decision_types >> 2) == 2, (decision_types & 2) > 0, thresholds >= 0)
    # Boundaries restart at 0 in each tree. A bitset has at least one 32-bit word, so only the
    # positive differences are bitset lengths.
    word_counts = np.diff(read_field("cat_boundaries"))
    is_stored_word = np.arange(MAX_CATEGORY_COUNT // 32) < word_counts[word_counts > 0, None]
    category_bitsets = np.zeros(is_stored_word.shape, np.uint32)
    category_bitsets[is_stored_word] = read_field("cat_threshold", np.uint32)
    thresholds[is_categorical] = np.arange(len(category_bitsets))
    split_counts = read_field("num_leaves") - 1
    flags = np.where(is_categorical, IS_CATEGORICAL_SPLIT, missing_left * MISSING_GOES_LEFT)
    return trees.TreeEnsemble(
        output_count=output_count,
        offsets=trees.compute_offsets(split_counts),
        output_indices=np.arange(len(split_counts), dtype=np.int32) % output_count,
        features=read_field("split_feature"),
        thresholds=trees.round_down_thresholds(thresholds),
        flags=flags.astype(np.uint8),
        children=np.column_stack([read_field("left_child"), read_field("right_child")]),
        leaf_values=read_field("leaf_value", float).astype(np.float32).reshape(-1, 1),
        category_bitsets=category_bitsets,
    )
