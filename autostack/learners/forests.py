"""Random forests and extra trees, trained with scikit-learn. A training *step* is one tree.

A forest predicts an average of training labels. Its model converts that average to *raw
predictions* (log-odds, or the standardized label), smoothing class frequencies toward the *prior*,
which is the best constant prediction. `problem.inverse_link` converts raw predictions to
probabilities, and is the identity in regression. `convert_nodes` joins trees into a `TreeEnsemble`,
which predicts their sum without scikit-learn.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from pydantic import Field

from autostack.core import Array, Problem
from autostack.learners.base import EarlyStoppingMonitor, FoldData, LearnerParams, MemoryEstimate
from autostack.models.knn import LabelAverageModel, convert_averages_to_raw
from autostack.models.trees import TreeEnsemble, TreeNodes, convert_nodes

_MAX_LEAF_COUNT = 4_000  # per tree, approximately; bounds the size of the saved file
_LEAF_BITS = 7  # an error under 1% of a leaf's distance from the mean, which the trees average out


class ForestParams(LearnerParams):
    """Hyperparameters of random forests and extra trees.

    Attributes:
        trees: Maximum number of trees.
        max_features: Fraction of the columns considered at each split.
        min_samples_leaf: Minimum number of rows in a leaf. It is raised to `FoldData.min_row_count`
            and, on large data, so that a tree has at most about 4,000 leaves.
    """

    trees: int = Field(default=50, ge=1)
    max_features: float = Field(default=0.5, gt=0, le=1)
    min_samples_leaf: int = Field(default=2, ge=1)

    def estimate_memory(self, column_count: int, output_count: int) -> MemoryEstimate:
        """Estimate the peak memory of `fit_forest`.

        A row needs one copy of its features, and 8 values per output for labels and predictions. A
        training row needs 12 more for scikit-learn's working arrays. The 8 and the 12 are
        heuristic.

        Args:
            column_count: Number of columns in the feature matrix.
            output_count: Number of model outputs.

        Returns:
            The float32 values held for each training row (`floats_per_row`) and validation row
            (`floats_per_validation_row`). `max_rows` is infinite, because all rows are trained on.
        """
        floats = column_count + 8 * output_count
        return MemoryEstimate(floats_per_row=floats + 12, floats_per_validation_row=floats)


@dataclass(frozen=True)
class StagedForest:
    """A fitted forest, indexed by a tree count to get the average of its first trees.

    Attributes:
        ensemble: The sum of all trees.
        problem: The problem, which defines the link function.
        prior: The best constant prediction. Shape (outputs,).
    """

    ensemble: TreeEnsemble
    problem: Problem
    prior: Array

    def __getitem__(self, tree_count: int) -> LabelAverageModel:
        forest = self.ensemble.select_first_trees(tree_count, scale=1 / tree_count)
        return LabelAverageModel(forest, self.problem, self.prior)


def fit_forest(
    fold: FoldData, params: ForestParams, monitor: EarlyStoppingMonitor, extra_trees: bool = False
) -> StagedForest:
    """Fit a random forest or extra trees, adding trees until `monitor` stops the training.

    Classification is a regression on one-hot labels. That gives the same splits as Gini impurity,
    and retains an output for a class that the fold lacks. The validation schedule (`first_step`
    and `growth`) is an empirical choice.

    Args:
        fold: The training rows (features in `matrix`, labels and row weights in `target`), and the
            validation rows to predict.
        params: The hyperparameters.
        monitor: Schedules validation, records its predictions and decides when to stop.
        extra_trees: Whether to fit extremely randomized trees instead of a random forest.

    Returns:
        The forest, indexable by tree count.
    """
    from sklearn.ensemble import ExtraTreesRegressor, RandomForestRegressor

    target, problem = fold.target, fold.target.problem
    forest_class = ExtraTreesRegressor if extra_trees else RandomForestRegressor
    min_leaf_rows = max(params.min_samples_leaf, fold.min_row_count, len(target) // _MAX_LEAF_COUNT)
    forest = forest_class(max_features=params.max_features, min_samples_leaf=min_leaf_rows)
    forest.set_params(random_state=fold.seed, warm_start=True)
    prior = target.compute_prior()
    labels = target.encode_targets() if problem.output_count > 1 else target.values
    inputs = np.ascontiguousarray(fold.matrix.values)  # scikit-learn is faster on row-major data
    validation_matrix = fold.validation_matrix.to_column_major()
    label_sums = np.zeros_like(fold.validation_init_raw)  # shape (validation rows, outputs)
    first_step = 3 if problem.output_count <= 10 else 1  # a tree's cost grows with the classes
    trees: list[TreeNodes] = []
    for tree_count in monitor.iterate_steps(first_step, params.trees, growth=2.6):
        forest.set_params(n_estimators=tree_count).fit(inputs, labels, target.loss_weights)
        new_trees = [extract_nodes(tree.tree_) for tree in forest.estimators_[len(trees) :]]
        if fold.min_row_count > 1 and not problem.is_classification:
            new_trees = [tree._replace(values=_round_values(tree.values)) for tree in new_trees]
        trees += new_trees
        label_sums += convert_nodes(new_trees, problem.output_count).predict_raw(validation_matrix)
        raw_predictions = convert_averages_to_raw(label_sums / tree_count, problem, prior)
        monitor.record_predictions(problem.inverse_link(raw_predictions))
    return StagedForest(convert_nodes(trees, problem.output_count), problem, prior)


def _round_values(values: Array) -> Array:
    """Round to a few significant bits, since exact means could be solved for the labels."""
    mantissas, exponents = np.frexp(values)
    return np.asarray(np.ldexp(np.round(np.ldexp(mantissas, _LEAF_BITS)), exponents - _LEAF_BITS))


def extract_nodes(tree: Any) -> TreeNodes:
    """Extract the node arrays of a fitted scikit-learn regression tree.

    Args:
        tree: An estimator's `tree_`, whose `value` has shape (nodes, outputs, 1).

    Returns:
        The splits and leaf values, for `convert_nodes`.
    """
    children = np.column_stack([tree.children_left, tree.children_right])
    values = tree.value[:, :, 0]
    return TreeNodes(children, tree.feature, tree.threshold, tree.missing_go_to_left, values=values)
