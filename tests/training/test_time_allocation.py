"""Allocation of a time budget among candidates, the bags in training. Durations are synthetic."""

import math
from dataclasses import replace

import numpy as np
import pytest
from helpers import encode_frame, make_mixed_frame, make_splits

from autostack.recipe import ModelConfig
from autostack.training.bagging import Candidate, CrossValidationPlan
from autostack.training.fold import LayerDataset, fit_fold
from autostack.training.time_allocation import allocate_time_budget, estimate_bag_seconds


@pytest.fixture(scope="module")
def make_candidate():
    """A factory of candidates with 1 of 5 folds, whose 10 boosting rounds have not converged."""
    matrix, target = encode_frame(make_mixed_frame())
    cv_plan = CrossValidationPlan(LayerDataset(matrix, target), make_splits(target, folds=5))
    config = ModelConfig(family="lightgbm", steps=10)
    result = fit_fold(cv_plan.dataset, Candidate("lightgbm", config, cv_plan).create_task(0))

    def create_candidate(fold_seconds, *, hit_time_limit=False):
        candidate = Candidate("lightgbm", config, cv_plan)
        timed = replace(result, elapsed_seconds=fold_seconds, hit_time_limit=hit_time_limit)
        candidate.add_results(0, [timed])
        return candidate

    return create_candidate


@pytest.mark.parametrize("seed", range(20))
def test_allocation_fits_the_budget_and_extends_only_time_limited_folds(seed, make_candidate):
    rng = np.random.default_rng(seed)
    candidates = [
        make_candidate(rng.lognormal(), hit_time_limit=rng.random() < 0.5) for _ in range(8)
    ]
    weights = dict(zip(candidates, rng.dirichlet([0.3] * 8), strict=True))
    budget_seconds = 10 ** (seed / 7)
    factors = allocate_time_budget(
        weights, budget_seconds, max_fold_seconds=5, alternative_gain=0, diversity_gain=0
    )
    spent_seconds = sum(estimate_bag_seconds(c, factor) for c, factor in factors.items())
    assert spent_seconds <= budget_seconds * (1 + 1e-9)
    for candidate in candidates:
        if candidate not in factors:
            assert estimate_bag_seconds(candidate) > budget_seconds - spent_seconds
        elif factors[candidate] > 1:
            assert candidate.fold_results[0].hit_time_limit
            assert factors[candidate] * candidate.fold_seconds <= 5


def test_allocation_prefers_high_weight_and_unconverged_candidates(make_candidate):
    def allocate_seconds(weights, budget_seconds):
        return allocate_time_budget(
            weights, budget_seconds, math.inf, alternative_gain=0.002, diversity_gain=0
        )

    useful = make_candidate(1)
    unused = make_candidate(1)
    unconverged = make_candidate(1, hit_time_limit=True)
    assert allocate_seconds({unused: 0, useful: 0.5}, 5) == {useful: 1}
    assert list(allocate_seconds({unused: 0, useful: 0.5}, 500)) == [useful, unused]
    factors = allocate_seconds({useful: 0.5, unconverged: 0.5}, 100)
    assert factors[unconverged] > 10 * factors.get(useful, 1)


@pytest.mark.parametrize(("diversity_gain", "is_completed"), [(0, False), (0.3, True)])
def test_diverse_blend_completes_its_inputs_before_one_trains_longer(
    diversity_gain, is_completed, make_candidate
):
    converged, unconverged = make_candidate(1), make_candidate(1, hit_time_limit=True)
    weights = {converged: 0.4, unconverged: 0.6}
    factors = allocate_time_budget(weights, 12, math.inf, 0, diversity_gain)
    assert (converged in factors) == is_completed
