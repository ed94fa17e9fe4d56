"""The dataframe that a user's estimator receives: its names, order, units and categories."""

import pickle

import numpy as np
import pandas as pd
import pytest
from helpers import fit_tiny, make_mixed_frame, make_textless_frame, make_tiny_recipe
from lightgbm import LGBMRegressor
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVR

import autostack

EMPTY_RECIPE = make_tiny_recipe(families=["estimator"])
FRAME = make_textless_frame("regression")
LIGHTGBM_OPTIONS = {"n_estimators": 20, "min_child_samples": 5, "n_jobs": 1, "verbose": -1}


class RecordingRegressor(RegressorMixin, BaseEstimator):
    """Keeps its training features in `frame_`, and predicts the mean label."""

    def fit(self, X, y):
        self.frame_, self.means_, self.label_mean_ = X, X.mean(), y.mean()
        return self

    def predict(self, X):
        assert X.dtypes.equals(self.frame_.dtypes)
        return np.full(len(X), self.label_mean_)


def fit_estimator(frame, estimator, **options):
    return fit_tiny(frame, recipe=EMPTY_RECIPE.with_estimator(estimator), **options)


def get_fitted_estimator(predictor, name):
    (bag,) = (layer.bags[name] for layer in predictor._state.stack.layers if name in layer.bags)
    return bag.fold_models[0].components[-1].estimator.value


def test_estimator_receives_names_order_and_units_of_the_table():
    frame = make_mixed_frame("regression").assign(
        id=np.arange(400),
        version=7,
        serial=2e9 + np.arange(400) / 4,  # stored with an offset, since float32 would round it
        seat=[f"{'ABC'[row % 3]}/{row % 11}" for row in range(400)],
        note=np.arange(400) % 5,
        visit=np.arange(400) // 2,
    )
    predictor = fit_estimator(frame, RecordingRegressor(), ignore=["note"], group="visit")
    received = get_fitted_estimator(predictor, "recordingregressor_L1").frame_
    names = frame.columns.drop(["y", "note", "visit"]).tolist()
    assert received.columns[: len(names)].tolist() == names
    derived_names = received.columns[len(names) :]
    assert {name.partition("_")[0] for name in derived_names} == {"when", "review", "seat"}
    assert not received.isna().any(axis=None)
    expected = frame.set_index("serial").loc[received["serial"]].reset_index()
    for name in ("noise", "count", "member", "version"):
        np.testing.assert_allclose(received[name], expected[name].astype(float), rtol=1e-6)
    has_date = expected["when"].notna()
    seconds = (expected["when"] - pd.Timestamp(0)).dt.total_seconds()
    np.testing.assert_allclose(received["when"][has_date], seconds[has_date], atol=4, rtol=0)
    assert received.groupby("shop").ngroups == expected["shop"].nunique(dropna=False)


@pytest.mark.parametrize(
    ("skip_connection", "table_names"), [(True, ["size", "noise"]), (False, [])]
)
def test_upper_layer_estimator_receives_named_predictions(skip_connection, table_names):
    recipe = make_tiny_recipe(layers=2, skip_connection=skip_connection)
    recipe = recipe.with_estimator(Ridge()).with_estimator(RecordingRegressor(), layer=2)
    frame = FRAME[["size", "noise", "y"]]
    predictor = fit_tiny(frame, recipe=recipe)
    blended = predictor._state.stack.layers[0].blend.names
    differences = [f"{name}_minus_blend" for name in blended if len(blended) > 1]
    received = get_fitted_estimator(predictor, "recordingregressor_L2").frame_
    assert received.columns.tolist() == [*table_names, "blend_L1", *differences]


def test_estimator_with_pandas_attributes_is_saved_and_loaded(tmp_path):
    predictor = fit_estimator(FRAME, RecordingRegressor())
    predictor.save(tmp_path / "model")
    loaded = autostack.load(tmp_path / "model", trusted=[RecordingRegressor])
    expected, actual = (
        get_fitted_estimator(item, "recordingregressor_L1") for item in (predictor, loaded)
    )
    pd.testing.assert_frame_equal(actual.frame_, expected.frame_)
    pd.testing.assert_series_equal(actual.means_, expected.means_)


def create_monotone_estimator(library, signs):
    match library:
        case "lightgbm":
            return LGBMRegressor(monotone_constraints=signs, **LIGHTGBM_OPTIONS)
        case "histogram":
            return HistGradientBoostingRegressor(monotonic_cst=signs, max_iter=10)
        case "forest":
            return RandomForestRegressor(5, monotonic_cst=signs)
        case "xgboost":
            regressor_class = pytest.importorskip("xgboost").XGBRegressor
            return regressor_class(
                n_estimators=10, monotone_constraints=str(tuple(signs)), n_jobs=1
            )


@pytest.mark.parametrize("library", ["lightgbm", "histogram", "forest", "xgboost"])
def test_positional_constraints_apply_to_the_columns_of_the_table(library):
    frame = FRAME.rename(columns={"noise": "noise [a:b]"})
    frame.insert(0, "id", np.arange(400))
    frame.insert(1, "version", 7)
    signs = [int(name in ("size", "when")) for name in frame.columns[:-1]]
    recipe = autostack.Recipe.load("default", families=["estimator"], folds=2, repeats=1)
    recipe = recipe.with_estimator(create_monotone_estimator(library, signs))
    predictor = fit_tiny(frame, recipe=recipe)
    grids = {"size": np.linspace(-2, 2, 20), "when": pd.date_range("2022", periods=20, freq="821h")}
    for name, grid in grids.items():
        rows = frame.loc[np.repeat(np.arange(20), 20)].assign(**{name: np.tile(grid, 20)})
        curves = predictor.predict(rows).to_numpy().reshape(20, 20)
        assert np.diff(curves).min() > -1e-4
    assert predictor.evaluate(frame)["r2"] > 0.4


def test_constraint_list_is_padded_for_derived_columns():
    estimator = create_monotone_estimator("lightgbm", [1, 0, 0, 0, 0, 0])
    fitted = get_fitted_estimator(fit_estimator(FRAME, estimator), "lgbmregressor_L1")
    assert fitted.feature_name_[-1] == "when_hour"
    assert fitted.monotone_constraints == [1] + [0] * 11


@pytest.mark.parametrize("dtype", ["str", "category"])
def test_column_transformer_selects_by_name_and_dtype(dtype):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"size": FRAME["size"], "region": rng.choice(["north", "south"], 400)})
    frame["y"] = 2 * frame["size"].fillna(0) + 5 * (frame["region"] == "south")
    transformer = make_column_transformer(
        (SimpleImputer(strategy="constant"), ["size"]),
        (OneHotEncoder(categories=[["north", "south"]]), make_column_selector(dtype_include=dtype)),
    )
    predictor = fit_estimator(
        frame.astype({"region": dtype}), make_pipeline(transformer, Ridge(0.01))
    )
    predictor = pickle.loads(pickle.dumps(predictor))
    np.testing.assert_allclose(predictor.predict(frame), frame["y"], atol=0.1)
    predictions = predictor.predict(pd.DataFrame({"size": 0.0, "region": ["new", None]}))
    mode_label = 5 * (frame["region"].mode()[0] == "south")
    np.testing.assert_allclose(predictions, mode_label, atol=2)


def test_saved_estimator_has_no_category_strings_beyond_the_schema():
    frame = FRAME[["size", "shop", "y"]].copy()
    frame.loc[:2, "shop"] = "rare shop"
    encoder = make_column_transformer((OneHotEncoder(), ["shop"]))
    predictor = fit_estimator(frame, make_pipeline(encoder, Ridge()))
    categories = get_fitted_estimator(predictor, "pipeline_L1")[0].transformers_[0][1].categories_
    assert set(pd.Series(categories[0]).dropna()) <= set(predictor.schema.columns[1].levels)
    assert "rare shop" not in categories[0].tolist()


@pytest.mark.parametrize(
    "estimator",
    [
        make_pipeline(StandardScaler(), Ridge()),
        SVR(),
        KNeighborsRegressor(),
        RandomForestRegressor(10),
        LGBMRegressor(learning_rate=0.3, **LIGHTGBM_OPTIONS),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_bare_estimator_learns_from_many_categories_and_unscaled_numbers(estimator):
    rng = np.random.default_rng(0)
    codes, signal = rng.integers(80, size=1200), rng.normal(size=1200)
    frame = pd.DataFrame({"city": [f"c{code}" for code in codes], "rate": signal / 1000})
    frame = frame.assign(amount=1e5 * rng.random(1200), y=signal + rng.normal(size=80)[codes])
    frame.loc[::50, ["city", "rate"]] = None
    assert fit_estimator(frame[:900], estimator).evaluate(frame[900:])["r2"] > 0.7


def test_bare_linear_regression_extrapolates_linearly():
    x = np.random.default_rng(0).normal(size=200)
    predictor = fit_estimator(pd.DataFrame({"x": x, "y": 3 * x}), LinearRegression())
    np.testing.assert_allclose(predictor.predict(pd.DataFrame({"x": [-20, 20]})), [-60, 60], 0.02)


def test_declared_categorical_feature_receives_integer_codes():
    regressor_class = pytest.importorskip("catboost").CatBoostRegressor
    options = {"verbose": 0, "allow_writing_files": False, "thread_count": 1}
    estimator = regressor_class(iterations=20, cat_features=["shop"], **options)
    predictor = fit_estimator(FRAME, estimator)
    assert predictor.evaluate(FRAME.assign(shop="new"))["r2"] > 0.4
