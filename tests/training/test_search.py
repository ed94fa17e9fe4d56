"""The search of a layer: the portfolio (default model configs), tuning trials and repeats.

*Backfill* is the extra folds that idle workers run while other workers finish a batch.
"""

import joblib
import numpy as np
import pandas as pd
import pytest
from faulty import Faulty
from helpers import (
    fit_tiny,
    get_leaderboard,
    get_reported_score,
    make_boosting_recipe,
    make_mixed_frame,
    make_textless_frame,
    make_tiny_recipe,
)
from sklearn.dummy import DummyClassifier

from autostack import Recipe
from autostack.training import provisional_blend


def count_trials(predictor):
    return (predictor.leaderboard()["source"] == "tuned").sum()


def test_default_recipe_with_enough_time_tunes_and_repeats_in_both_layers():
    # High learning rates shorten the fit, and do not affect which stages run.
    portfolio = Recipe.load(families=["lightgbm"]).get_layer_config(1).portfolio
    changes = {f"layer.1.portfolio.{name}.settings.learning_rate": 0.3 for name in portfolio}
    changes["layer.1.space.lightgbm.learning_rate"] = {"low": 0.2, "high": 0.3}
    recipe = Recipe.load(folds=3, trials=2, families=["lightgbm"], **changes)
    frame = make_textless_frame()
    leaderboard = fit_tiny(frame, recipe=recipe, time_limit=3600).leaderboard()
    for layer_number in (1, 2):
        scored = leaderboard[leaderboard["layer"] == layer_number].dropna(subset="score")
        assert set(scored["source"]) == {"portfolio", "tuned", "blend"}
        assert scored["repeats"].max() > 1


def test_tuning_stops_on_a_plateau_only_in_a_timed_fit(capsys):
    frame = make_textless_frame()
    continuous_space = {"layer.1.space.linear.penalty": {"low": 1.0, "high": 100.0}}
    recipe = make_tiny_recipe(trials=60, **continuous_space)
    timed = fit_tiny(frame, recipe=recipe, time_limit=3600, verbose=True)
    assert "Ending early, since the validation loss has stopped" in capsys.readouterr().err
    assert 15 <= count_trials(timed) < 60
    untimed = fit_tiny(frame, recipe=Recipe.load(recipe, trials=24), verbose=True)
    assert "Ending early" not in capsys.readouterr().err
    assert count_trials(untimed) == 24


def test_untimed_search_depends_on_the_seed_but_not_on_the_workers():
    frame = make_mixed_frame(row_count=200)
    recipe = make_boosting_recipe(layers=2, repeats=2, trials=2)

    def fit_and_predict(**options):
        return fit_tiny(frame, recipe=recipe, **options).predict_proba(frame)

    expected = fit_and_predict()
    pd.testing.assert_frame_equal(fit_and_predict(n_jobs=2), expected)
    with joblib.parallel_config(backend="threading"):
        pd.testing.assert_frame_equal(fit_and_predict(n_jobs=2), expected)
    assert not fit_and_predict(seed=1).equals(expected)


def test_idle_workers_run_backfill(tmp_path):
    """Threads simulate many workers. Only backfill repeats a bag that has no blend weight."""
    log_path = tmp_path / "log"
    recipe = make_tiny_recipe(repeats=2).with_estimator(DummyClassifier())
    recipe = recipe.with_estimator(Faulty("hang until released", log_path))

    def release_after_backfill(bag):
        if (bag.model, bag.repeats) == ("dummyclassifier_L1", 2):
            log_path.with_suffix(".released").touch()

    options = {"time_limit": 60, "n_jobs": 12, "callback": release_after_backfill}
    with joblib.parallel_config(backend="threading"):
        leaderboard = get_leaderboard(fit_tiny(make_textless_frame(), recipe=recipe, **options))
    assert leaderboard["repeats"]["dummyclassifier_L1"] == 2
    assert leaderboard["note"]["faulty_L1"] == ""


def test_tuning_starts_before_backfill_has_run_every_repeat():
    finished = []
    frame = make_textless_frame(row_count=100)
    recipe = make_tiny_recipe(families=["linear", "extra_trees"], repeats=12, trials=1)
    with joblib.parallel_config(backend="threading"):
        fit_tiny(frame, recipe=recipe, time_limit=600, n_jobs=12, callback=finished.append)
    first_trial_index = [bag.source for bag in finished].index("tuned")
    before_tuning = finished[:first_trial_index]
    assert max(bag.repeats for bag in before_tuning if "extra_trees" in bag.model) < 12


@pytest.mark.parametrize("curvature", [0, 1])
def test_trials_are_blended_only_if_they_improve_significantly(curvature):
    x, noise = np.random.default_rng(0).normal(size=(2, 400))
    frame = pd.DataFrame({"x": x, "y": x + curvature * x**2 + noise})
    layer = {
        "portfolio": {"linear": {"family": "linear", "settings": {"bins": 0}}},
        "space": {"linear": {"bins": {"choices": [0, 4, 8, 16]}}},
        "trials": 3,
    }
    leaderboard = fit_tiny(frame, recipe=Recipe(folds=3, layer={1: layer})).leaderboard()
    trials = leaderboard.query("source == 'tuned'").dropna(subset="score")
    assert len(trials) > 0
    assert (trials["weight"].sum() > 0) == bool(curvature)
    assert trials["note"].str.contains("not blended").all() == (not curvature)


@pytest.mark.parametrize("seed", range(3))
def test_score_history_is_comparable_with_the_final_score(seed):
    """On pure noise, a blend that is scored on the rows that fitted it would look better."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(150, 6)), columns=[*"abcdey"])
    recipe = Recipe.load(families=["linear", "kernel", "extra_trees"], folds=3, layers=1, repeats=1)
    predictor = fit_tiny(frame, recipe=Recipe.load(recipe, trials=4))
    seconds, scores = predictor._state.score_history.T
    assert len(scores) > 1
    assert (np.diff(seconds) >= 0).all()
    np.testing.assert_allclose(scores, get_reported_score(predictor), rtol=1e-4)


def test_provisional_score_of_a_long_time_series_is_cross_fitted(monkeypatch):
    """The best model changes between periods, so weights from all periods would look better."""
    monkeypatch.setattr(provisional_blend, "_MAX_CROSS_FIT_ROWS", 1_000)
    x, noise = np.random.default_rng(0).normal(size=(2, 2_400))
    days = np.arange(len(x))
    frame = pd.DataFrame({"day": days, "y": x})
    is_early = days < 1_800
    frame["a"] = x + noise * np.where(is_early, 0.2, 1)
    frame["b"] = x - noise * np.where(is_early, 0.8, 0.2)
    portfolio = {name: {"family": "external", "settings": {"columns": (name,)}} for name in "ab"}
    recipe = Recipe(folds=3, layer={1: {"portfolio": portfolio}})
    predictor = fit_tiny(frame, timestamp="day", recipe=recipe)
    _, scores = predictor._state.score_history.T
    assert len(scores) > 1
    np.testing.assert_allclose(scores, get_reported_score(predictor), rtol=0.02)
    assert set(predictor.leaderboard()["source"]) == {"external", "blend"}
