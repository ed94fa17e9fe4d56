"""The `quantiles` option, against the known quantiles of synthetic labels."""

import numpy as np
import pandas as pd
import pytest
from helpers import fit_tiny, make_textless_frame, make_time_series_frame, make_tiny_recipe
from scipy.stats import norm
from sklearn.metrics import mean_pinball_loss

import autostack
from autostack.core import Problem, Target
from autostack.training import quantiles as quantiles_module

LEVELS = [0.1, 0.5, 0.9]


def make_table(row_count, seed):
    """Return a table whose label is normal, with mean `20 + 3 * x` and deviation `spread`."""
    rng = np.random.default_rng(seed)
    x, spread = rng.normal(size=row_count), rng.uniform(0.2, 3, row_count)
    return pd.DataFrame({"x": x, "spread": spread, "y": rng.normal(20 + 3 * x, spread)})


@pytest.fixture(scope="module")
def predictor():
    return fit_tiny(make_table(4000, 0), quantiles=LEVELS[::-1])


def test_quantiles_are_close_to_the_true_ones_and_cover(predictor):
    test = make_table(8000, 1)
    quantiles = predictor.predict_quantiles(test)
    assert list(quantiles) == LEVELS
    scores = predictor.evaluate(test)
    for level in LEVELS:
        coverage = (test["y"] <= quantiles[level]).mean()
        assert coverage == pytest.approx(level, abs=0.02)
        loss = mean_pinball_loss(test["y"], quantiles[level], alpha=level)
        expected = norm.ppf(level, 20 + 3 * test["x"], test["spread"])
        assert loss < 1.04 * mean_pinball_loss(test["y"], expected, alpha=level)
        assert scores[f"quantile_loss:{level}"] == pytest.approx(loss)
        assert scores[f"coverage:{level}"] == pytest.approx(coverage)


def test_calibration_rows_are_predicted_by_whole_bags(monkeypatch):
    monkeypatch.setattr(quantiles_module, "_MIN_CALIBRATED_ROWS", 1_000)
    monkeypatch.setattr(quantiles_module, "_CALIBRATION_ROWS", 250)
    train = make_table(1_000, 0)
    predictor = fit_tiny(train, quantiles=[0.9])
    oof = predictor.oof_predictions(model="linear_L1")
    is_from_bag = np.isclose(oof, predictor.predict(train, model="linear_L1"), rtol=1e-6)
    assert oof.notna().all()
    assert is_from_bag.sum() == pytest.approx(250, abs=3)
    scores = predictor.evaluate(make_table(3_000, 1))
    assert scores["coverage:0.9"] == pytest.approx(0.9, abs=0.04)


@pytest.mark.parametrize(("error", "expected"), [(0.0, 0.0), (0.02, 0.0), (0.5, -0.5)])
def test_correction_removes_only_an_error_beyond_chance(error, expected):
    labels = norm.ppf((np.arange(2_000) + 0.5) / 2_000)
    target = Target.from_values(Problem("regression", quantile=0.9), labels)
    predictions = np.full((2_000, 1), norm.ppf(0.9) + error)
    correction = quantiles_module._compute_correction(predictions, target)
    assert correction == pytest.approx(expected, abs=0.01)


def test_close_quantiles_never_cross():
    fitted = fit_tiny(make_table(200, 0), quantiles=[0.49, 0.5, 0.51])
    quantiles = fitted.predict_quantiles(make_table(2000, 1) * 3)
    assert (np.diff(quantiles, axis=1) >= 0).all()


def test_quantiles_survive_saving_and_replay(predictor, tmp_path):
    test = make_table(50, 1).set_axis(range(100, 150))
    predictor.save(tmp_path / "model")
    loaded = autostack.load(tmp_path / "model")
    pd.testing.assert_frame_equal(loaded.predict_quantiles(test), predictor.predict_quantiles(test))
    replayed = fit_tiny(make_table(100, 2), recipe=loaded.recipe).predict_quantiles(test)
    assert list(replayed) == LEVELS
    assert replayed.index.equals(test.index)


@pytest.mark.parametrize(
    "options",
    [
        {"metric": "gamma"},
        {"metric": "rmsle"},
        {"metric": "mape"},
        {"validation": make_table(1000, 2)},
        {"time_limit": 0.01},
    ],
)
def test_quantile_covers_with_other_options(options):
    test = make_table(3000, 1)
    quantiles = fit_tiny(make_table(1000, 0), quantiles=[0.8], **options).predict_quantiles(test)
    assert (test["y"] <= quantiles[0.8]).mean() == pytest.approx(0.8, abs=0.06)


@pytest.mark.parametrize(
    "options",
    [
        {"recipe": make_tiny_recipe(resampling="holdout")},
        {"folds": [(range(800), range(800, 1000))]},
        {"timestamp": "x", "validation": make_table(500, 2)},
    ],
)
def test_quantile_follows_the_spread_with_a_single_split(options):
    rows = pd.DataFrame({"x": 0.0, "spread": [0.4, 2.8]})
    predictor = fit_tiny(make_table(1000, 0), quantiles=[0.9], **options)
    narrow, wide = predictor.predict_quantiles(rows)[0.9]
    assert wide - narrow > 1.5  # the true difference is 3.1


def test_finished_checkpoint_restores_the_quantiles(tmp_path):
    train, options = make_table(200, 0), {"quantiles": [0.9], "checkpoint": tmp_path}
    expected = fit_tiny(train, **options).predict_quantiles(train)
    paths = sorted(tmp_path.iterdir())
    pd.testing.assert_frame_equal(fit_tiny(train, **options).predict_quantiles(train), expected)
    assert sorted(tmp_path.iterdir()) == paths
    assert any("quantile" in path.name for path in paths)


def test_quantile_covers_later_periods():
    frame = make_time_series_frame()
    train, test = frame[frame["when"] < "2023-09-01"], frame[frame["when"] >= "2023-09-01"]
    quantiles = fit_tiny(train, timestamp="when", quantiles=[0.8]).predict_quantiles(test)
    assert (test["y"] <= quantiles[0.8]).mean() == pytest.approx(0.8, abs=0.1)


@pytest.mark.parametrize("quantiles", [[0, 0.5], [90], ["0.5"], "0.5", [np.nan], [0.5] * 100])
def test_invalid_levels_are_refused(quantiles):
    with pytest.raises(autostack.InputError, match="between 0 and 1"):
        fit_tiny(make_table(50, 0), quantiles=quantiles)


def test_quantiles_need_regression_and_the_option():
    with pytest.raises(autostack.InputError, match="needs a regression label"):
        fit_tiny(make_textless_frame(), quantiles=LEVELS, problem_type="binary")
    with pytest.raises(autostack.InputError, match="fit with quantiles"):
        fit_tiny(make_table(50, 0), quantiles=[]).predict_quantiles(make_table(5, 1))
