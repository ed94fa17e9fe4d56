"""Tests that a metric selects the training loss and the decision rule."""

import numpy as np
import pandas as pd
import pytest
from helpers import fit_tiny, make_tiny_recipe
from sklearn.metrics import fbeta_score

from autostack import Recipe


def make_lognormal_frame(row_count, seed):
    """Make a table with a log-normal label, for which the optimal prediction differs by metric."""
    x, noise = np.random.default_rng(seed).normal(size=(2, row_count))
    return pd.DataFrame({"x": x, "y": np.exp(5 + x / 2 + 0.8 * noise)})


# Offsets from the conditional mean of log(y), for sigma = 0.8: sigma² / 2 for the mean, 0 for the
# median, -sigma² for the percentage error, and 1.28 sigma for the 0.9 quantile.
@pytest.mark.parametrize("family", ["lightgbm", "linear", "net", "kernel"])
@pytest.mark.parametrize(
    ("metric", "expected_offset"),
    [("rmse", 0.32), ("mae", 0), ("rmsle", 0), ("mape", -0.64), ("pinball:0.9", 1.025)],
)
def test_training_loss_yields_optimal_prediction_for_metric(metric, expected_offset, family):
    recipe = Recipe(folds=2, layer={1: {"portfolio": {"model": {"family": family}}}})
    predictor = fit_tiny(make_lognormal_frame(2500, seed=0), metric=metric, recipe=recipe)
    test = make_lognormal_frame(1000, seed=1)
    log_predictions = np.log(predictor.predict(test, model="model_L1").clip(1))
    offset = np.median(log_predictions - 5 - test["x"] / 2)
    assert offset == pytest.approx(expected_offset, abs=0.15)


@pytest.mark.parametrize("metric", ["balanced_accuracy", "quadratic_kappa"])
def test_multiclass_decision_rule_improves_metric(metric):
    train, test = (
        frame.assign(y=np.digitize(np.log(frame["y"]), [3.6, 4.3, 5.8, 6.5]))
        for frame in (make_lognormal_frame(3000, seed=0), make_lognormal_frame(3000, seed=1))
    )
    baseline_score = fit_tiny(train, metric="accuracy").evaluate(test)[metric]
    tuned_score = fit_tiny(train, metric=metric).evaluate(test)[metric]
    assert tuned_score > baseline_score + 0.08


@pytest.mark.parametrize(("metric", "beta"), [("precision", 0.5), ("recall", 2)])
def test_precision_and_recall_tune_the_threshold_for_an_f_score(metric, beta):
    frame = make_lognormal_frame(2000, seed=0).eval("y = y > 300")
    predictor = fit_tiny(frame, metric=metric)
    probabilities = predictor.oof_predictions()[True]
    thresholds = [predictor.threshold, *np.arange(0.05, 1, 0.05)]
    scores = [fbeta_score(frame["y"], probabilities >= value, beta=beta) for value in thresholds]
    assert scores[0] > max(scores) - 0.01
    assert 0.05 < predictor.predict(frame).mean() < 0.8


def test_mae_loss_is_robust_to_label_outlier():
    x, noise = np.random.default_rng(0).normal(size=(2, 2000))
    frame = pd.DataFrame({"x": x, "y": 10 + 3 * x + 0.3 * noise})
    frame.loc[0, "y"] = 999_999
    predictor = fit_tiny(frame[:1000], metric="mae", recipe=make_tiny_recipe(families=["lightgbm"]))
    assert predictor.evaluate(frame[1000:])["mae"] < 0.3
