"""Whole fits: the built-in recipes, failing models and time limits.

benchmarks/pressure.py measures whether fits keep their time limits.
"""

import sys

import numpy as np
import pandas as pd
import pytest
from helpers import (
    PROBLEM_TYPES,
    fit_tiny,
    get_leaderboard,
    make_mixed_frame,
    make_textless_frame,
    make_tiny_recipe,
)

from autostack import InputError, Recipe
from autostack.errors import TrainingError
from autostack.learners.base import EarlyStoppingMonitor
from autostack.training import cost_model, splits, time_allocation, trainer
from autostack.training.execution.deadline import get_default_time_limit

DIVERGING_NET = {"layer.1.portfolio.net.settings": {"learning_rate": 1.0, "weight_decay": 1e6}}


def count_validated_rows(predictor):
    return len(predictor.oof_predictions(model="blend_L1").dropna())


@pytest.mark.parametrize("problem_type", PROBLEM_TYPES)
@pytest.mark.parametrize("name", ["fast", "default", "compete", "bagging", "holdout"])
def test_every_recipe_fits_every_problem_type(name, problem_type):
    recipe = Recipe.load(name, folds=2, repeats=1, trials=1, families=["linear", "extra_trees"])
    predictor = fit_tiny(make_mixed_frame(problem_type, row_count=600), recipe=recipe)
    assert predictor.problem_type == problem_type
    scores = predictor.evaluate(make_mixed_frame(problem_type, seed=1))
    assert scores["r2"] > 0.75 if problem_type == "regression" else scores["roc_auc"] > 0.85
    leaderboard = predictor.leaderboard()
    assert set(leaderboard["layer"]) == set(range(1, recipe.layers + 1))
    layer_weights = leaderboard.groupby("layer")["weight"].sum()
    assert layer_weights[1] == pytest.approx(1)
    assert layer_weights.max() == pytest.approx(1)


@pytest.mark.parametrize("problem_type", PROBLEM_TYPES)
def test_every_model_of_the_compete_recipe_fits_six_rows(problem_type):
    labels = {
        "binary": list("aaaaab"),
        "multiclass": list("aabbbc"),
        "regression": np.arange(6) / 2,
    }[problem_type]
    frame = pd.DataFrame({"x": [1, 2, 3, 4, 5, 6], "kind": list("uuvvuv"), "y": labels})
    recipe = Recipe.load("compete", repeats=1, trials=0, folds=3, layers=2)
    predictor = fit_tiny(frame, recipe=recipe)
    assert not predictor.leaderboard()["note"].str.contains("failed").any()
    assert predictor.predict(frame).notna().all()


def test_family_that_is_not_installed_raises_before_training(monkeypatch):
    monkeypatch.setitem(sys.modules, "catboost", None)
    with pytest.raises(InputError, match="pip install catboost"):
        fit_tiny(make_textless_frame(), recipe=make_tiny_recipe(families=["linear", "catboost"]))


def test_failing_model_does_not_affect_the_other_models(caplog):
    recipe = make_tiny_recipe(families=["linear", "net"], **DIVERGING_NET)
    leaderboard = get_leaderboard(fit_tiny(make_textless_frame(), recipe=recipe))
    assert leaderboard["note"]["net_L1"].startswith("failed")
    assert leaderboard["weight"]["linear_L1"] == 1
    assert "net_L1 failed" in caplog.text


def test_fit_raises_training_error_if_every_model_fails():
    recipe = make_tiny_recipe(families=["net"], **DIVERGING_NET)
    with pytest.raises(TrainingError, match="No model could be fitted: net_L1 failed"):
        fit_tiny(make_textless_frame(), recipe=recipe)


def test_default_time_limit_rises_with_the_row_count():
    row_counts = (100, 10_000, 200_000, 10_000_000)
    assert [get_default_time_limit(count, 20) for count in row_counts] == [30, 30, 180, 600]


def test_early_finish_is_explained_unless_the_fit_is_a_replay(capsys):
    frame = make_textless_frame()
    predictor = fit_tiny(frame, time_limit=3600, verbose=True)
    assert "the recipe has no more useful work" in capsys.readouterr().err
    fit_tiny(frame, recipe=predictor.recipe, time_limit=3600, verbose=True)
    assert "Ending early" not in capsys.readouterr().err


@pytest.mark.parametrize("name", ["default", "deploy"])
def test_time_limit_too_short_for_kfold_uses_a_single_holdout(name, monkeypatch, caplog, tmp_path):
    """Patched constants force the holdout, so that the result does not depend on CPU speed."""
    frame = make_mixed_frame(row_count=400)
    recipe = Recipe.load(name, families=["linear"], trials=0, repeats=2)
    options = {"recipe": recipe, "time_limit": 600, "checkpoint": tmp_path / "checkpoint"}
    with monkeypatch.context() as patch:
        patch.setattr(cost_model, "_MAX_FINALIZATION_FRACTION", 0)
        patch.setattr(splits, "_MAX_SINGLE_HOLDOUT_ROWS", 40)
        predictor = fit_tiny(frame, **options)
    assert "Each model was fitted once, and validated on 40 rows" in caplog.text
    assert count_validated_rows(predictor) == 40
    stack = predictor.leaderboard().query("model not in ['student', 'deployed']")
    assert set(stack["layer"]) == {1}
    assert predictor.evaluate(make_mixed_frame(seed=1))["roc_auc"] > 0.9
    # Neither a replay nor a fit that resumes from the checkpoint inherits the holdout.
    assert count_validated_rows(fit_tiny(frame, recipe=predictor.recipe)) == len(frame)
    assert count_validated_rows(fit_tiny(frame, **options)) == len(frame)


@pytest.mark.parametrize("seed", range(4))
def test_single_holdout_validates_on_one_group_if_there_are_few(seed, monkeypatch):
    monkeypatch.setattr(cost_model, "_MAX_FINALIZATION_FRACTION", 0)
    frame = make_textless_frame("regression", row_count=300).assign(site=np.arange(300) % 3)
    recipe = Recipe.load(families=["linear"], trials=0)
    predictor = fit_tiny(frame, recipe=recipe, time_limit=600, group="site", seed=seed)
    assert frame["site"][predictor.oof_predictions().notna()].nunique() == 1


def test_incomplete_bag_warns_that_out_of_fold_predictions_are_missing(monkeypatch, caplog):
    """The patched estimate leaves no time for the second fold, as a heavy load does."""
    monkeypatch.setattr(time_allocation, "SAFETY_FACTOR", 1e9)
    predictor = fit_tiny(make_textless_frame(), recipe=make_tiny_recipe(folds=2), time_limit=600)
    assert count_validated_rows(predictor) == 200
    assert "predictions of the rows in the remaining folds are NaN" in caplog.text
    assert "The score comes from 200 of the 400 rows" in caplog.text


@pytest.mark.parametrize(("affordable_rounds", "is_unconverged"), [(40, True), (300, False)])
def test_bag_that_time_stops_far_from_convergence_gets_a_note_and_a_warning(
    affordable_rounds, is_unconverged, monkeypatch, caplog
):
    iterate_steps = EarlyStoppingMonitor.iterate_steps

    def iterate_affordable_steps(monitor, *arguments, **keywords):
        """End the time budget at a fixed round, whatever the CPU speed."""
        for step_count in iterate_steps(monitor, *arguments, **keywords):
            yield step_count
            if step_count >= affordable_rounds:
                monitor.hit_time_limit = True
                return

    monkeypatch.setattr(EarlyStoppingMonitor, "iterate_steps", iterate_affordable_steps)
    monkeypatch.setattr(trainer, "fit_baseline", lambda *_: None)  # it would replace the bag
    config = {"family": "lightgbm", "steps": 1_000, "settings": {"learning_rate": 0.03}}
    recipe = Recipe(folds=2, layer={1: {"portfolio": {"trees": config}}})
    x = np.random.default_rng(0).uniform(-3, 3, 400)
    predictor = fit_tiny(pd.DataFrame({"x": x, "y": np.cos(x)}), recipe=recipe, time_limit=600)
    note = get_leaderboard(predictor).loc["trees_L1", "note"]
    assert ("still falling steeply" in note) == is_unconverged
    assert ("for trees_L1, with 100% of the weight" in caplog.text) == is_unconverged
    assert ("higher time_limit" in caplog.text) == is_unconverged
