"""Tests of `Predictor.explain` and of its default background."""

import math
from functools import cache
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from helpers import fit_tiny, make_mixed_frame

from autostack.inspection import shapley

COLUMN_NAMES = ["size", "shop", "when", "review"]


def predict_explained_output(predictor, rows):
    """Predict the output that `explain` attributes by default."""
    if predictor.problem_type == "regression":
        return predictor.predict(rows)
    probabilities = predictor.predict_proba(rows)
    return probabilities["yes"] if predictor.problem_type == "binary" else probabilities.max(axis=1)


@pytest.fixture(scope="module")
def four_column_predictor(two_layer_recipe):
    return fit_tiny(make_mixed_frame()[[*COLUMN_NAMES, "y"]], recipe=two_layer_recipe)


def test_explain_sums_to_prediction_and_is_independent_of_batch(loaded_predictor):
    predictor = loaded_predictor
    rows = make_mixed_frame(predictor.problem_type, 12, seed=1).set_axis(list("lkjihgfedcba"))
    values = predictor.explain(rows)
    assert list(values) == [*rows.columns.drop("y"), "constant", "baseline"]
    expected = predict_explained_output(predictor, rows)
    pd.testing.assert_series_equal(values.sum(axis=1), expected, check_names=False, atol=1e-5)
    pd.testing.assert_frame_equal(predictor.explain(rows[3:4]), values[3:4], atol=1e-4)
    assert values.abs().mean().drop("baseline").idxmax() in ("size", "review")
    assert predictor.explain(rows[:0]).shape == (0, 9)
    if predictor.problem_type != "regression":
        for class_name, probabilities in predictor.predict_proba(rows[:2]).items():
            sums = predictor.explain(rows[:2], of_class=class_name).sum(axis=1)
            np.testing.assert_allclose(sums, probabilities, atol=1e-5)


@pytest.mark.parametrize(("max_exact_columns", "tolerance"), [(7, 1e-4), (0, 0.03)])
def test_explain_matches_shapley_definition(
    four_column_predictor, max_exact_columns, tolerance, monkeypatch
):
    monkeypatch.setattr(shapley, "_MAX_EXACT_COLUMNS", max_exact_columns)
    rows = make_mixed_frame(row_count=9, seed=1)[COLUMN_NAMES]
    row, background = rows[:1], rows[1:]

    @cache
    def compute_coalition_value(names):
        mixed = background.assign(**{name: row[name].array.repeat(8) for name in names})
        return predict_explained_output(four_column_predictor, mixed).mean()

    expected = dict.fromkeys(COLUMN_NAMES, 0.0)
    for order in permutations(COLUMN_NAMES):
        for index, name in enumerate(order):
            value_before = compute_coalition_value(frozenset(order[:index]))
            value_after = compute_coalition_value(frozenset(order[: index + 1]))
            expected[name] += (value_after - value_before) / math.factorial(4)
    values = four_column_predictor.explain(row, background=background).iloc[0]
    np.testing.assert_allclose(values[COLUMN_NAMES], list(expected.values()), atol=tolerance)


def test_default_background_contains_no_training_row_or_text():
    reviews = [f"w{n} w{n + 1} w{n + 2} w{n + 3}" for n in range(32)]
    frame = make_mixed_frame(row_count=32).assign(review=reviews)
    state = fit_tiny(frame)._state
    training = state.schema.transform(frame)
    background = state.background.to_matrix(state.schema)
    assert not (training.values[:, None] == background.values).all(axis=2).any()
    assert (training.tfidf @ background.tfidf.T).max() < 0.9
