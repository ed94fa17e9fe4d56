"""Fitting one fold: generated features, masked time proxies and the time budget."""

import time

import numpy as np
import pandas as pd
import pytest
from helpers import (
    encode_frame,
    fit_tiny,
    make_mixed_frame,
    make_splits,
    make_time_series_frame,
    make_tiny_recipe,
)

from autostack import Recipe
from autostack.features import FEATURE_GENERATORS
from autostack.learners.base import EarlyStoppingMonitor
from autostack.recipe import ModelConfig
from autostack.training.fold import FoldTask, LayerDataset
from autostack.training.fold_inputs import prepare_rows


@pytest.fixture(scope="module")
def bootstrap_context():
    """A bootstrap sample of a table with random labels and a column of 1,000 categories."""
    rng = np.random.default_rng(0)
    shops = [f"s{code}" for code in rng.integers(1000, size=3000)]
    frame = make_mixed_frame(row_count=3000).assign(shop=shops, y=rng.integers(2, size=3000))
    matrix, target = encode_frame(frame)
    split = make_splits(target, resampling="bootstrap")[0][0]
    task = FoldTask(split, seed=0, config=ModelConfig(family="lightgbm"))
    return prepare_rows(LayerDataset(matrix, target), task).context


@pytest.mark.parametrize("generator", ["categories", "encoded", "crosses", "grids", "text"])
def test_features_of_a_bootstrap_sample_do_not_leak_its_labels(generator, bootstrap_context):
    features = FEATURE_GENERATORS[generator](bootstrap_context).cross_fitted
    varying_columns = features[:, features.std(axis=0) > 0].T
    labels = bootstrap_context.target.values
    assert max(np.corrcoef(column, labels)[0, 1] for column in varying_columns) < 0.1


def test_bootstrap_copies_become_weights(bootstrap_context):
    target = bootstrap_context.target
    assert len(np.unique(target.groups)) == len(target) < 2_000
    assert target.loss_weights.sum() == 3_000


@pytest.mark.parametrize("timeless", [True, False])
def test_timeless_masks_a_feature_that_is_monotonic_in_time(timeless):
    frame = make_time_series_frame()
    frame["serial"] = frame.pop("when").rank(method="min")
    portfolio = {"trees": {"family": "lightgbm", "timeless": timeless, "steps": 50}}
    recipe = Recipe(folds=3, layer={1: {"portfolio": portfolio}})
    predictor = fit_tiny(frame, timestamp="serial", recipe=recipe)
    early = predictor.predict(frame.assign(serial=0), model="trees_L1")
    late = predictor.predict(frame.assign(serial=2000), model="trees_L1")
    assert early.equals(late) == timeless


@pytest.mark.parametrize("direction", [1, -1])
def test_timeless_keeps_a_noisy_feature_with_a_trend(direction):
    rng = np.random.default_rng(0)
    days = np.arange(1500)
    prices = direction * (days / 100 + rng.normal(size=1500))
    frame = pd.DataFrame({"day": days, "price": prices, "noise": rng.normal(size=1500)})
    changes = {"layer.1.portfolio.linear": {"timeless": True, "settings": {"bins": 0}}}
    recipe = make_tiny_recipe(**changes)
    predictor = fit_tiny(frame.assign(y=3 * prices), timestamp="day", recipe=recipe)
    assert np.corrcoef(predictor.predict(frame), prices)[0, 1] > 0.99


@pytest.mark.parametrize(("max_seconds", "expected_step_count"), [(0, 1), (500, 8)])
def test_slow_setup_extends_the_budget_up_to_max_seconds(max_seconds, expected_step_count):
    start_time = time.perf_counter() - 100
    monitor = EarlyStoppingMonitor(
        lambda _: 1.0, budget_seconds=50, max_seconds=max_seconds, start_time=start_time
    )
    for _ in monitor.iterate_steps(first_step=1, max_steps=8, growth=2, early_stopping_rounds=100):
        monitor.record_predictions(np.zeros(1))
    assert monitor.history[-1].step_count == expected_step_count
