"""Fits with a Poisson, gamma or Tweedie loss, with and without an exposure."""

import numpy as np
import pandas as pd
import pytest
from helpers import (
    INSTALLED_FAMILIES,
    fit_tiny,
    get_reported_score,
    make_boosting_recipe,
    make_tiny_recipe,
)
from sklearn.linear_model import PoissonRegressor, TweedieRegressor
from sklearn.metrics import make_scorer, mean_poisson_deviance, mean_tweedie_deviance

import autostack
from autostack.data import LabeledSource

POWERS = {"poisson": 1, "tweedie:1.5": 1.5, "gamma": 2}


def make_policies(row_count=1500, seed=0, metric="poisson"):
    """Return a table whose `y` has a log-linear rate per year, and the mean of each `y`."""
    rng = np.random.default_rng(seed)
    age, power = rng.uniform(-1.5, 1.5, (2, row_count))
    years = rng.uniform(0.1, 3, row_count)
    means = years * np.exp(0.6 * age - 0.4 * power)
    labels = {
        "poisson": rng.poisson(means),
        "tweedie:1.5": rng.gamma(2 * rng.poisson(means), 0.5),
        "gamma": rng.gamma(3, means / 3),
    }
    return pd.DataFrame({"age": age, "power": power, "years": years, "y": labels[metric]}), means


@pytest.fixture(scope="module")
def predictor():
    return fit_tiny(make_policies()[0], exposure="years", recipe=make_boosting_recipe(layers=2))


@pytest.mark.parametrize("metric", POWERS)
def test_linear_model_matches_a_glm(metric):
    train, test = (make_policies(3000, seed, metric)[0] for seed in (0, 1))
    power, columns = POWERS[metric], ["age", "power"]
    glm = TweedieRegressor(power=power, link="log", alpha=0)
    glm.fit(train[columns], train["y"] / train["years"], train["years"] ** (2 - power))
    expected = glm.predict(test[columns]) * test["years"]
    fitted = fit_tiny(train, metric=metric, exposure="years")
    predictions = fitted.predict(test)
    assert np.abs(np.log(predictions / expected)).mean() < 0.06
    deviance = mean_tweedie_deviance(test["y"], predictions, power=power)
    assert fitted.evaluate(test)[metric] == pytest.approx(deviance, rel=1e-5)


@pytest.mark.parametrize("metric", POWERS)
@pytest.mark.parametrize("family", [name for name in INSTALLED_FAMILIES if name != "estimator"])
def test_every_family_learns_the_mean(family, metric):
    train = make_policies(600, metric=metric)[0]
    test, means = make_policies(seed=1)
    layer = {"portfolio": {"model": {"family": family}}}
    recipe = autostack.Recipe(folds=2, layer={1: layer})
    predictions = fit_tiny(train, metric=metric, exposure="years", recipe=recipe).predict(test)
    constant_rate = test["years"] * train["y"].sum() / train["years"].sum()
    error, constant_error = (np.abs(np.log(p / means)).mean() for p in (predictions, constant_rate))
    assert error < 0.65 * constant_error


def test_user_estimator_is_fitted_to_rates():
    recipe = make_tiny_recipe(families=["estimator"]).with_estimator(PoissonRegressor(alpha=0))
    test, means = make_policies(seed=1)
    predictions = fit_tiny(make_policies()[0], exposure="years", recipe=recipe).predict(test)
    assert np.abs(np.log(predictions / means)).mean() < 0.08


def test_every_model_is_proportional_to_the_exposure(predictor):
    test = make_policies(50, seed=1)[0]
    rates = predictor.predictions_by_model(test.assign(years=1))
    for years in (0, 0.01, 365):
        totals = predictor.predictions_by_model(test.assign(years=years))
        np.testing.assert_allclose(totals, years * rates, rtol=1e-5)


def test_reported_score_is_the_deviance_of_the_totals(predictor):
    labels, oof = make_policies()[0]["y"], predictor.oof_predictions()
    assert predictor.metric == "poisson"
    assert get_reported_score(predictor) == pytest.approx(mean_poisson_deviance(labels, oof), 1e-5)
    assert oof.sum() == pytest.approx(labels.sum(), rel=0.005)


def test_unit_of_the_exposure_does_not_matter():
    train = make_policies(400)[0]
    in_days = train.assign(years=pd.to_timedelta(train["years"] * 365, "D"))
    expected = fit_tiny(train, exposure="years").predict(train)
    np.testing.assert_allclose(fit_tiny(in_days, exposure="years").predict(in_days), expected, 1e-3)


def test_constant_exposure_still_scales_predictions():
    train = make_policies(300)[0].assign(years=1)
    fitted = fit_tiny(train, exposure="years")
    np.testing.assert_allclose(fitted.predict(train.assign(years=2)), 2 * fitted.predict(train))


def test_exposure_survives_saving_and_replay(predictor, tmp_path):
    train = make_policies()[0]
    predictor.save(tmp_path / "model")
    loaded = autostack.load(tmp_path / "model")
    pd.testing.assert_series_equal(loaded.predict(train), predictor.predict(train))
    replayed = fit_tiny(train, recipe=loaded.recipe)
    np.testing.assert_allclose(replayed.predict(train), predictor.predict(train), rtol=1e-4)


def test_explanations_and_intervals_include_the_exposure(predictor):
    test = make_policies(seed=1)[0]
    contributions = predictor.explain(test[:20])
    np.testing.assert_allclose(contributions.sum(axis=1), predictor.predict(test[:20]), rtol=1e-4)
    np.testing.assert_allclose(contributions["years"], 0, atol=1e-12)
    annual = predictor.explain(test[:20].assign(years=1))
    np.testing.assert_allclose(contributions, annual.mul(test["years"][:20], axis=0), 1e-4, 1e-6)
    importance = predictor.feature_importance(test, shuffles=2)["importance"]
    assert importance["age"] > importance["power"] > importance["years"] == 0
    interval = predictor.predict_interval(test, 0.8)
    assert 0.77 < test["y"].between(interval["lower"], interval["upper"]).mean() < 0.9


def test_interval_widens_with_the_exposure_and_is_empty_without_one(predictor):
    rows = make_policies(50, seed=1)[0]
    intervals = [predictor.predict_interval(rows.assign(years=years)) for years in (0, 0.1, 1, 10)]
    np.testing.assert_allclose(intervals[0], 0, atol=1e-9)
    assert (np.diff([bounds["upper"] - bounds["lower"] for bounds in intervals], axis=0) > 0).all()
    test = make_policies(6000, seed=2)[0]
    is_covered = test["y"].between(*predictor.predict_interval(test, 0.9).to_numpy().T)
    assert is_covered.groupby(pd.qcut(test["years"], 4)).mean().between(0.86, 0.96).all()


def test_evaluate_gives_the_ratio_of_actual_to_expected_totals(predictor):
    test = make_policies(seed=1)[0]
    ratio = test["y"].sum() / predictor.predict(test).sum()
    assert predictor.evaluate(test)["actual_to_expected"] == pytest.approx(ratio, rel=1e-5)


@pytest.mark.parametrize(
    ("metric", "row", "cause"),
    [
        ("poisson", {"years": 0, "y": 1}, "a positive label and an exposure of 0"),
        ("poisson", {"y": -1}, "a negative label"),
        ("gamma", {"y": 0}, "a label of 0"),
    ],
)
def test_evaluate_names_the_cause_of_an_undefined_deviance(predictor, metric, row, cause, caplog):
    test = make_policies(30, seed=1, metric="gamma")[0]
    test.loc[0, list(row)] = list(row.values())
    assert not np.isfinite(predictor.evaluate(test, metric=metric)[metric])
    assert f"1 of 30 rows have {cause}" in caplog.text


@pytest.mark.parametrize(
    ("scorer", "name"),
    [
        ("neg_mean_poisson_deviance", "poisson"),
        ("neg_mean_gamma_deviance", "gamma"),
        (make_scorer(mean_tweedie_deviance, greater_is_better=False, power=1.5), "tweedie:1.5"),
    ],
)
def test_deviance_scorer_trains_like_the_builtin_metric(scorer, name):
    train = make_policies(300, metric="gamma")[0]
    expected = fit_tiny(train, metric=name).predict(train)
    np.testing.assert_allclose(fit_tiny(train, metric=scorer).predict(train), expected, rtol=1e-5)


def test_rows_without_exposure_or_claims_are_left_out():
    train = make_policies(300)[0]
    train.loc[:9, ["years", "y"]] = 0
    fitted = fit_tiny(train, exposure="years")
    assert fitted.oof_predictions().isna().sum() == 10
    assert fitted.evaluate(train)["poisson"] == pytest.approx(get_reported_score(fitted))


def test_missing_exposure_of_a_row_to_predict_is_refused_before_training():
    train = make_policies(100)[0]
    source = LabeledSource(train, test_frame=train.assign(years=np.nan))
    with pytest.raises(autostack.InputError, match="row to predict needs an exposure"):
        fit_tiny(source, exposure="years")


def test_bias_variance_treats_small_counts_as_regression():
    train = make_policies(200)[0].clip(upper=3)
    options = {"exposure": "years", "resamples": 2, "n_jobs": 1}
    assert autostack.bias_variance(make_tiny_recipe(), train, "y", **options)["variance"] > 0


@pytest.mark.parametrize("years", [None, -1, np.inf, "unknown"])
def test_invalid_exposure_is_refused_at_prediction(predictor, years):
    with pytest.raises(autostack.InputError, match="exposure of 0 or more in column 'years'"):
        predictor.predict({"age": 0, "power": 0, "years": years})


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"years": 0}, {}, "needs an exposure above 0"),
        ({"years": None}, {}, "needs an exposure above 0"),
        ({"y": lambda frame: frame["y"] - 1}, {}, "Poisson loss needs labels of 0 or more"),
        ({}, {"metric": "gamma"}, "gamma loss needs labels above 0"),
        ({}, {"metric": "tweedie:3"}, "power between 1 and 2"),
        ({}, {"metric": "rmse"}, "exposure needs a log link"),
        ({}, {"metric": "smape"}, "exposure needs a log link"),
        ({}, {"metric": "accuracy"}, "exposure needs a count"),
        ({}, {"weight": "years"}, "both the exposure and the weight"),
        ({}, {"ignore": ["years"]}, "it is ignored"),
        ({}, {"quantiles": [0.5]}, "quantiles cannot be used with exposure"),
        ({}, {"monotone_constraints": {"years": 1}}, "cannot be in monotone_constraints"),
    ],
)
def test_invalid_combination_is_refused(changes, options, message):
    with pytest.raises(autostack.InputError, match=message):
        fit_tiny(make_policies(100)[0].assign(**changes), exposure="years", **options)


@pytest.mark.parametrize(
    ("metric", "row_count", "fraction", "expects_warning"),
    [
        ("gamma", 600, 0.25, True),
        ("gamma", 600, 0.05, False),
        ("gamma", 30, 0.25, False),
        ("rmse", 600, 0.25, False),
    ],
)
def test_label_that_dominates_a_deviance_total_gets_a_warning(
    metric, row_count, fraction, expects_warning, caplog
):
    train = make_policies(row_count, metric="gamma")[0]
    train.loc[0, "y"] = train["y"][1:].sum() * fraction / (1 - fraction)
    fit_tiny(train, metric=metric)
    assert ("usual to cap such labels" in caplog.text) == expects_warning


@pytest.mark.parametrize("years", [1, 500])
def test_large_label_gets_no_warning_if_its_exposure_explains_it(years, caplog):
    train = make_policies(500)[0]
    train.loc[0, ["years", "y"]] = years, 600
    fit_tiny(train, exposure="years")
    assert ("usual to cap such labels" in caplog.text) == (years == 1)


def test_exposure_is_not_listed_as_a_feature(capsys):
    fit_tiny(make_policies(100)[0], exposure="years", verbose=True)
    assert "  number: age, power\n  exposure: years\n" in capsys.readouterr().err
