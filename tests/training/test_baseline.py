"""The fallback model of a fit whose time limit is too short for any other model."""

import itertools
import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import (
    ROOT,
    encode_frame,
    fit_bag,
    fit_tiny,
    make_mixed_frame,
    make_splits,
    make_textless_frame,
    run_python,
)
from sklearn.metrics import roc_auc_score

import autostack
from autostack.learners.base import EarlyStoppingMonitor
from autostack.recipe import ModelConfig
from autostack.training.bagging import Candidate, CrossValidationPlan
from autostack.training.baseline import should_use_baseline
from autostack.training.fold import LayerDataset, fit_fold
from autostack.training.splits import create_time_series_splits


def test_time_limit_shorter_than_the_preparation_gives_a_predictor_and_a_warning(caplog):
    frame = make_mixed_frame()
    predictor = autostack.fit(frame, "y", time_limit=0.001)
    assert "Time ran out" in caplog.text
    assert roc_auc_score(frame["y"], predictor.predict_proba(frame)["yes"]) > 0.6


def test_fit_defers_heavy_imports_and_the_baseline_needs_no_numba():
    script = """
import sys
from autostack import fit
assert not {"numpy", "pandas", "joblib"} & set(sys.modules)
from helpers import make_mixed_frame
print(fit(make_mixed_frame(), "y", time_limit=0.001, n_jobs=1).leaderboard()["model"].tolist())
assert "numba" not in sys.modules
"""
    process = run_python("-c", script, cwd=ROOT / "tests")
    assert process.returncode == 0, process.stderr
    assert "baseline_L1" in process.stdout


@pytest.mark.parametrize(("budget_seconds", "expected"), [(0, True), (math.inf, False)])
def test_baseline_replaces_only_models_that_time_left_worse(budget_seconds, expected):
    dataset = LayerDataset(*encode_frame(make_textless_frame(row_count=1_500)))
    cv_plan = CrossValidationPlan(dataset, make_splits(dataset.target))

    def fit_first_fold(name, seconds, **config):
        candidate = Candidate(name, ModelConfig(**config), cv_plan, seconds)
        candidate.add_results(0, [fit_fold(dataset, candidate.create_task(0))])
        return candidate

    baseline = fit_first_fold("baseline", math.inf, family="lightgbm", steps=60)
    net = fit_first_fold("net", budget_seconds, family="net", settings={"width": 8})
    assert should_use_baseline(baseline, [net]) == expected


@pytest.mark.parametrize(("step_count", "expected"), [(2, True), (35, False)])
def test_baseline_replaces_a_time_series_bag_only_if_it_is_far_worse(step_count, expected):
    x, noise = np.random.default_rng(0).normal(size=(2, 2_000))
    matrix, target = encode_frame(pd.DataFrame({"x": x, "y": x + 0.1 * noise}))
    dataset = LayerDataset(matrix, replace(target, times=np.arange(2_000)))
    repeats = [create_time_series_splits(dataset.target, fold_count=2, gap=0)]
    baseline = fit_bag(dataset, ModelConfig(family="lightgbm", steps=100), repeats)
    bag = fit_bag(dataset, ModelConfig(family="lightgbm", steps=step_count), repeats)
    bag.fold_results = [replace(result, hit_time_limit=True) for result in bag.fold_results]
    assert should_use_baseline(baseline, [bag]) == expected


def test_baseline_with_many_classes_is_no_worse_than_a_uniform_guess():
    rng = np.random.default_rng(0)
    codes = rng.integers(400, size=6_000)
    frame = pd.DataFrame(2 * rng.normal(size=(400, 4))[codes] + rng.normal(size=(6_000, 4)))
    frame = frame.add_prefix("x").assign(y=[f"c{code}" for code in codes])
    predictor = autostack.fit(frame[:5_000], "y", time_limit=0.001, n_jobs=1, verbose=False)
    assert predictor.evaluate(frame[5_000:])["log_loss"] < np.log(400) + 0.03


@pytest.mark.parametrize("constraints", [None, {"x": 1}])
def test_baseline_does_not_depend_on_the_clock(constraints, monkeypatch, caplog):
    x, z, noise = np.random.default_rng(0).normal(size=(3, 3_000))
    frame = pd.DataFrame({"x": x, "z": z, "y": 3 * x + noise})
    options = {"monotone_constraints": constraints, "time_limit": 0.001, "recipe": "fast"}
    expected = fit_tiny(frame, **options).predict(frame, model="baseline_L1")
    seconds = itertools.count(step=10)  # as under a heavy load
    monkeypatch.setattr(EarlyStoppingMonitor, "elapsed_seconds", property(lambda _: next(seconds)))
    predictor = fit_tiny(frame, **options)
    predictions = predictor.predict(frame, model="baseline_L1")
    pd.testing.assert_series_equal(predictions, expected)
    assert np.std(predictions - 3 * x) < 0.5
    validated_count = predictor.oof_predictions().count()
    assert f"The score comes from {validated_count:,} of the 3,000 rows" in caplog.text
