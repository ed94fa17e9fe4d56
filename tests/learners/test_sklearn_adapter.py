"""A user's scikit-learn estimator as a model in the stack, added with `Recipe.with_estimator`."""

import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
from faulty import Faulty
from helpers import (
    ROOT,
    fit_tiny,
    get_leaderboard,
    make_mixed_frame,
    make_textless_frame,
    make_tiny_recipe,
    run_python,
)
from optuna.distributions import FloatDistribution, IntDistribution
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestRegressor
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge, RidgeClassifier
from sklearn.multiclass import OutputCodeClassifier
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import SVC
from typer.testing import CliRunner

import autostack
from autostack.cli.commands import app

EMPTY_RECIPE = make_tiny_recipe(families=["estimator"])  # has no model until one is added


@pytest.mark.parametrize(
    ("problem_type", "estimator"),
    [
        ("binary", SVC()),
        ("binary", HistGradientBoostingClassifier(max_iter=30)),
        ("multiclass", make_pipeline(StandardScaler(), LogisticRegression())),
        ("multiclass", RidgeClassifier()),
        ("multiclass", OutputCodeClassifier(LogisticRegression(), code_size=4)),
        ("regression", PoissonRegressor()),
        ("regression", RandomForestRegressor(10)),
    ],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
)
def test_estimator_learns_reproducibly_and_original_stays_unfitted(problem_type, estimator):
    frame = make_mixed_frame(problem_type)
    test_frame = make_mixed_frame(problem_type, seed=1)
    recipe = EMPTY_RECIPE.with_estimator(estimator)
    first, second = (fit_tiny(frame, recipe=recipe) for _ in range(2))
    assert first.evaluate(test_frame)["r2" if problem_type == "regression" else "roc_auc"] > 0.6
    pd.testing.assert_series_equal(first.predict(test_frame), second.predict(test_frame))
    assert not hasattr(estimator, "n_features_in_")


def test_class_absent_from_a_fold_keeps_its_probability_column():
    frame = make_mixed_frame("multiclass")
    frame.loc[0, "y"] = "a single row"
    predictor = fit_tiny(frame, recipe=EMPTY_RECIPE.with_estimator(LogisticRegression()))
    assert list(predictor.predict_proba(frame)) == ["a single row", "low", "mid", "top"]
    assert (predictor.predict(frame) == frame["y"]).mean() > 0.8


def test_estimator_space_is_tuned_and_saved_recipe_reproduces_predictions(tmp_path):
    frame = make_mixed_frame("regression")
    space = {"alpha": FloatDistribution(0.1, 1e4, log=True), "max_iter": IntDistribution(50, 99)}
    recipe = EMPTY_RECIPE.with_estimator(Ridge(1e4), space | {"fit_intercept": [True]})
    predictor = fit_tiny(frame, recipe=recipe)
    scores = predictor.leaderboard().set_index("model")["score"]
    assert len(scores) == 12
    assert scores.filter(like="ridge_trial").min() < scores["ridge_L1"] / 2
    predictor.save(tmp_path / "model")
    replayed = fit_tiny(frame, recipe=autostack.load(tmp_path / "model").recipe)
    np.testing.assert_allclose(replayed.predict(frame), predictor.predict(frame), rtol=0.01)


def test_estimator_is_trained_only_in_the_requested_layer():
    recipe = make_tiny_recipe(layers=3).with_estimator(Ridge(), layer=2)
    leaderboard = fit_tiny(make_mixed_frame("regression"), recipe=recipe).leaderboard()
    assert leaderboard["model"][leaderboard["family"] == "estimator"].tolist() == ["ridge_L2"]


def test_parameter_with_non_numeric_default_can_be_tuned():
    recipe = EMPTY_RECIPE.with_estimator(SVC(), {"gamma": FloatDistribution(1e-3, 0.1, log=True)})
    leaderboard = fit_tiny(make_mixed_frame(), recipe=recipe).leaderboard()
    assert (leaderboard["source"] == "tuned").sum() == 10


def test_load_instantiates_only_trusted_types(tmp_path):
    frame = make_mixed_frame()
    path = tmp_path / "model"
    predictor = fit_tiny(frame, recipe=EMPTY_RECIPE.with_estimator(Faulty()))
    predictor.save(path)
    with pytest.raises(autostack.InputError, match=r"trusted=\['faulty.Faulty'\]"):
        autostack.load(path, trusted=["other.Type"])
    expected = predictor.predict_proba(frame)
    for loaded in (autostack.load(path, trusted=[Faulty]), pickle.loads(pickle.dumps(predictor))):
        pd.testing.assert_frame_equal(loaded.predict_proba(frame), expected)
    command = ["-m", "autostack", "leaderboard", path]
    assert "--trust" in run_python(*command, cwd=ROOT / "tests").stderr
    result = CliRunner().invoke(app, ["leaderboard", str(path), "--trust", "faulty.Faulty"])
    assert "faulty_L1" in result.stdout


def test_sample_weights_are_passed_and_estimator_without_support_fails():
    frame = make_mixed_frame("regression").assign(w=np.tile([1, 1e-6], 200))
    frame.loc[1::2, "y"] += 1000
    recipe = EMPTY_RECIPE.with_estimator(Ridge()).with_estimator(KNeighborsRegressor())
    predictor = fit_tiny(frame, recipe=recipe, weight="w")
    assert predictor.evaluate(make_mixed_frame("regression", seed=1))["r2"] > 0.8
    notes = predictor.leaderboard().set_index("model")["note"]
    assert "sample_weight" in notes["kneighborsregressor_L1"]


@pytest.mark.parametrize(
    ("make_recipe", "message"),
    [
        (lambda: EMPTY_RECIPE, "Layer 1 has no estimator"),
        (lambda: EMPTY_RECIPE.with_estimator(Ridge()), "needs a classifier; got Ridge"),
        (lambda: EMPTY_RECIPE.with_estimator(SVC), "must be a scikit-learn instance"),
        (lambda: EMPTY_RECIPE.with_estimator(SVC(), {"c": [1]}), "Invalid parameter 'c'"),
        (lambda: EMPTY_RECIPE.with_estimator(SVC(), {"C": 3}), "an Optuna distribution"),
        (
            lambda: EMPTY_RECIPE.with_estimator(SVC(), {"C": FloatDistribution(1, 5, step=1)}),
            "a step",
        ),
        (lambda: EMPTY_RECIPE.with_estimator(SVC(), layer=2), "from 1 to 1; got 2"),
        (lambda: EMPTY_RECIPE.with_estimator(SVC()).with_estimator(SVC()), "another name"),
    ],
)
def test_invalid_estimator_setup_raises_specific_error(make_recipe, message):
    with pytest.raises(autostack.InputError, match=message):
        fit_tiny(make_mixed_frame(), recipe=make_recipe())


def test_pipeline_accepts_sample_weights_and_numpy_integer_choices():
    pipeline = make_pipeline(StandardScaler(), Ridge())
    frame = make_mixed_frame("regression")
    recipe = EMPTY_RECIPE.with_estimator(pipeline, {"ridge__max_iter": np.arange(50, 53)})
    with sklearn.config_context(enable_metadata_routing=True):
        predictor = fit_tiny(frame.assign(w=frame["count"] + 1), recipe=recipe, weight="w")
    assert not predictor.leaderboard()["note"].str.contains("failed").any()


def test_with_estimator_discards_fitted_state():
    fitted_estimator = KNeighborsRegressor().fit(np.eye(9), np.arange(9))
    (config,) = EMPTY_RECIPE.with_estimator(fitted_estimator).get_layer_config(1).portfolio.values()
    assert not hasattr(config.settings["estimator"], "n_features_in_")


def test_estimator_with_lambda_is_rejected_before_training(tmp_path):
    pipeline = make_pipeline(
        FunctionTransformer(lambda inputs: inputs), Faulty(log=tmp_path / "log")
    )
    with pytest.raises(autostack.InputError, match="importable by name"):
        fit_tiny(make_mixed_frame(), recipe=EMPTY_RECIPE.with_estimator(pipeline))
    assert not (tmp_path / "log").exists()


class LambdaStoringRidge(Ridge):
    """Can be saved until it is fitted."""

    def fit(self, X, y):
        self.link_ = lambda values: values
        return super().fit(X, y)


def test_estimator_with_unsavable_fitted_state_fails_and_predictor_is_saved(tmp_path):
    frame = make_textless_frame("regression").drop(columns="when")
    recipe = make_tiny_recipe().with_estimator(LambdaStoringRidge(), name="custom")
    predictor = fit_tiny(frame, recipe=recipe)
    assert "cannot be saved" in get_leaderboard(predictor)["note"]["custom_L1"]
    predictor.save(tmp_path / "model")


def test_families_does_not_replace_an_estimator_with_a_family_name():
    recipe = make_tiny_recipe(families=["kernel"]).with_estimator(Ridge(), name="kernel")
    portfolio = recipe.get_layer_config(1).portfolio
    families = {name: config.family for name, config in portfolio.items()}
    assert families == {"kernel": "estimator", "kernel_default": "kernel"}
