"""The local level: an intercept that drifts over time, overall and by category."""

import numpy as np
import pandas as pd
import pytest
from helpers import fit_tiny, get_leaderboard, make_time_series_frame
from sklearn.model_selection import KFold

import autostack
from autostack import Recipe
from autostack.core import FeatureMatrix, Problem, Target
from autostack.features.base import FeatureContext
from autostack.learners import local_level

SHOP_COUNT = 20
DAY_COUNT = 100


def make_level_recipe(**changes):
    """Return a recipe of one linear model that sees the time only through its local level."""
    config = {"family": "linear", "timeless": True, "local_level": True} | changes
    config["steps"] = 5 if config["family"] == "linear" else 60
    return Recipe(folds=2, layer={1: {"portfolio": {"linear": config}}})


def make_panel_frame():
    """Return daily rows of shops, whose `level` changes by +3 or -3 on day 70."""
    days, shops = np.divmod(np.arange(DAY_COUNT * SHOP_COUNT), SHOP_COUNT)
    levels = np.where(shops % 2, 3.0, -3.0) * (days >= 70)
    noise = np.random.default_rng(0).normal(0, 0.3, len(days))
    return pd.DataFrame({"day": days, "shop": shops, "level": levels, "y": levels + noise})


def fit_level(frame, min_row_count=2):
    """Return the `LocalLevelFit` of a table like `make_panel_frame`'s."""
    matrix = FeatureMatrix(frame[["day", "shop"]].to_numpy(np.float32), np.array([False, True]))
    ones = np.ones(len(frame), np.float32)
    labels, days = frame["y"].to_numpy(), frame["day"].to_numpy()
    target = Target(Problem("regression"), labels, ones, ones, np.arange(len(frame)), days)
    context = FeatureContext(matrix, target, seed=0, min_row_count=min_row_count)
    return local_level.fit_local_level(context, matrix.values[:, 0], time_column=0)


@pytest.fixture(scope="module")
def panel_frame():
    frame = make_panel_frame()
    dates = pd.Timestamp("2024-01-01") + pd.to_timedelta(frame["day"], "D")
    return frame.assign(day=dates, shop="s" + frame["shop"].astype(str))


@pytest.fixture(scope="module")
def panel_predictor(panel_frame):
    return fit_tiny(panel_frame, timestamp="day", ignore="level", recipe=make_level_recipe())


def test_later_rows_get_the_latest_level_and_earlier_rows_their_own(panel_frame, panel_predictor):
    later = panel_frame.tail(SHOP_COUNT).assign(day=pd.Timestamp("2024-04-15"))
    # Without a level, each shop would get its mean, which is 2.1 from its latest level.
    np.testing.assert_allclose(panel_predictor.predict(later), later["level"], atol=1)
    errors = panel_predictor.predict(panel_frame) - panel_frame["level"]
    assert errors.abs().mean() < 0.6  # the latest level for all rows would give 2.1


def test_level_survives_saving_and_replay(panel_frame, panel_predictor, tmp_path):
    panel_predictor.save(tmp_path / "level.autostack")
    expected = panel_predictor.predict(panel_frame)
    assert autostack.load(tmp_path / "level.autostack").predict(panel_frame).equals(expected)
    replayed = fit_tiny(panel_frame, recipe=panel_predictor.recipe)
    np.testing.assert_allclose(replayed.predict(panel_frame), expected, atol=1e-5)


def test_unknown_key_gets_the_overall_level_and_a_missing_time_the_latest():
    model = fit_level(make_panel_frame()).model
    values = np.array([[200, 99], [200, np.nan], [200, 1], [np.nan, 1]], np.float32)
    levels = model.predict_raw(FeatureMatrix(values, np.array([False, True])))[:, 0]
    assert levels[0] == levels[1] == model.overall_levels[-1, 0]
    assert levels[2] == levels[3] == pytest.approx(3 - 0.9, abs=0.4)  # the shop's mean is 0.9


def test_numeric_id_gets_its_own_level():
    frame = make_panel_frame()
    recipe = make_level_recipe(family="lightgbm")
    predictor = fit_tiny(frame, timestamp="day", ignore="level", recipe=recipe)
    later = frame.tail(SHOP_COUNT).assign(day=105)
    np.testing.assert_allclose(predictor.predict(later), later["level"], atol=0.8)


@pytest.mark.parametrize("class_count", [2, 3])
def test_class_frequencies_follow_a_shift(class_count):
    rng = np.random.default_rng(0)
    days = np.arange(1500) // 10
    is_shifted = (days >= 110) & (rng.random(1500) < 0.8)
    labels = np.where(is_shifted, 1, rng.integers(class_count, size=1500))
    frame = pd.DataFrame({"day": days, "x": rng.normal(size=1500), "y": labels.astype(str)})
    predictor = fit_tiny(frame, timestamp="day", recipe=make_level_recipe())
    probabilities = predictor.predict_proba(frame.assign(day=160))
    assert probabilities.iloc[:, 1].mean() == pytest.approx(0.8 + 0.2 / class_count, abs=0.12)


def test_level_ignores_outliers_under_a_quantile_loss():
    frame = make_panel_frame()
    frame.loc[frame.index[::101], "y"] = 1e4
    recipe = make_level_recipe(family="lightgbm")
    predictor = fit_tiny(frame, timestamp="day", ignore="level", metric="mae", recipe=recipe)
    later = frame.tail(SHOP_COUNT).assign(day=105)
    assert (predictor.predict(later) - later["level"]).abs().mean() < 1.5


def test_seasonality_stays_out_of_the_level():
    dates = pd.Series(pd.date_range("2020-01-01", "2024-01-31"))
    noise = np.random.default_rng(0).normal(0, 0.3, len(dates))
    frame = pd.DataFrame({"day": dates, "y": 5.0 * (dates.dt.month == 12) + noise})
    predictor = fit_tiny(frame[:-31], timestamp="day", recipe=make_level_recipe(family="lightgbm"))
    assert abs(predictor.predict(frame[-31:]).mean()) < 0.2


def test_noise_of_the_last_days_is_not_extrapolated():
    frame = make_time_series_frame()
    predictor = fit_tiny(frame, timestamp="when", recipe=make_level_recipe())
    later = frame.assign(when=frame["when"] + pd.Timedelta(days=365))
    assert abs((predictor.predict(later) - later["x"]).mean()) < 0.15


@pytest.mark.parametrize("min_row_count", [1, 2])
def test_levels_do_not_reveal_a_single_label(min_row_count, monkeypatch):
    """Exchanging the last two labels of a shop must not change what is stored."""
    monkeypatch.setattr(local_level, "_PILOT_ROUNDS", 1)  # its residuals are then nearly the labels
    frame = make_panel_frame().query("day >= 60").reset_index(drop=True)
    rows = frame.index[frame["shop"] == 0][-2:]
    exchanged = frame.copy()
    exchanged.loc[rows, "y"] = frame["y"][rows].to_numpy()[::-1]
    first, second = (fit_level(item, min_row_count).model.tables[0] for item in (frame, exchanged))
    assert (np.abs(first.levels - second.levels).max() < 0.01) == (min_row_count == 2)


def test_later_labels_do_not_change_earlier_oof_predictions(panel_frame):
    portfolio = {
        "level": {"family": "linear", "local_level": True, "steps": 3},
        "encoded": {"family": "lightgbm", "features": ["encoded"], "steps": 10},
    }
    recipe = Recipe(folds=3, layer={1: {"portfolio": portfolio}})
    is_late = panel_frame.index >= 90 * SHOP_COUNT
    changed = panel_frame.copy()  # a permutation leaves the label's mean and scale unchanged
    changed.loc[is_late, "y"] = panel_frame["y"][is_late].to_numpy()[::-1]
    first, second = (
        fit_tiny(frame, timestamp="day", ignore="level", recipe=recipe).oof_predictions()
        for frame in (panel_frame, changed)
    )
    np.testing.assert_allclose(first[~is_late], second[~is_late], atol=1e-4)


def test_level_has_no_effect_without_a_timestamp_feature(panel_frame):
    for options in ({"ignore": "level"}, {"timestamp": "day", "ignore": ["level", "day"]}):
        first, second = (
            fit_tiny(panel_frame, recipe=make_level_recipe(local_level=flag), **options)
            for flag in (True, False)
        )
        assert first.predict(panel_frame).equals(second.predict(panel_frame))


def test_time_series_only_config_needs_time_series_splits_except_in_a_replay(panel_frame):
    extra = {"family": "linear", "time_series_only": True, "local_level": True}
    recipe = Recipe.load(make_level_recipe(), **{"layer.1.portfolio.extra": extra})
    frame = panel_frame.drop(columns="level")
    assert "extra_L1" not in get_leaderboard(fit_tiny(frame, recipe=recipe)).index
    predictor = fit_tiny(frame, timestamp="day", recipe=recipe)
    replayed = fit_tiny(
        frame, recipe=predictor.recipe, folds=KFold(2, shuffle=True, random_state=0)
    )
    assert get_leaderboard(replayed)["weight"]["extra_L1"] > 0
