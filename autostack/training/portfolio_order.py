"""The order in which a timed search starts the model configurations of its portfolio.

A short fit reaches only some of them, and which are useful depends on the table. A *candidate* is
one configuration that is being cross-validated, and its *weight* is its part of the *blend*, the
weighted average of the candidates that have results.
"""

from autostack.features import SEARCHING_GENERATORS
from autostack.learners import FAMILIES
from autostack.recipe import ModelConfig
from autostack.training.bagging import Candidate, Weights

# Set on the development tables of benchmarks/arena.py.
_PRIOR_WEIGHT, _PRIOR_COUNT = 0.1, 0.4  # a kind of model that has not been tried ranks high
_FEATURE_SIMILARITY = 0.7  # relative to having the same family
_POSITION_EXPONENT = 0.35
_CLASSES_PER_POSITION = 4


def select_next_candidates(
    unstarted: list[Candidate], started: list[Candidate], weights: Weights, max_count: int
) -> list[Candidate]:
    """Select the candidates with the highest similarity to those with weight.

    A candidate's priority is the mean weight of the started and selected candidates, weighted by
    their similarity to it. It falls with the position in the portfolio, and with the fraction of
    the training rows that the candidate has no time for.

    Args:
        unstarted: The candidates to select from, in portfolio order.
        started: The candidates that have results.
        weights: Their weights in the blend.
        max_count: Maximum number of candidates to select.

    Returns:
        The selected candidates, highest priority first. Without weights, in order of position.
    """
    positions = {
        c: index + _compute_delay(c) for index, c in enumerate(unstarted, len(started) + 1)
    }
    if not weights:
        return sorted(unstarted, key=positions.__getitem__)[:max_count]
    selected: list[Candidate] = []

    def compute_priority(candidate: Candidate) -> float:
        similarities = {
            other: _compute_similarity(candidate.config, other.config)
            for other in (*started, *selected)
        }
        total_weight = sum(weights.get(other, 0.0) * similarities[other] for other in started)
        mean_weight = (_PRIOR_WEIGHT + total_weight) / (_PRIOR_COUNT + sum(similarities.values()))
        row_count = len(candidate.cv_plan.splits[0].training)
        row_fraction = (candidate.limits.max_rows or row_count) / row_count
        return float(mean_weight * row_fraction / positions[candidate] ** _POSITION_EXPONENT)

    for _ in unstarted[:max_count]:
        selected.append(max((c for c in unstarted if c not in selected), key=compute_priority))
    return selected


def _compute_delay(candidate: Candidate) -> int:
    """Return the positions by which boosting moves back, since it grows one tree for each class."""
    output_count = candidate.cv_plan.dataset.target.problem.output_count
    return output_count // _CLASSES_PER_POSITION * FAMILIES[candidate.config.family].is_boosting


def _compute_similarity(first: ModelConfig, second: ModelConfig) -> float:
    has_same_features = SEARCHING_GENERATORS.isdisjoint(set(first.features) ^ set(second.features))
    return (first.family == second.family) + _FEATURE_SIMILARITY * has_same_features
