"""The order in which a timed search starts the model configs of its portfolio."""

import numpy as np
import pytest
from helpers import encode_frame, make_mixed_frame, make_splits

from autostack import Recipe
from autostack.recipe import ModelConfig
from autostack.training.bagging import Candidate, CrossValidationPlan
from autostack.training.fold import LayerDataset, SubsampleLimits
from autostack.training.portfolio_order import select_next_candidates


@pytest.fixture(scope="module")
def cv_plan():
    matrix, target = encode_frame(make_mixed_frame())
    return CrossValidationPlan(LayerDataset(matrix, target), make_splits(target, folds=5))


def make_candidates(cv_plan, *families):
    return [Candidate(family, ModelConfig(family=family), cv_plan) for family in families]


@pytest.mark.parametrize("best_index", range(3))
def test_family_with_max_weight_goes_first(best_index, cv_plan):
    families = ("lightgbm", "net", "kernel")
    started, unstarted = make_candidates(cv_plan, *families), make_candidates(cv_plan, *families)
    selected = select_next_candidates(unstarted, started, {started[best_index]: 1.0}, 1)
    assert selected == [unstarted[best_index]]


def test_candidate_with_time_for_few_rows_goes_last(cv_plan):
    started, subsampled, complete = make_candidates(cv_plan, "net", "net", "net")
    subsampled.limits = SubsampleLimits(max_rows=100)
    selected = select_next_candidates([subsampled, complete], [started], {started: 1.0}, 2)
    assert selected == [complete, subsampled]


@pytest.mark.parametrize("seed", range(10))
def test_selection_is_distinct_and_keeps_the_recipe_order_without_weights(seed, cv_plan):
    rng = np.random.default_rng(seed)
    portfolio = Recipe.load().get_layer_config(1).portfolio
    candidates = [Candidate(name, config, cv_plan) for name, config in portfolio.items()]
    started_count, count = rng.integers(1, len(candidates), size=2)
    started, unstarted = candidates[:started_count], candidates[started_count:]
    weights = dict(zip(started, rng.dirichlet([0.3] * started_count), strict=True))
    selected = select_next_candidates(unstarted, started, weights, count)
    assert len(selected) == len(set(selected) & set(unstarted)) == min(count, len(unstarted))
    assert select_next_candidates(unstarted, started, {}, count) == unstarted[:count]


@pytest.mark.parametrize(("class_count", "expected_family"), [(3, "lightgbm"), (20, "net")])
def test_boosting_starts_later_with_many_classes(class_count, expected_family):
    matrix, target = encode_frame(
        make_mixed_frame().assign(y=[f"c{i % class_count}" for i in range(400)])
    )
    cv_plan = CrossValidationPlan(LayerDataset(matrix, target), make_splits(target, folds=5))
    (first,) = select_next_candidates(make_candidates(cv_plan, "lightgbm", "net"), [], {}, 1)
    assert first.config.family == expected_family
