"""Hyperparameter tuning with Optuna."""

import math

import pytest
from helpers import (
    encode_frame,
    fit_bag,
    fit_tiny,
    make_mixed_frame,
    make_splits,
    make_textless_frame,
    make_tiny_recipe,
)

from autostack import Recipe
from autostack.recipe import ModelConfig
from autostack.training.bagging import CandidateState
from autostack.training.fold import LayerDataset
from autostack.training.tuning import StudyTuner, get_max_trial_count


@pytest.mark.parametrize("seed", range(3))
def test_no_trial_repeats_hyperparameters_that_were_tried(seed):
    finished = []
    frame = make_textless_frame(row_count=150)
    recipe = make_tiny_recipe(trials=20)
    predictor = fit_tiny(frame, recipe=recipe, seed=seed, callback=finished.append)
    # The linear search space is four choices of `bins`.
    assert 2 <= (predictor.leaderboard()["family"] == "linear").sum() <= 4
    assert len({bag.score for bag in finished}) == len(finished)


def test_study_starts_from_the_portfolio_and_prunes_only_worse_trials():
    matrix, target = encode_frame(make_mixed_frame())
    dataset = LayerDataset(matrix, target)
    repeats = make_splits(target)
    config = ModelConfig(family="lightgbm", steps=20, settings={"num_leaves": 500, "max_bin": 31})
    parent = fit_bag(dataset, config, repeats)
    space = Recipe.load().get_layer_config(1).space["lightgbm"]
    tuner = StudyTuner(space, [parent], fold_count=1, seed=0)
    (initial_trial,) = tuner.study.trials
    assert initial_trial.params["num_leaves"] == 128  # clipped to the search space
    assert initial_trial.value == parent.compute_initial_loss(1)
    first_fold = [repeats[0][:1]]
    for step_count, expected_state in ((1, CandidateState.PRUNED), (60, CandidateState.ACTIVE)):
        trial = tuner.ask(tuner.trial_count + 1)
        assert trial.config.settings["max_bin"] == 31
        trial_config = config.model_copy(update={"steps": step_count})
        trial.add_results(0, fit_bag(dataset, trial_config, first_fold).fold_results)
        tuner.tell(trial, may_prune=True)
        assert trial.state is expected_state


@pytest.mark.parametrize(
    ("trials", "layer_number", "budget_seconds", "earlier_count", "expected"),
    [
        (5, 1, 1e6, 3, 5),
        ("auto", 1, math.inf, 0, 40),
        ("auto", 2, math.inf, 0, 8),
        ("auto", 1, 50, 0, 40),
        ("auto", 1, 1100, 0, 100),
        ("auto", 1, 1e6, 30, 430),
    ],
)
def test_only_automatic_trials_grow_with_the_budget(
    *, trials, layer_number, budget_seconds, earlier_count, expected
):
    config = make_tiny_recipe(trials=None, **{"layer.1.trials": trials}).get_layer_config(1)
    assert get_max_trial_count(config, layer_number, budget_seconds, earlier_count) == expected
