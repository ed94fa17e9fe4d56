"""Tests of how the `metric` argument is resolved and validated against the label."""

import numpy as np
import pandas as pd
import pytest
from helpers import fit_tiny, make_mixed_frame
from sklearn.metrics import cohen_kappa_score, get_scorer, make_scorer

import autostack
from autostack import InputError
from autostack.cli.outputs import save_on_interrupt
from autostack.errors import UndefinedScoreError
from autostack.metrics import get_builtin_metric


def test_get_builtin_metric_accepts_aliases_in_any_case():
    assert get_builtin_metric("neg_root_mean_squared_error") is get_builtin_metric("RMSE")


@pytest.mark.parametrize(
    ("metric", "label_offset", "message"),
    [
        ("acuracy", 0, "Did you mean 'accuracy'"),
        ("pinball:90", 0, "between 0 and 1"),
        ("map@k", 0, "positive integer"),
        ("map@0", 0, "positive integer"),
        ("rmsle", -3.5, "labels of 0 or more"),
        ("mape", -3.5, "some labels are 0"),
        ("accuracy", 0, "is for binary or multiclass labels, but 'y' is regression"),
        ("neg_brier_score", 0, "cannot score this regression label"),
        (5, 0, "a name or a scikit-learn scorer"),
    ],
)
def test_fit_rejects_invalid_metric(metric, label_offset, message):
    frame = pd.DataFrame({"x": np.arange(50) % 7, "y": np.arange(50) / 2 + label_offset})
    with pytest.raises(InputError, match=message):
        fit_tiny(frame, metric=metric, problem_type="regression")


def test_quadratic_kappa_uses_order_of_ordered_categorical():
    train, test = (make_mixed_frame("multiclass", seed=seed) for seed in (0, 1))
    new_names = {"low": "low", "mid": "medium", "top": "high"}  # not in alphabetical order
    for frame in (train, test):
        frame["y"] = pd.Categorical(frame["y"].map(new_names), [*new_names.values()], ordered=True)
    predictor = fit_tiny(train, metric="qwk")
    predicted_codes = predictor.predict(test).cat.codes
    expected = cohen_kappa_score(test["y"].cat.codes, predicted_codes, weights="quadratic")
    assert predictor.evaluate(test)["quadratic_kappa"] == pytest.approx(expected)
    with pytest.raises(InputError, match="ordered classes"):
        fit_tiny(train.astype({"y": str}), metric="qwk")


def test_weighted_kappa_requires_ordered_classes():
    frame = make_mixed_frame("multiclass")[["size", "member", "y"]]
    unordered_predictor = fit_tiny(frame, metric=make_scorer(cohen_kappa_score))
    assert "quadratic_kappa" not in unordered_predictor.evaluate(frame[:99])
    for metric in ("qwk", make_scorer(cohen_kappa_score, weights="linear")):
        with pytest.raises(InputError, match="needs ordered classes"):
            unordered_predictor.evaluate(frame[:99], metric=metric)
    frame["y"] = pd.Categorical(frame["y"], ordered=True)
    assert fit_tiny(frame).evaluate(frame[:99])["quadratic_kappa"] > 0.5


@pytest.mark.parametrize("name", ["pinball:0.00001", "pinball:1e-05"])
def test_pinball_name_of_a_small_quantile_resolves(name):
    metric = get_builtin_metric(name)
    assert (metric.name, metric.quantile) == ("pinball:0.00001", 1e-5)


@pytest.mark.parametrize("loss", ["poisson_deviance", "gamma_deviance", "squared_log_error"])
def test_scorer_that_needs_positive_predictions_has_a_finite_score(loss):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(400, 2)), columns=["a", "b"]).eval("y = exp(a + b - 1)")
    if loss == "poisson_deviance":
        frame["y"] = rng.poisson(frame["y"])
    name = f"neg_mean_{loss}"
    train, test = frame[:200], frame[200:]
    predictor = fit_tiny(train, metric=name)
    assert np.isfinite(predictor.leaderboard()["score"]).all()
    expected = -get_scorer(name)._score_func(test["y"], predictor.predict(test))
    assert predictor.evaluate(test)[name] == pytest.approx(expected)


def test_metric_that_is_undefined_on_the_validation_rows_is_rejected_before_training():
    frame = pd.DataFrame({"day": np.arange(100) // 2, "y": np.arange(100) < 10})
    bags = []
    with pytest.raises(InputError, match="'roc_auc' is nan on the 60 validation rows, which all"):
        fit_tiny(frame, metric="roc_auc", timestamp="day", callback=bags.append)
    with pytest.raises(InputError, match="'scorer:<lambda>' is nan on the 100 validation rows"):
        fit_tiny(frame, metric=make_scorer(lambda *_: np.nan), callback=bags.append)
    assert not bags


def test_nan_score_after_training_raises_and_keeps_the_predictor(tmp_path):
    bags = []
    scorer = make_scorer(lambda *_: np.nan if bags else 0.0)
    frame = make_mixed_frame("regression", 100)[["size", "y"]]
    with pytest.raises(UndefinedScoreError, match="is NaN"), save_on_interrupt(tmp_path / "model"):
        fit_tiny(frame, metric=scorer, callback=bags.append)
    assert autostack.load(tmp_path / "model").predict(frame).corr(frame["y"]) > 0.5
