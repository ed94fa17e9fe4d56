"""Extrapolation of linear relations, and its limits."""

import numpy as np
import pandas as pd
import pytest
from helpers import encode_frame, fit_tiny, make_boosting_recipe, make_tiny_recipe

from autostack.learners.linear_trend import find_linear_columns


def make_frame(x, seed=0):
    """Return `y`, which is linear in `x` and not in `angle`, with a noise of 1."""
    rng = np.random.default_rng(seed)
    angle = rng.uniform(-3, 3, len(x))
    return pd.DataFrame(
        {"x": x, "angle": angle, "y": 2 * x + np.cos(angle) + rng.normal(size=len(x))}
    )


@pytest.mark.parametrize("family", ["linear", "lightgbm", "net", "extra_trees", "kernel"])
def test_each_family_follows_a_heavy_tailed_line_and_bounds_absurd_values(family):
    x = np.random.default_rng(0).lognormal(2, 1.5, 500)
    recipe = make_tiny_recipe(families=[family], folds=2, layers=1 + (family == "extra_trees"))
    predictor = fit_tiny(make_frame(x), recipe=recipe)
    assert predictor.evaluate(make_frame(np.linspace(0, 4 * x.max(), 200), seed=1))["rmse"] < 3
    absurd = predictor.predict({"x": [1e30, -1e30, None], "angle": [0, 0, 0]})
    assert absurd.abs().max() < 50 * x.max()
    assert absurd[2] == pytest.approx(2 * np.median(x) + 1, abs=4)


@pytest.mark.parametrize("options", [{}, {"timestamp": "x"}], ids=str)
def test_stack_continues_a_trend_beyond_the_training_range(options):
    frame = make_frame(np.linspace(0.1, 30, 900))
    predictor = fit_tiny(frame[:600], recipe=make_boosting_recipe(), **options)
    assert predictor.evaluate(frame[600:])["rmse"] < 1.2


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("shape", ["line", "square root", "square", "saturation", "step", "noise"])
def test_only_a_straight_effect_becomes_a_trend(shape, seed):
    rng = np.random.default_rng(seed)
    x = rng.lognormal(0, 0.7, 2_000)
    effects = {"line": x, "square root": x**0.5, "square": x**2, "saturation": x.clip(0, 3)}
    effect = (effects | {"step": 1.0 * (x > 1), "noise": 0 * x})[shape]
    frame = pd.DataFrame({"x": x, "y": 10 * effect + rng.normal(size=len(x))})
    assert (find_linear_columns(*encode_frame(frame), np.zeros(1, bool)) is not None) == (
        shape == "line"
    )


@pytest.mark.parametrize("case", ["correlated", "counts", "many columns", "almost exact"])
def test_stack_is_as_accurate_as_least_squares_on_a_linear_label(case):
    rng = np.random.default_rng(0)
    X = rng.lognormal(0, 1.2, (3_000, 25 if case == "many columns" else 2))
    slopes = rng.choice([-3, 3], X.shape[1]) * (1e4 if case == "almost exact" else 1)
    if case == "correlated":
        X[:, 1], slopes = X[:, 0] * rng.uniform(0.7, 0.9, 3_000), np.array([100, -100])
    elif case == "counts":
        X[:, 0] = np.r_[rng.poisson(3, 300), rng.poisson(8, 2_700)]
    frame = pd.DataFrame(X).add_prefix("x").assign(y=X @ slopes + rng.normal(size=3_000))
    predictor = fit_tiny(frame[:300], recipe=make_boosting_recipe())
    assert predictor.evaluate(frame[300:])["rmse"] < 1.25
