"""Greedy allocation of a time budget among partially cross-validated models (*candidates*).

A candidate can get its remaining folds, and then a longer training time per fold. Each upgrade has
an estimated *gain*: the relative reduction in the loss of the layer's *blend*, which is the
weighted average of the candidates. Upgrades are selected in order of gain per second.

A *repeat* is one pass over all cross-validation folds, and a candidate's *bag* is the set of its
fold models. A *batch* is a group of folds that the search submits together and then waits for.
"""

import math
from typing import NamedTuple

from autostack.training.bagging import Candidate, Weights
from autostack.training.execution.deadline import Deadline

SAFETY_FACTOR = 1.1  # multiplies the measured duration of a fold
_MIN_BACKFILL_WORKERS = 4  # with fewer idle workers, backfill would delay the next batch
_BASE_WEIGHT = 0.01  # lets backfill rank the candidates whose blend weight is 0
# Heuristics that were set on the development tables of benchmarks/arena.py.
_GAIN_PER_WEIGHT = 0.01  # from completing a candidate, per unit of its blend weight
_WEIGHT_ERROR_FACTOR = 1.0  # divided by sqrt(validation rows), the uncertainty of a blend weight
_TIME_GROWTH_FACTOR = 1.2  # each upgrade multiplies the time per fold by this
_GAIN_DECAY_EXPONENT = 0.7  # the gain of a further upgrade falls with this power of the time


class _Upgrade(NamedTuple):
    gain: float
    cost_seconds: float
    time_factor: float  # new time per fold divided by the measured time per fold


def allocate_time_budget(
    weights: Weights,
    budget_seconds: float,
    max_fold_seconds: float,
    alternative_gain: float,
    diversity_gain: float,
) -> dict[Candidate, float]:
    """Choose which candidates to complete, and which of those to train for longer.

    Args:
        weights: Each candidate's weight in the provisional blend.
        budget_seconds: Available time, summed over all workers.
        max_fold_seconds: No fold is extended beyond this duration.
        alternative_gain: The total gain that later search stages expect from the unspent budget.
            An upgrade needs `gain / cost > alternative_gain / budget_seconds`.
        diversity_gain: The blend's relative loss reduction over the weighted mean loss of its
            inputs. The higher it is, the more an input that is left out costs.

    Returns:
        The selected candidates, most valuable first, each with the factor (1 or more) by which to
        multiply its time per fold.
    """
    time_factors: dict[Candidate, float] = {}
    while True:
        upgrades = {}
        for candidate, weight in weights.items():
            upgrade = _get_next_upgrade(
                candidate, weight, time_factors.get(candidate), diversity_gain
            )
            gain, cost, factor = upgrade
            is_worthwhile = gain * budget_seconds > alternative_gain * cost
            is_short_enough = factor == 1 or factor * candidate.fold_seconds <= max_fold_seconds
            if cost <= budget_seconds and is_worthwhile and is_short_enough:
                upgrades[candidate] = upgrade
        if not upgrades:
            return time_factors
        best = max(upgrades, key=lambda c: upgrades[c].gain / upgrades[c].cost_seconds)
        time_factors[best] = upgrades[best].time_factor
        budget_seconds -= upgrades[best].cost_seconds


def select_backfill(
    candidates: list[Candidate], weights: Weights, idle_count: int, deadline: Deadline
) -> dict[Candidate, range]:
    """Choose extra folds for workers that would otherwise idle until the current batch ends.

    `candidate.next_folds` are the folds that its first unfinished repeat lacks: the rest of a
    partial repeat, or else a whole new one. Its priority is
    `(weight + _BASE_WEIGHT) / (1 + completed repeats) ** 2`, so each further repeat is worth less.
    A candidate's `config.repeats`, if set, caps its repeats.

    Args:
        candidates: The candidates that have results and no running folds.
        weights: Each candidate's weight in the provisional blend.
        idle_count: Number of idle workers.
        deadline: When the folds must have finished.

    Returns:
        The candidate with the highest priority among those that need at most two folds per idle
        worker, with its `next_folds`; or an empty dict.
    """
    if idle_count < _MIN_BACKFILL_WORKERS:
        return {}
    priorities = {}
    for candidate in candidates:
        folds_per_worker = math.ceil(len(candidate.next_folds) / idle_count)
        seconds = folds_per_worker * candidate.fold_seconds * SAFETY_FACTOR
        may_repeat = candidate.repeat_count < (candidate.config.repeats or math.inf)
        if 0 < folds_per_worker <= 2 and may_repeat and seconds <= deadline.remaining_seconds:
            weight = weights.get(candidate, 0.0) + _BASE_WEIGHT
            priorities[candidate] = weight / (1 + candidate.repeat_count) ** 2
    best = max(priorities, key=priorities.__getitem__, default=None)
    return {best: best.next_folds} if best else {}


def estimate_bag_seconds(candidate: Candidate, time_factor: float = 1.0) -> float:
    """Estimate the time to complete a candidate's first cross-validation repeat.

    Args:
        candidate: A candidate with at least one fold result.
        time_factor: Multiplies its time per fold. Above 1, its finished folds must run again.

    Returns:
        Seconds, summed over the folds.
    """
    reused_count = len(candidate.fold_results) if time_factor == 1 else 0
    fold_count = candidate.cv_plan.fold_count - reused_count
    return fold_count * time_factor * candidate.fold_seconds * SAFETY_FACTOR


def _get_next_upgrade(
    candidate: Candidate, weight: float, time_factor: float | None, diversity_gain: float
) -> _Upgrade:
    """Return the completion of an unselected candidate (`time_factor` None), else longer folds.

    Completion gains `_GAIN_PER_WEIGHT * (weight + _WEIGHT_ERROR_FACTOR / sqrt(validation rows))`.
    The second term is an optimism bonus: a weight that was estimated on few rows may really be
    higher, even if it is 0 now. Completion also gains `weight * diversity_gain`.

    `second_half_gain` is the relative loss reduction from the last doubling of its training steps.
    Longer folds are expected to give the same per doubling of their time, with diminishing returns.
    """
    if time_factor is None:
        row_count = sum(result.validation_row_count for result in candidate.fold_results)
        optimistic_weight = weight + _WEIGHT_ERROR_FACTOR / math.sqrt(row_count)
        gain = _GAIN_PER_WEIGHT * optimistic_weight + weight * diversity_gain
        return _Upgrade(gain, estimate_bag_seconds(candidate), 1.0)
    factor = time_factor * _TIME_GROWTH_FACTOR
    gain = weight * candidate.second_half_gain * math.log2(_TIME_GROWTH_FACTOR)
    cost = estimate_bag_seconds(candidate, factor) - estimate_bag_seconds(candidate, time_factor)
    return _Upgrade(gain / factor**_GAIN_DECAY_EXPONENT, cost, factor)
