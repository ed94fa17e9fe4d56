"""The `validation` option: its rows select, weight and score the models, and never train them."""

import numpy as np
import pandas as pd
import pytest
from helpers import (
    PROBLEM_TYPES,
    fit_tiny,
    get_leaderboard,
    get_reported_score,
    make_boosting_recipe,
    make_mixed_frame,
    make_textless_frame,
    make_time_series_frame,
    make_tiny_recipe,
)
from sklearn.metrics import log_loss, root_mean_squared_error

import autostack


def make_fixed_recipe(**changes):
    """Return a recipe whose models do not depend on early stopping."""
    trees = {"family": "lightgbm", "steps": 20, "features": ["encoded", "arithmetic", "text"]}
    portfolio = {"trees": trees | {"log_label": True}, "linear": {"family": "linear", "steps": 4}}
    return autostack.Recipe(folds=3, layer={1: {"portfolio": portfolio}}, **changes)


@pytest.mark.parametrize("problem_type", PROBLEM_TYPES)
def test_bags_of_every_layer_are_scored_on_the_validation_table(problem_type):
    train, valid = (make_textless_frame(problem_type, seed=seed) for seed in (0, 1))
    recipe = make_boosting_recipe(layers=2, members=1000)  # keeps every fold model that is scored
    predictor = fit_tiny(train, validation=valid, recipe=recipe)
    scores = get_leaderboard(predictor)["score"].dropna()
    assert any(name.endswith("_L2") and not name.startswith("blend") for name in scores.index)
    for name, score in scores.items():
        if problem_type == "regression":
            expected = root_mean_squared_error(valid["y"], predictor.predict(valid, model=name))
        else:
            expected = log_loss(valid["y"], predictor.predict_proba(valid, model=name))
        is_exact = name.endswith("_L1") and name != "blend_L1"  # blend weights are cross-fitted
        assert score == pytest.approx(expected, rel=1e-4 if is_exact else 0.08)
    assert "on the validation table" in predictor.summary()


@pytest.mark.parametrize("changes", [{}, {"deploy": True}, {"resampling": "bootstrap"}])
def test_validation_rows_never_train(changes):
    train, valid = (make_mixed_frame("regression", seed=seed) for seed in (0, 1))
    other = make_mixed_frame("regression", 150, seed=2)
    other.loc[0, "y"] = 300  # a skewness that would select the logarithm of the label
    recipe = make_fixed_recipe(**changes)
    first, second = (
        fit_tiny(train, validation=table, recipe=recipe).predictions_by_model(valid)
        for table in (valid, other)
    )
    bags = first.columns.intersection(second.columns).difference(
        ["blend_L1", "student", "deployed"]
    )
    assert len(bags) >= 2
    pd.testing.assert_frame_equal(first[bags], second[bags], check_exact=True)


def test_validation_table_decides_the_weights():
    x, z = np.random.default_rng(0).uniform(-2, 2, (2, 900))
    frame = pd.DataFrame({"x": x, "z": z, "y": x + 2 * np.sign(x * z)})
    train, recipe = frame[:600], make_fixed_recipe()
    without_interaction = frame[600:].assign(y=x[600:])
    for valid, best in [(frame[600:], "trees_L1"), (without_interaction, "linear_L1")]:
        predictor = fit_tiny(train, validation=valid, recipe=recipe)
        assert get_leaderboard(predictor)["weight"].idxmax() == best


def test_saved_predictor_keeps_both_kinds_of_prediction(tmp_path):
    train, valid = make_textless_frame(), make_textless_frame(row_count=200, seed=1)
    valid.to_csv(tmp_path / "valid.csv", index=False)
    fit_tiny(train, validation=tmp_path / "valid.csv").save(tmp_path / "model", full=True)
    predictor = autostack.load(tmp_path / "model")
    oof = predictor.oof_predictions()
    assert oof.index.equals(train.index)
    assert log_loss(train["y"], oof) < 0.6
    rescored = predictor.leaderboard(metric="accuracy").set_index("model")["score"]
    assert rescored["linear_L1"] == pytest.approx(
        (predictor.predict(valid, model="linear_L1") == valid["y"]).mean()
    )
    assert "out of fold" in fit_tiny(train, recipe=predictor.recipe).summary()


def test_time_series_trains_on_all_rows_and_validates_on_the_table():
    frame = make_time_series_frame(900)
    is_late = frame["when"] >= "2023-10-01"
    predictor = fit_tiny(frame[~is_late], timestamp="when", validation=frame[is_late])
    expected = predictor.evaluate(frame[is_late], model="linear_L1")["rmse"]
    assert get_leaderboard(predictor).loc["linear_L1", "score"] == pytest.approx(expected, 1e-4)


def test_weights_and_exposure_apply_to_the_validation_table():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.uniform(0.2, 2, (600, 3)), columns=["x", "years", "w"])
    frame["y"] = rng.poisson(frame["x"] * frame["years"])
    predictor = fit_tiny(frame[:400], validation=frame[400:], exposure="years", weight="w")
    expected = predictor.evaluate(frame[400:], model="linear_L1")["poisson"]
    assert get_leaderboard(predictor).loc["linear_L1", "score"] == pytest.approx(expected, 1e-4)


def test_short_time_limit_still_scores_the_validation_table():
    train, valid = (make_textless_frame("regression", seed=seed) for seed in (0, 1))
    valid["y"] += 500
    predictor = fit_tiny(train, validation=valid, time_limit=0.01, recipe=make_tiny_recipe())
    assert get_reported_score(predictor) > 400


@pytest.mark.parametrize(
    ("transform", "options", "message"),
    [
        (lambda frame: frame.drop(columns="y"), {}, "validation table: .*label column 'y'"),
        (lambda frame: frame.drop(columns="size"), {}, "validation table: .*lacks columns"),
        (lambda frame: frame.drop(columns="count"), {"weight": "count"}, "no weight column"),
        (lambda frame: frame[:3], {}, "needs 5 rows"),
        (lambda frame: frame.assign(y="no"), {"metric": "roc_auc"}, "all have the same label"),
        (lambda frame: frame, {"folds": "count"}, "validation and folds"),
        (lambda frame: frame, {"timestamp": "count", "gap": 1}, "gap does not apply"),
    ],
)
def test_unusable_validation_table_is_refused(transform, options, message):
    valid = transform(make_textless_frame(seed=1))
    with pytest.raises(autostack.InputError, match=message):
        fit_tiny(make_textless_frame(), validation=valid, **options)
