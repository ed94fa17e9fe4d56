"""Gradient boosting with XGBoost and CatBoost, the two optional dependencies.

A training *step* is one boosting round. Boosting starts from `fold.init_raw`, the initial *raw
predictions* (log-odds, or the standardized label), which XGBoost calls the base margin and CatBoost
the baseline. The trees are converted to a `TreeEnsemble`, so predicting needs neither library.

Both libraries receive a category as a number, its frequency rank. A recipe (the TOML configuration)
should therefore give these models target encoding, by listing "encoded" in their `features`.
"""

import json
import tempfile
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field

from autostack.core import Array
from autostack.learners.base import EarlyStoppingMonitor, FoldData, LearnerParams
from autostack.learners.boosting import StagedTrees, iterate_rounds, zero_small_leaves
from autostack.models.trees import TreeNodes, convert_nodes

_MAX_LEAF_INDICES = 1_000_000  # rows times trees, in one prediction


class TreeParams(LearnerParams):
    """Hyperparameters that XGBoost and CatBoost have in common, under library-neutral names.

    Attributes:
        learning_rate: Shrinkage of each tree.
        depth: Maximum depth of a tree.
        feature_fraction: Fraction of the columns sampled for each tree (XGBoost) or for each split
            (CatBoost).
        bagging_fraction: Fraction of the rows sampled for each round.
        lambda_l2: L2 penalty on leaf values.
    """

    learning_rate: float = Field(default=0.06, gt=0, le=1)
    depth: int = Field(default=6, ge=1, le=12)
    feature_fraction: float = Field(default=0.7, gt=0, le=1)
    bagging_fraction: float = Field(default=0.8, gt=0, le=1)
    lambda_l2: float = Field(default=3.0, ge=0)


def fit_xgboost(fold: FoldData, params: TreeParams, monitor: EarlyStoppingMonitor) -> StagedTrees:
    """Boost with XGBoost until `monitor` stops the training.

    Args:
        fold: The training rows (features in `matrix`, labels and row weights in `target`), and the
            validation rows to predict.
        params: The hyperparameters.
        monitor: Schedules validation, records its predictions and decides when to stop.

    Returns:
        The trees, indexable by each validated round count.
    """
    import xgboost

    target, problem = fold.target, fold.target.problem
    options = dict(problem.loss.objectives.xgboost)
    options |= {"eta": params.learning_rate, "max_depth": params.depth, "lambda": params.lambda_l2}
    options |= {"colsample_bytree": params.feature_fraction}
    options |= {"seed": fold.seed, "nthread": 1, "verbosity": 0}
    if fold.monotone_count:
        options["monotone_constraints"] = tuple(fold.monotone_constraints)
    if fold.min_row_count > 1:  # makes leaves of one row rare, but a Hessian may exceed this
        hessians = problem.loss.estimate_max_hessian(target.values) * target.loss_weights
        options["min_child_weight"] = max(1, 1.001 * float(hessians.max()))
    weights = fold.booster_weights
    # This class computes its bins now, from all rows. A matrix ignores the booster's `nthread`.
    training_set = xgboost.QuantileDMatrix(fold.matrix.values, weight=weights, nthread=1)
    training_set.set_info(label=target.values, base_margin=fold.init_raw)
    validation_set = xgboost.DMatrix(fold.validation_matrix.values, nthread=1)
    validation_set.set_base_margin(fold.validation_init_raw)
    booster = xgboost.Booster(options, [training_set, validation_set])
    rng = np.random.default_rng(fold.seed)
    sample_size = params.bagging_fraction * len(target)
    batch_size = 1 + _MAX_LEAF_INDICES // (len(target) * problem.output_count)
    tree_counts, row_counts = {}, []
    for round_count in iterate_rounds(monitor):
        rounds = range(booster.num_boosted_rounds(), round_count)
        for batch in batched(rounds, batch_size, strict=False):  # slicing a booster is slow
            # XGBoost's `subsample` would not reveal from which rows a leaf value is computed.
            masks = [rng.permutation(len(target)) < sample_size for _ in batch]
            for round_index, is_sampled in zip(batch, masks, strict=True):
                training_set.set_weight(weights * is_sampled)
                booster.update(training_set, round_index)
            leaves = booster[batch[0] : batch[-1] + 1].predict(training_set, pred_leaf=True)
            leaves = leaves.reshape(len(target), len(batch), -1)
            for index, is_sampled in enumerate(masks):
                trees = leaves[is_sampled, index].T
                row_counts += [np.unique(nodes, return_counts=True)[1] for nodes in trees]
        tree_counts[round_count] = round_count * problem.output_count
        raw_predictions = booster.predict(validation_set, output_margin=True, strict_shape=True)
        monitor.record_predictions(problem.inverse_link(raw_predictions))
    model_json = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]["model"]
    tree_nodes = [_parse_xgboost_tree(tree_json) for tree_json in model_json["trees"]]
    staged = StagedTrees(convert_nodes(tree_nodes, problem.output_count), tree_counts)
    return zero_small_leaves(staged, np.concatenate(row_counts), fold, monitor)


def _parse_xgboost_tree(tree_json: dict[str, Any]) -> TreeNodes:
    """Convert one tree of XGBoost's JSON format.

    `split_conditions` holds the threshold of a split node and the value of a leaf node. XGBoost
    goes left on `<` and `TreeNodes` on `<=`, so each threshold is lowered to the previous float32.
    """
    conditions = np.array(tree_json["split_conditions"], np.float32)
    children = np.column_stack([tree_json["left_children"], tree_json["right_children"]])
    features = np.array(tree_json["split_indices"])
    thresholds = np.nextafter(conditions, np.float32(-np.inf))
    missing_goes_left = np.array(tree_json["default_left"])
    return TreeNodes(children, features, thresholds, missing_goes_left, values=conditions[:, None])


def fit_catboost(fold: FoldData, params: TreeParams, monitor: EarlyStoppingMonitor) -> StagedTrees:
    """Boost with CatBoost until `monitor` stops the training.

    CatBoost cannot pause and resume, so the rounds between two validations are a new CatBoost
    model whose baseline is the raw predictions so far. `fold.add_init_model` accumulates these, for
    the training rows in `fold.init_raw` and for the validation rows in `fold.validation_init_raw`.
    The validation schedule (`first_step` and `growth`) is a heuristic choice.

    Args:
        fold: The training rows (features in `matrix`, labels and row weights in `target`), and the
            validation rows to predict.
        params: The hyperparameters.
        monitor: Schedules validation, records its predictions and decides when to stop.

    Returns:
        The trees, indexable by each validated round count.
    """
    import catboost

    target, problem = fold.target, fold.target.problem
    loss = problem.loss.objectives.catboost
    options = {"loss_function": loss, "boost_from_average": False, "allow_const_label": True}
    options |= {"learning_rate": params.learning_rate, "rsm": params.feature_fraction}
    options |= {"depth": params.depth, "l2_leaf_reg": params.lambda_l2}
    options |= {"bootstrap_type": "Bernoulli", "subsample": params.bagging_fraction}
    options |= {"leaf_estimation_iterations": 1, "thread_count": 1}
    options |= {"logging_level": "Silent", "allow_writing_files": False}
    if fold.monotone_count:  # its default shrinkage would print a warning about the baseline
        options |= {"monotone_constraints": fold.monotone_constraints, "model_shrink_rate": 0}
    # One zero-weight copy of row 0 per class declares the classes that the fold lacks.
    row_indices = np.r_[: len(target), np.zeros(problem.output_count, int)]
    labels = np.r_[target.values, : problem.output_count]
    weights = np.r_[fold.booster_weights, [0] * problem.output_count]
    pool = catboost.Pool(fold.matrix.values[row_indices], labels, weight=weights, thread_count=1)
    tree_nodes: list[TreeNodes] = []
    for round_count in iterate_rounds(monitor, first_step=10, growth=1.6):
        pool.set_baseline(fold.init_raw[row_indices])
        options["iterations"] = round_count - len(tree_nodes)
        options["random_seed"] = fold.seed + round_count
        model = catboost.CatBoost(options).fit(pool)
        new_nodes = parse_catboost_trees(model, problem.output_count)
        row_leaves = model.calc_leaf_indexes(pool, thread_count=1)[: len(target)]
        for tree, leaf_indices in zip(new_nodes, row_leaves.T, strict=True):
            _zero_small_oblivious_leaves(tree, leaf_indices, fold)
        tree_nodes += new_nodes
        fold = fold.add_init_model(convert_nodes(new_nodes, problem.output_count))
        monitor.record_predictions(problem.inverse_link(fold.validation_init_raw))
    tree_counts = {result.step_count: result.step_count for result in monitor.history}
    return StagedTrees(convert_nodes(tree_nodes, problem.output_count), tree_counts)


def _zero_small_oblivious_leaves(tree: TreeNodes, leaf_indices: Array, fold: FoldData) -> None:
    """Set the leaves with fewer than `fold.min_row_count` training rows to 0, in place.

    The leaves form an array with one axis per level. To keep the tree monotone, the leaves that
    differ from a small one only along the axes of constrained columns are set to 0 with it.
    """
    leaf_values = tree.values[len(tree.values) // 2 :]  # the splits come first
    depth = len(leaf_values).bit_length() - 1
    row_counts = np.bincount(leaf_indices, minlength=len(leaf_values)).reshape([2] * depth)
    is_too_small = (row_counts > 0) & (row_counts < fold.min_row_count)
    level_features = tree.features[2 ** np.arange(depth) - 1]
    free_count = len(fold.matrix.is_category) - fold.monotone_count
    constrained_axes = tuple(np.flatnonzero(level_features >= free_count).tolist())
    is_zeroed = is_too_small.any(axis=constrained_axes, keepdims=True)
    leaf_values[np.broadcast_to(is_zeroed, row_counts.shape).ravel()] = 0


def parse_catboost_trees(model: Any, output_count: int) -> list[TreeNodes]:
    """Expand CatBoost's oblivious trees into complete binary trees in breadth-first order.

    An oblivious tree has one split per level. Its last split sets the highest bit of the leaf
    index, so that split becomes the root.

    Args:
        model: A fitted `catboost.CatBoost` with numeric features only.
        output_count: Number of values in a leaf.

    Returns:
        The nodes of each tree. Missing values go left at every split.
    """
    with tempfile.TemporaryDirectory() as directory:
        model.save_model(f"{directory}/model.json", format="json")
        model_json = json.loads(Path(directory, "model.json").read_bytes())
    return [_expand_oblivious_tree(tree, output_count) for tree in model_json["oblivious_trees"]]


def _expand_oblivious_tree(tree_json: dict[str, Any], output_count: int) -> TreeNodes:
    """Convert one oblivious tree of CatBoost's JSON format.

    Split nodes come first, and node i has the children 2i + 1 and 2i + 2. Each array has an element
    for every node, so leaves get -1 as children and 0 as feature and threshold, and splits get 0
    as value.
    """
    levels = (tree_json["splits"] or [])[::-1]
    splits = [split for depth, split in enumerate(levels) for _ in range(2**depth)]
    leaf_values = np.reshape(tree_json["leaf_values"], (-1, output_count))
    leaf_count = len(splits) + 1
    children = np.r_[1 : 2 * leaf_count - 1, np.full(2 * leaf_count, -1)].reshape(-1, 2)
    features = np.pad([split["float_feature_index"] for split in splits], (0, leaf_count))
    thresholds = np.pad([split["border"] for split in splits], (0, leaf_count))
    missing_goes_left = np.ones(len(splits) + leaf_count, bool)
    values = np.pad(leaf_values, ((len(splits), 0), (0, 0)))
    return TreeNodes(children, features, thresholds, missing_goes_left, values=values)
