"""The validation schedule and the staged model that LightGBM, XGBoost and CatBoost share."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from autostack.core import Array
from autostack.learners.base import EarlyStoppingMonitor, FoldData
from autostack.models.trees import TreeEnsemble

MAX_ROUNDS = 20_000


@dataclass(frozen=True)
class StagedTrees:
    """A boosted ensemble, indexed by a round count to get the trees of its first rounds.

    Attributes:
        ensemble: The trees of all rounds.
        tree_counts: The number of trees after each round count that was validated.
    """

    ensemble: TreeEnsemble
    tree_counts: dict[int, int]

    def __getitem__(self, round_count: int) -> TreeEnsemble:
        return self.ensemble.select_first_trees(self.tree_counts[round_count])


def iterate_rounds(
    monitor: EarlyStoppingMonitor,
    first_step: int = 2,
    growth: float = 1.25,
    max_rounds: int = MAX_ROUNDS,
) -> Iterator[int]:
    """Schedule validation with the round limit and early stopping of all three boosting libraries.

    Training stops 40 rounds beyond 1.3 times the round count at which the validation loss last
    improved. These numbers, and the defaults below, are heuristic choices.

    Args:
        monitor: The monitor of the fit.
        first_step: Round count of the first validation.
        growth: Ratio of each round count to the previous one.
        max_rounds: The last round count.

    Returns:
        An iterator over the total round counts at which to validate.
    """
    return monitor.iterate_steps(first_step, max_rounds, growth, early_stopping_rounds=40)


def zero_small_leaves(
    staged: StagedTrees, row_counts: Array, fold: FoldData, monitor: EarlyStoppingMonitor
) -> StagedTrees:
    """Set the leaves with fewer than `fold.min_row_count` rows to 0, since they reveal labels.

    Under monotone constraints their whole trees are set to 0, because a tree with one changed leaf
    may not be monotone.

    Args:
        staged: The trained trees.
        row_counts: The number of rows from which each leaf value was computed. Shape (leaves,).
        fold: The fold that they were trained on.
        monitor: If a leaf changes, its history is replaced with the new validation predictions.

    Returns:
        The trees with those leaves set to 0.
    """
    ensemble = staged.ensemble
    is_zeroed = row_counts < fold.min_row_count
    if fold.monotone_count:
        offsets = ensemble.offsets[:, 1]
        is_zeroed = np.logical_or.reduceat(is_zeroed, offsets[:-1]).repeat(np.diff(offsets))
    if not ensemble.leaf_values[is_zeroed].any():
        return staged
    ensemble = replace(ensemble, leaf_values=ensemble.leaf_values * ~is_zeroed[:, None])
    stages = ensemble.predict_staged(fold.validation_matrix, list(staged.tree_counts.values()))
    monitor.history.clear()
    for round_count in staged.tree_counts:  # `pop` frees each stage once it has been recorded
        monitor.record_predictions(fold.predict_validation(stages.pop(0)), round_count)
    return replace(staged, ensemble=ensemble)
