"""Shapley values and importance on tables too wide to measure each column separately."""

import numpy as np
import pandas as pd
import pytest
from helpers import fit_tiny

from autostack.inspection import shapley
from autostack.inspection.column_mixing import ColumnMixer

COEFFICIENTS = {"x7": 8, "x300": -4, "x599": 2}


@pytest.fixture(scope="module")
def frame():
    features = pd.DataFrame(np.random.default_rng(0).normal(size=(900, 600))).add_prefix("x")
    labels = sum(coefficient * features[name] for name, coefficient in COEFFICIENTS.items())
    return pd.concat([features, labels.rename("y")], axis=1)


@pytest.fixture(scope="module")
def predictor(frame):
    return fit_tiny(frame[:800])


@pytest.fixture
def predicted_row_counts(monkeypatch):
    """Record the number of synthetic rows in each call of `ColumnMixer.predict_mixed`."""
    row_counts = []
    predict_mixed = ColumnMixer.predict_mixed

    def record_call(mixer, masks, rows):
        row_counts.append(len(rows.base_rows))
        return predict_mixed(mixer, masks, rows)

    monkeypatch.setattr(ColumnMixer, "predict_mixed", record_call)
    return row_counts


def test_explain_matches_per_column_estimate_with_bounded_predictions(
    predictor, frame, predicted_row_counts, monkeypatch
):
    row = frame[800:801]
    values = predictor.explain(row).iloc[0]
    assert sum(predicted_row_counts) < 64 * 400
    assert values.sum() == pytest.approx(predictor.predict(row).item(), abs=1e-4)
    monkeypatch.setattr(shapley, "_MAX_UNSEGMENTED_COLUMNS", 600)
    expected = predictor.explain(row).iloc[0]
    top_names = expected.abs().nlargest(10).index
    np.testing.assert_allclose(values[top_names], expected[top_names], atol=1e-4)
    assert np.linalg.norm(values - expected) < 0.05 * np.linalg.norm(expected)


def test_explain_gives_zero_to_columns_that_equal_background(predictor, frame):
    background = frame[800:801]
    row = background.assign(x7=background["x7"] + 1)
    values = predictor.explain(row, background=background).iloc[0].drop("baseline")
    assert values[values != 0].index.tolist() == ["x7"]
    expected = predictor.predict(row).item() - predictor.predict(background).item()
    assert values["x7"] == pytest.approx(expected, abs=1e-4)


def test_feature_importance_is_exact_for_top_columns_and_pools_the_others(predictor, frame):
    test = frame[800:840]
    importance = predictor.feature_importance(test, shuffles=1)["importance"]
    assert importance.index[:3].tolist() == list(COEFFICIENTS)
    assert importance.value_counts().max() == 600 - 256
    shuffled = test.copy()
    shuffled["x300"] = test["x300"].to_numpy()[np.random.default_rng(0).permutation(40)]
    expected = predictor.evaluate(shuffled)["rmse"] - predictor.evaluate(test)["rmse"]
    assert importance["x300"] == pytest.approx(expected, abs=1e-4)


def test_report_lists_top_columns_with_bounded_predictions(
    predictor, predicted_row_counts, tmp_path
):
    predictor.report(tmp_path / "report.html")
    assert sum(predicted_row_counts) < 25_000  # all columns would take about 160,000
    section = (tmp_path / "report.html").read_text("utf-8").split('id="importance"')[1]
    assert section.index(">x7<") < section.index(">x300<") < section.index(">x599<")
    assert ">x599<" in section.split("</section>")[0]
