"""Tests of `bias_variance`."""

import numpy as np
import pandas as pd
import pytest
from helpers import make_mixed_frame, make_tiny_recipe
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LinearRegression
from sklearn.tree import DecisionTreeClassifier

from autostack import InputError, bias_variance


def make_quadratic_frame(rng, row_count=200):
    x = rng.normal(size=row_count)
    return pd.DataFrame({"x": x, "y": x + 0.5 * x**2 + rng.normal(size=row_count)})


def test_bias_variance_matches_theory_for_linear_fit_of_quadratic():
    test = make_quadratic_frame(np.random.default_rng(1), 40_000)
    options = {"truth": test["x"] + 0.5 * test["x"] ** 2, "resamples": 200, "n_jobs": 1}
    result = bias_variance(LinearRegression(), make_quadratic_frame, "y", test, **options)
    # The best line has the residual (x² - 1) / 2, whose variance is 1/2. In addition to the unit
    # noise, it contributes 1/2 to n * Var(intercept) and 5/2 to n * Var(slope).
    assert result["squared_bias"] == pytest.approx(0.5, rel=0.05)
    assert result["variance"] == pytest.approx((1.5 + 3.5) / 200, rel=0.2)
    assert result["noise"] == pytest.approx(1, rel=0.03)
    assert result["error"] == pytest.approx(1.525, rel=0.03)
    train = make_quadratic_frame(np.random.default_rng(2), 2000)
    bootstrap_result = bias_variance(LinearRegression(), train, "y", test, **options)
    assert bootstrap_result["variance"] == pytest.approx(5 / 2000, rel=0.35)


def test_bias_variance_finds_high_variance_for_tree_and_high_bias_for_constant():
    frame = make_mixed_frame(row_count=600)[["size", "count", "y"]].dropna()
    recipe = make_tiny_recipe(
        families=["lightgbm"],
        **{"layer.1.portfolio.lightgbm_arithmetic": False, "layer.1.portfolio.lightgbm": False},
    )
    tree, constant, stack = (
        bias_variance(model, frame, "y", resamples=6, n_jobs=1)
        for model in (DecisionTreeClassifier(), DummyClassifier(), recipe)
    )
    assert constant["variance"] < stack["variance"] < tree["variance"] / 3
    assert constant["squared_bias"] == pytest.approx(0.5, abs=0.03)
    for result in (tree, constant, stack):
        assert result["error"] == pytest.approx(result["squared_bias"] + result["variance"])


def test_bias_variance_normalizes_labels_like_fit(tmp_path):
    clean = make_mixed_frame(row_count=300)[["size", "count", "y"]].dropna()
    mixed_case = clean.assign(y=clean["y"].where(clean.index % 3 > 0, clean["y"].str.title()))
    path = tmp_path / "table.csv"
    pd.concat([mixed_case, clean[:9].assign(y=None)]).to_csv(path, index=False)
    numeric = clean.assign(y=(clean["y"] == "yes").astype(int))
    with_missing = pd.concat([numeric, numeric[:1].assign(y=np.nan)]).rename(columns=str.upper)
    for model in (DecisionTreeClassifier(), make_tiny_recipe()):
        errors = [
            bias_variance(model, train, "y", test, resamples=2, n_jobs=1)["error"]
            for train, test in [(clean, clean), (path, path), (numeric, with_missing)]
        ]
        assert errors == pytest.approx([errors[0]] * 3, rel=1e-3)


def test_bias_variance_parses_label_with_unit():
    frame = pd.DataFrame({"x": np.arange(60.0), "y": [f"{value}%" for value in range(60)]})
    assert bias_variance(LinearRegression(), frame, "y", n_jobs=1)["error"] < 1e-9


def test_bias_variance_holds_out_whole_groups():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(60, 2)), columns=["x", "y"]).assign(g=range(60))
    recipe = make_tiny_recipe(families=["extra_trees"], **{"keywords.group": "g"})
    result = bias_variance(recipe, frame.loc[frame.index.repeat(8)], "y", resamples=2, n_jobs=1)
    assert result["error"] > 0.5


@pytest.mark.parametrize("format_id", [int, "row-{}".format])
def test_bias_variance_does_not_use_resampled_ids_as_features(format_id):
    frame = pd.DataFrame(
        {"x": np.random.default_rng(0).normal(size=300), "y": np.arange(300) < 150}
    )
    error_with_ids, error_without_ids = (
        bias_variance(make_tiny_recipe(), table, "y", resamples=2, n_jobs=1)["error"]
        for table in (frame.assign(id=list(map(format_id, range(300)))), frame)
    )
    assert error_with_ids == pytest.approx(error_without_ids)


def test_bias_variance_uses_group_column_named_zero_and_default_for_none():
    values = np.random.default_rng(0).normal(size=(120, 2))
    frame = pd.DataFrame({"g": np.arange(120) // 4, "x": values[:, 0], "y": values[:, 1]})
    recipe = make_tiny_recipe(**{"keywords.group": "g"})
    cases = [(frame, "g"), (frame.rename(columns={"g": 0}), 0), (frame, None)]
    errors = [
        bias_variance(recipe, table, "y", group=group, resamples=2, n_jobs=1)["error"]
        for table, group in cases
    ]
    assert errors == pytest.approx([errors[0]] * 3)


def test_bias_variance_rejects_regression_truth_with_several_columns():
    frame = make_quadratic_frame(np.random.default_rng(0))
    with pytest.raises(InputError, match="truth must have one column"):
        bias_variance(LinearRegression(), frame, "y", frame, truth=frame, n_jobs=1)


def test_bias_variance_weights_the_test_rows():
    train = make_quadratic_frame(np.random.default_rng(0)).assign(row_weight=1)
    test = make_quadratic_frame(np.random.default_rng(1), 60).assign(row_weight=np.arange(60) % 3)

    def compute_terms(table):
        options = {"truth": table["x"], "weight": "Row Weight", "resamples": 2, "n_jobs": 1}
        result = bias_variance(make_tiny_recipe(), train, "y", table, **options)
        return [result[name] for name in ("error", "squared_bias", "variance", "noise")]

    repeated = test.loc[test.index.repeat(test["row_weight"])].drop(columns="row_weight")
    np.testing.assert_allclose(compute_terms(test), compute_terms(repeated), rtol=1e-4)
