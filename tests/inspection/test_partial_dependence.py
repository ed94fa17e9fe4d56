"""`Predictor.partial_dependence`, against scikit-learn and against predictions on edited tables."""

import numpy as np
import pandas as pd
import pytest
from helpers import fit_tiny, make_boosting_recipe, make_mixed_frame, make_textless_frame
from sklearn.inspection import partial_dependence

from autostack import InputError, StackRegressor


@pytest.mark.parametrize("column", ["size", "count", "shop", "member", "when"])
def test_result_is_the_mean_prediction_of_an_edited_table(loaded_predictor, column):
    table = make_mixed_frame(row_count=60, seed=1).drop(columns="y")
    result = loaded_predictor.partial_dependence(table, column, grid_size=6)
    assert result.index.name == column
    assert result.index.isin(table[column].dropna()).all()
    assert len(result) == min(6, table[column].nunique())
    if column in ("shop", "member"):
        counts = table[column].value_counts()
        assert counts.loc[result.index.tolist()[0]] == counts.max()
    else:
        assert result.index.is_monotonic_increasing
    for value, row in result.iterrows():
        edited = table.assign(**{column: value})
        if loaded_predictor.problem_type == "regression":
            expected = loaded_predictor.predict(edited).to_frame()
        else:
            expected = loaded_predictor.predict_proba(edited)
        pd.testing.assert_series_equal(row, expected.mean(), check_names=False, atol=1e-5)


def test_result_matches_sklearn_for_a_logarithmic_label():
    frame = make_textless_frame("regression", 200)[["size", "noise", "y"]].dropna()
    features, labels = frame.drop(columns="y"), np.exp(frame["y"] / 20)
    options = {"time_limit": None, "n_jobs": 1, "metric": "rmsle"}
    estimator = StackRegressor(recipe=make_boosting_recipe(), **options).fit(features, labels)
    result = estimator.predictor_.partial_dependence(features, "size")
    grid = {"size": result.index.to_numpy()}
    expected = partial_dependence(estimator, features, ["size"], custom_values=grid)
    np.testing.assert_allclose(result.iloc[:, 0], expected["average"][0], rtol=1e-5)


def test_values_are_parsed_into_the_units_of_the_column_and_the_label():
    rng = np.random.default_rng(0)
    prices, hours = rng.integers(1, 4, (2, 120))
    days = pd.Timestamp("2024-01-13") + pd.to_timedelta(rng.integers(3, size=120), "D")
    frame = pd.DataFrame(
        {
            "price": [f"${1000 * price:,}.50" for price in prices],
            "sold": days.strftime("%d/%m/%Y"),
            "shipped": (days + pd.to_timedelta(prices, "h")).tz_localize("Europe/Paris"),
            "wait": pd.to_timedelta(hours, "h"),
            "y": pd.to_timedelta(2 * hours + rng.normal(0, 0.01, 120), "h"),
        }
    )
    predictor = fit_tiny(frame, column_kinds={"price": "number", "sold": "date"})
    assert predictor.partial_dependence(frame, "Price").index.tolist() == [1000.5, 2000.5, 3000.5]
    assert predictor.partial_dependence(frame, "sold").index.tolist() == sorted(set(days))
    shipped = predictor.partial_dependence(frame, "shipped").index
    assert shipped.tolist() == sorted(set(frame["shipped"]))
    result = predictor.partial_dependence(frame, "wait", max_rows=10)
    np.testing.assert_allclose(result["y"] / result.index, 2, rtol=0.05)


@pytest.mark.parametrize("loaded_predictor", ["binary"], indirect=True)
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"column": "sizes"}, "Did you mean 'size'"),
        ({"column": "review"}, "'review' has the type 'text'"),
        ({"column": "constant"}, "'constant' has the type 'constant'"),
        ({"column": "noise"}, "has no values"),
        ({"column": "size", "grid_size": 0}, "grid_size must be"),
        ({"column": "size", "max_rows": 0.5}, "max_rows must be"),
    ],
)
def test_invalid_arguments_raise(loaded_predictor, arguments, message):
    table = make_mixed_frame(row_count=20).assign(noise=np.nan)
    with pytest.raises(InputError, match=message):
        loaded_predictor.partial_dependence(table, **arguments)
