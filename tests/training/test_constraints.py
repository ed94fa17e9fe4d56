"""Monotone constraints hold for every model of the stack, on rows unlike the training rows too."""

import numpy as np
import pandas as pd
import pytest
from helpers import INSTALLED_FAMILIES, fit_tiny, make_boosting_recipe, make_tiny_recipe
from sklearn.isotonic import IsotonicRegression

import autostack
from autostack.features import FEATURE_GENERATORS
from autostack.learners import FAMILIES

CONSTRAINTS = {"rate": 1, "income": -1}
GRID = [-1e9, *np.linspace(-4, 4, 41), 1e9]


def make_loans(metric="rmse", row_count=500, seed=0):
    """Return a table whose label violates `CONSTRAINTS` locally, also through interactions."""
    rng = np.random.default_rng(seed)
    rate, income, other = rng.normal(size=(3, row_count))
    shops = rng.integers(12, size=row_count)
    signal = rate - income + 2 * np.sin(3 * rate) + income * other + rate * np.cos(shops) + other
    frame = pd.DataFrame({"rate": rate, "income": income, "other": other})
    frame = frame.mask(rng.random(frame.shape) < 0.03).assign(shop=[f"s{code}" for code in shops])
    signal += rng.normal(size=row_count)
    labels = {"rmse": np.exp(signal / 4), "log_loss": signal > 0}
    return frame.assign(y=labels.get(metric, rng.poisson(np.exp(signal / 4))))


def compute_max_violation(predictor, rows, constraints=CONSTRAINTS):
    """Return the largest step of any model against a constraint, relative to its largest output."""
    violations = []
    for name, direction in constraints.items():
        table = rows.loc[rows.index.repeat(len(GRID))].assign(**{name: np.tile(GRID, len(rows))})
        outputs = predictor.predictions_by_model(table)
        if predictor.problem_type == "binary":
            outputs = outputs.xs(predictor.positive_class, axis=1, level=1)
        curves = outputs.to_numpy().reshape(len(rows), len(GRID), -1)
        violations.append((-direction * np.diff(curves, axis=1)).max() / np.abs(curves).max())
    return max(violations)


def make_unusual_rows(seed):
    rows = make_loans(row_count=40, seed=100 + seed)
    rows.loc[:9, ["rate", "income", "other"]] *= 50
    rows.loc[5:14, "shop"] = "unseen"
    return rows


@pytest.mark.parametrize(("seed", "metric"), list(enumerate(["rmse", "log_loss", "poisson"])))
@pytest.mark.parametrize("family", [f for f in INSTALLED_FAMILIES if FAMILIES[f].supports_init])
def test_every_layer_is_monotone_with_all_generated_features(family, seed, metric):
    config = {"family": family, "features": list(FEATURE_GENERATORS), "keep": 8, "log_label": True}
    config["steps"] = 2 if family in ("linear", "kernel", "gaussian_process") else 60
    first = {"plain": config, "from_linear": config | {"start": "linear"}}
    second = {"plain": config, "from_blend": config | {"start": "blend", "log_label": False}}
    layers = {1: {"portfolio": first}, 2: {"portfolio": second}}
    recipe = autostack.Recipe(folds=2, layers=2, layer=layers)
    train = make_loans(metric, seed=seed)
    predictor = fit_tiny(train, metric=metric, recipe=recipe, monotone_constraints=CONSTRAINTS)
    assert predictor.leaderboard()["score"].count() == 6
    assert compute_max_violation(predictor, make_unusual_rows(seed)) < 1e-6


def test_unconstrained_fit_violates_the_constraints():
    predictor = fit_tiny(make_loans(), recipe=make_boosting_recipe())
    assert compute_max_violation(predictor, make_unusual_rows(0)) > 0.01


def test_constraints_hold_with_duplicates_after_saving_and_in_a_replay(tmp_path):
    train = pd.concat([make_loans(row_count=200)] * 2, ignore_index=True)
    fitted = fit_tiny(train, recipe=make_boosting_recipe(), monotone_constraints=CONSTRAINTS)
    fitted.save(tmp_path / "model")
    loaded = autostack.load(tmp_path / "model")
    pd.testing.assert_series_equal(loaded.predict(train), fitted.predict(train))
    for predictor in (loaded, fit_tiny(make_loans(seed=1), recipe=loaded.recipe)):
        assert compute_max_violation(predictor, train[:40]) < 1e-6


def test_replay_does_not_apply_constraints_to_the_other_class():
    train = make_loans("log_loss")
    recipe = fit_tiny(train, monotone_constraints=CONSTRAINTS).recipe
    with pytest.raises(autostack.InputError, match="are for the positive class True"):
        fit_tiny(train, recipe=recipe, positive_class=False)


def test_date_constraint_also_covers_calendar_parts():
    days = pd.date_range("2022-01-01", periods=500)
    noise = np.random.default_rng(0).normal(size=(2, 500))
    labels = np.arange(500) / 100 + 3 * (days.day_of_week > 4) + noise[0]
    train = pd.DataFrame({"day": days, "x": noise[1], "y": labels})
    options = {"recipe": make_boosting_recipe(), "monotone_constraints": {"day": 1}}
    predictor = fit_tiny(train, timestamp="day", **options)
    predictions = predictor.predict(pd.DataFrame({"day": days + pd.Timedelta(days=99), "x": 0.0}))
    assert predictions.diff().min() > -1e-6
    assert np.ptp(predictions) > 2


def test_monotone_effect_approximates_isotonic_regression():
    rng = np.random.default_rng(0)
    x = rng.uniform(-3, 3, 2000)
    train = pd.DataFrame({"x": x, "y": x + 1.5 * np.sin(1.5 * x) + rng.normal(0, 0.3, 2000)})
    predictions = fit_tiny(train, monotone_constraints={"x": 1}).predict(train)
    expected = IsotonicRegression().fit_transform(x, train["y"])
    assert np.abs(predictions - expected).mean() < 0.15


def test_families_that_cannot_comply_are_listed(capsys):
    recipe = make_tiny_recipe(families=["linear", "extra_trees", "neighbours"])
    predictor = fit_tiny(
        make_loans(), recipe=recipe, monotone_constraints=CONSTRAINTS, verbose=True
    )
    assert set(predictor.leaderboard()["family"]) == {"linear", "blend"}
    assert "monotone_constraints: extra_trees, neighbours." in "".join(capsys.readouterr())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"monotone_constraints": [1, 0]}, "must be a dict"),
        ({"monotone_constraints": {"rate": 2}}, "must be a dict"),
        ({"monotone_constraints": {"rat": 1}}, "Did you mean 'rate'"),
        ({"monotone_constraints": {"y": 1}}, "no feature column 'y'"),
        ({"monotone_constraints": {"shop": 1}}, "'shop' is category"),
        ({"ignore": ["rate"]}, "'rate' is ignored"),
        ({"metric": "mae"}, "cannot constrain its quantile loss"),
        ({"quantiles": [0.5]}, "quantiles cannot be used with monotone_constraints"),
        ({"metric": None, "problem_type": "multiclass"}, "binary or regression"),
        ({"recipe": make_tiny_recipe(families=["extra_trees"])}, "has no others"),
    ],
)
def test_invalid_constraints_are_refused(options, message):
    defaults = {"monotone_constraints": CONSTRAINTS, "metric": "rmse"}
    with pytest.raises(autostack.InputError, match=message):
        fit_tiny(make_loans("poisson"), **defaults | options)
