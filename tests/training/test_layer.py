"""Finalization of a layer: its blend (weighted average), its scores, and refitting on all rows.

The *lower blend* is the previous layer's blend. OOF means out-of-fold.
"""

import numpy as np
import pandas as pd
import pytest
from helpers import (
    fit_tiny,
    get_leaderboard,
    make_boosting_recipe,
    make_mixed_frame,
    make_textless_frame,
    make_time_series_frame,
    make_tiny_recipe,
)
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import TimeSeriesSplit

from autostack import Recipe
from autostack.training import bagging


def make_residual_recipe(step_count=60, **fields):
    """Return a recipe with a purely linear layer 1, and LightGBM on its residuals in layer 2."""
    linear = {"family": "linear", "settings": {"bins": 0}}
    lightgbm = {"family": "lightgbm", "start": "blend", "steps": step_count}
    layers = {1: {"portfolio": {"linear": linear}}, 2: {"portfolio": {"lightgbm": lightgbm}}}
    return Recipe(layers=2, layer=layers, **fields)


@pytest.fixture(scope="module")
def linear_frame():
    return make_time_series_frame()[["when", "x", "y"]]


@pytest.fixture(scope="module")
def two_layer_predictor(linear_frame):
    """A time-series fit in which layer 2 has nothing to add to layer 1."""
    return fit_tiny(linear_frame, timestamp="when", recipe=make_tiny_recipe(layers=2, folds=4))


@pytest.mark.parametrize("resampling", ["kfold", "bootstrap", "holdout"])
def test_leaderboard_scores_are_those_of_the_oof_predictions(resampling):
    frame = make_textless_frame().set_axis(np.arange(400)[::-1] * 3)
    frame.loc[frame.index[:5], "y"] = None
    predictor = fit_tiny(frame, recipe=make_tiny_recipe(resampling=resampling, layers=2))
    assert predictor.oof_predictions().index.equals(frame.index)
    for model, score in get_leaderboard(predictor)["score"].items():
        predictions = predictor.oof_predictions(model=model).dropna()
        actual = log_loss(frame["y"][predictions.index], predictions)
        assert actual == pytest.approx(score, abs=1e-5)
    is_validated = predictor.oof_predictions()["yes"].notna()
    assert not is_validated.iloc[:5].any()
    assert is_validated.iloc[5:].all() == (resampling == "kfold")


def test_metric_sets_the_threshold_that_predict_uses():
    frame = make_mixed_frame(row_count=1000).drop(columns="size")
    frame = frame[(frame["y"] == "no") | (frame.index % 5 == 0)]
    predictor = fit_tiny(frame, metric="balanced_accuracy")
    assert predictor.threshold < 0.3
    for threshold in (predictor.threshold, 0.6):
        predictor.threshold = threshold
        expected = predictor.predict_proba(frame)["yes"] >= threshold
        assert (predictor.predict(frame) == "yes").tolist() == expected.tolist()


def test_skip_connection_recovers_an_interaction_that_layer_1_cannot_represent():
    values = np.random.default_rng(0).normal(size=(3000, 6))
    frame = pd.DataFrame(values, columns=list("abcdef"))
    frame["y"] = frame["a"] * frame["b"] + 0.3 * frame["c"] > 0
    train, test = frame[:2000], frame[2000:]
    scores = {}
    for skip_connection in (True, False):
        recipe = make_residual_recipe(None, folds=2, skip_connection=skip_connection)
        predictor = fit_tiny(train, recipe=recipe)
        assert predictor.evaluate(test, model="blend_L1")["roc_auc"] < 0.8
        scores[skip_connection] = predictor.evaluate(test)["roc_auc"]
    assert scores[True] > 0.97
    assert scores[False] < 0.8


def test_with_hundreds_of_classes_layer_2_gets_only_the_features_and_the_lower_blend():
    rng = np.random.default_rng(0)
    labels = np.arange(1500) % 300
    frame = pd.DataFrame(3 * rng.normal(size=(300, 8))[labels] + rng.normal(size=(1500, 8)))
    steps = {"layer.1.portfolio.net.steps": 300, "layer.2.portfolio.net.steps": 10}
    recipe = make_tiny_recipe(layers=2, families=["net"], **steps)
    predictor = fit_tiny(frame.assign(y=labels), recipe=recipe, problem_type="multiclass")
    fold_model = predictor._state.stack.layers[1].bags["net_L2"].fold_models[0]
    assert fold_model.components[-1].encoder.column_indices.max() < 8 + 300
    assert (predictor.predict(frame) == labels).mean() > 0.8


@pytest.mark.parametrize(
    ("changes", "options", "is_guaranteed"),
    [
        ({}, {}, True),
        ({"resampling": "bootstrap"}, {}, True),
        ({"resampling": "holdout"}, {}, False),
        ({"combine": "vote"}, {}, False),
        ({}, {"timestamp": "order"}, False),
        ({}, {"folds": TimeSeriesSplit(4)}, False),
    ],
)
def test_guaranteed_weight_applies_only_where_oof_scores_are_pessimistic(
    changes, options, is_guaranteed
):
    frame = make_textless_frame(row_count=900)
    frame["order"] = np.arange(900)
    guarantee = {"layer.2.portfolio.lightgbm.least_weight": 0.4}
    recipe = make_boosting_recipe(layers=2, **guarantee, **changes)
    leaderboard = get_leaderboard(fit_tiny(frame, recipe=recipe, **options))
    assert ("fixed weight" in leaderboard["note"]["blend_L2"]) == is_guaranteed
    assert leaderboard["weight"]["lightgbm_L2"] >= 0.35 * is_guaranteed


def test_bag_that_feeds_an_upper_layer_shows_its_weight():
    x = np.random.default_rng(0).normal(size=1000)
    frame = pd.DataFrame({"x": x, "y": x + x**2})
    weights = get_leaderboard(fit_tiny(frame, recipe=make_residual_recipe(folds=3)))["weight"]
    assert weights[["linear_L1", "lightgbm_L2"]].tolist() == [1, 1]


def test_layer_that_reuses_the_lower_blend_loses_no_oof_rows(linear_frame, two_layer_predictor):
    assert "reuses blend_L1, since" in get_leaderboard(two_layer_predictor)["note"]["blend_L2"]
    one_layer = fit_tiny(linear_frame, timestamp="when", recipe=make_tiny_recipe(folds=4))
    expected = one_layer.oof_predictions()
    pd.testing.assert_series_equal(two_layer_predictor.oof_predictions(), expected)
    replayed = fit_tiny(linear_frame, recipe=two_layer_predictor.recipe)
    assert get_leaderboard(replayed)["note"]["blend_L2"].endswith("reuses blend_L1")


def test_bag_scored_on_fewer_rows_notes_the_lower_blend_score(linear_frame, two_layer_predictor):
    predictor = two_layer_predictor
    rows = predictor.oof_predictions(model="linear_L2").dropna().index
    errors = linear_frame["y"][rows] - predictor.oof_predictions(model="blend_L1")[rows]
    prefix, _, score_text = get_leaderboard(predictor)["note"]["linear_L2"].rpartition(" ")
    assert prefix == "scored on fewer rows, on which blend_L1 scores"
    assert float(score_text) == pytest.approx((errors**2).mean() ** 0.5, rel=1e-3)
    kfold = fit_tiny(linear_frame, recipe=make_tiny_recipe(layers=2, folds=4))
    assert not kfold.leaderboard()["note"].str.contains("fewer").any()


@pytest.mark.parametrize(("last_curvature", "is_used"), [(1, True), (-0.2, False)])
def test_time_series_layer_must_improve_on_every_period(last_curvature, is_used):
    days = np.arange(3000)
    x = np.random.default_rng(0).normal(size=3000)
    curvature = np.where(days < 2700, 1, last_curvature)
    frame = pd.DataFrame({"day": days, "x": x, "y": x + curvature * (x**2 - 1)})
    predictor = fit_tiny(frame, timestamp="day", ignore="day", recipe=make_residual_recipe(folds=6))
    leaderboard = get_leaderboard(predictor)
    assert leaderboard["score"]["lightgbm_L2"] < leaderboard["score"]["blend_L1"]
    assert (leaderboard["weight"]["lightgbm_L2"] > 0) == is_used


@pytest.mark.parametrize("metric", ["roc_auc", "average_precision", "f1"])
def test_period_without_positives_does_not_disqualify_the_upper_layer(metric):
    rng = np.random.default_rng(0)
    days = np.arange(4000)
    x = rng.normal(size=4000)
    is_positive = rng.logistic(size=4000) < 3 * x**2 + 0.3 * x - 5
    frame = pd.DataFrame({"day": days, "x": x, "y": is_positive & (days < 3600)})
    recipe = make_residual_recipe(folds=6)
    predictor = fit_tiny(frame, timestamp="day", ignore="day", recipe=recipe, metric=metric)
    assert roc_auc_score(is_positive, predictor.predict_proba(frame, model="blend_L1")[True]) < 0.6
    assert roc_auc_score(is_positive, predictor.predict_proba(frame)[True]) > 0.8


@pytest.mark.parametrize("order_source", ["timestamp", "splitter", "indices"])
def test_drift_between_periods_does_not_shrink_the_blend(order_source):
    """The offset alternates by period, so shrinking to the mean would lower the OOF loss."""
    days = np.arange(2000)
    x = np.random.default_rng(0).normal(size=2000)
    offsets = np.array([20, -20, 20, -20])[days // 500]
    frame = pd.DataFrame({"day": days, "x": x, "y": 5 * x + offsets})
    splitter = TimeSeriesSplit(3)
    options = {"timestamp": "day"} if order_source == "timestamp" else {"folds": splitter}
    if order_source == "indices":  # into a table that is not sorted by time
        frame = frame.sample(frac=1, random_state=0)
        order = np.argsort(frame["day"].to_numpy())
        options = {"folds": [(order[train], order[test]) for train, test in splitter.split(frame)]}
    predictor = fit_tiny(frame, ignore="day", **options)
    expected = predictor.predict(frame, model="linear_L1")
    np.testing.assert_allclose(predictor.predict(frame), expected, atol=1e-3)


def test_refit_that_is_slower_than_estimated_gets_the_remaining_time(monkeypatch, caplog):
    monkeypatch.setattr(bagging, "_REFIT_TIME_FACTOR", 1e-9)
    frame = make_time_series_frame(600)
    layer = {"portfolio": {"trees": {"family": "lightgbm", "steps": 200}}}
    recipe = Recipe(folds=3, layers=1, layer={1: layer})
    timed = fit_tiny(frame, timestamp="when", recipe=recipe, time_limit=600)
    untimed = fit_tiny(frame, timestamp="when", recipe=recipe, time_limit=None)
    assert "not refitted" not in caplog.text
    np.testing.assert_allclose(timed.predict(frame), untimed.predict(frame))
