"""`Predictor.get_model_info`, and the names of generated features."""

import pickle

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, encode_frame, fit_tiny, make_boosting_recipe, make_tiny_recipe
from sklearn.tree import DecisionTreeRegressor

import autostack
from autostack import InputError
from autostack.features import FEATURE_GENERATORS
from autostack.features.base import FeatureContext
from autostack.learners import FAMILIES


def make_house_frame(row_count=600):
    """Return a table whose columns are in the order of the feature matrix."""
    rng = np.random.default_rng(0)
    area, price, tax = rng.uniform(1, 5, (3, row_count)) * [[10], [1000], [1]]
    floor, rooms = rng.integers(1, 16, (2, row_count))
    frame = pd.DataFrame({"area": area, "floor": floor, "price": price, "rooms": rooms, "tax": tax})
    return frame.assign(y=price / area + 30 * ((floor + rooms) % 2) + 5 * tax)


def generate_named_features(generator):
    """Return the table, and the name and values of two thirds of the generator's features."""
    frame = make_house_frame()
    matrix, target = encode_frame(frame)
    transformer = FEATURE_GENERATORS[generator](FeatureContext(matrix, target, seed=0)).transformer
    is_selected = np.arange(transformer.transform(matrix).shape[1]) % 3 != 2
    transformer = transformer.select_columns(is_selected)
    names = transformer.get_feature_names(list(frame.columns))
    return frame, list(zip(names, transformer.transform(matrix).T, strict=True))


def test_formula_names_evaluate_to_the_features():
    frame, features = generate_named_features("arithmetic")
    assert any("(" in name for name, _ in features)
    for name, values in features:
        ratios = values / frame.eval(name)
        assert np.nanmedian(np.abs(ratios / np.nanmedian(ratios) - 1)) < 0.02, name


@pytest.mark.parametrize("generator", ["encoded", "crosses"])
def test_encoding_names_give_the_statistic_and_its_columns(generator):
    frame, features = generate_named_features(generator)
    assert {name.partition("(")[0] for name, _ in features} == {"count", "target_mean"}
    for name, values in features:
        statistic, _, columns = name.removesuffix(")").partition("(")
        groups = frame.groupby(columns.split(", "))["y"]
        counts = groups.transform("size")
        means = (groups.transform("mean") - frame["y"].mean()) * counts / (counts + 3)
        expected = np.log1p(counts) if statistic == "count" else means
        assert np.corrcoef(values, expected * (counts > 1))[0, 1] > 0.999, name


def test_group_and_grid_names_give_their_columns():
    frame, features = generate_named_features("groups")
    for name, values in features:
        column, *_, group = name.removesuffix(")").split()
        assert name == f"{column} - mean({column} by {group})"
        group_means = frame[column].groupby(frame[group]).transform("mean")
        assert np.corrcoef(frame[column] - values, group_means)[0, 1] > 0.99, name
    _, features = generate_named_features("grids")
    assert [name for name, _ in features[:3]] == [
        "target_mean(bin(area), bin(price))",
        "count(bin(area), bin(price))",
        "count(bin(area), bin(tax))",
    ]


def test_every_model_is_described_before_and_after_saving():
    unused = {"layer.1.portfolio.unused": {"family": "linear", "steps": 1, "features": []}}
    frame = make_house_frame().iloc[:, ::-1]
    predictor = fit_tiny(frame, recipe=make_boosting_recipe(trials=2, **unused))
    loaded = pickle.loads(pickle.dumps(predictor))
    leaderboard = predictor.leaderboard().set_index("model")
    weights = leaderboard["weight"][leaderboard["weight"] > 0].to_dict()
    assert loaded.get_model_info() == predictor.get_model_info("blend_L1")
    assert loaded.get_model_info()["weights"] == weights
    assert loaded.get_model_info()["known_rows"] is None
    assert "unused_L1" not in weights
    for name, row in leaderboard.query("source != 'blend'").iterrows():
        info = predictor.get_model_info(name)
        params_class = FAMILIES[row["family"]].params_class
        assert info["hyperparameters"].keys() == params_class.model_fields.keys()
        unsaved = {} if name in weights else {"fold_model_count": None, "generated_features": None}
        assert loaded.get_model_info(name) == info | unsaved
        if config := predictor.recipe.layer[1].portfolio.get(name.removesuffix("_L1")):
            assert info["hyperparameters"] == params_class(**config.settings).model_dump()
            assert info["steps"] == config.steps
    info = predictor.get_model_info("lightgbm_screened_L1")
    assert info["hyperparameters"]["learning_rate"] == 0.3
    assert info["options"]["keep"] == 48
    assert "area / price" in info["generated_features"]
    assert next(iter(info["generated_features"].values())) == info["fold_model_count"] == 3
    with pytest.raises(InputError, match="Did you mean 'blend_L1'"):
        predictor.get_model_info("blend")


@pytest.mark.parametrize("skip_connection", [False, True])
def test_upper_layer_features_name_the_lower_blend(skip_connection):
    config = {"family": "linear", "features": ["grids"]}
    changes = {"layer.2.portfolio.grids": config, "skip_connection": skip_connection}
    predictor = fit_tiny(make_house_frame(), recipe=make_boosting_recipe(layers=2, **changes))
    names = " ".join(predictor.get_model_info("grids_L2")["generated_features"])
    assert "bin(blend_L1)" in names
    assert any(column in names for column in ("area", "price", "tax")) == skip_connection


def test_mixed_table_has_a_name_for_every_operand(loaded_predictor):
    features = loaded_predictor.get_model_info("lightgbm_screened_L1")["generated_features"]
    assert "ridge(text)" in features
    assert not any("()" in name or "  " in name or name != name.strip() for name in features)


def test_estimator_parameters_are_saved_as_scalars():
    estimator = DecisionTreeRegressor(max_depth=np.int64(3), monotonic_cst=[0, 0, 1, 0, 0])
    predictor = fit_tiny(make_house_frame(100), recipe=make_tiny_recipe().with_estimator(estimator))
    info = pickle.loads(pickle.dumps(predictor)).get_model_info("decisiontreeregressor_L1")
    changes = {"estimator_class": "DecisionTreeRegressor", "monotonic_cst": "[0, 0, 1, 0, 0]"}
    assert info["hyperparameters"] == estimator.get_params() | changes


@pytest.mark.parametrize("name", ["lightgbm", "full_stack"])
def test_format_1_describes_the_blended_bags(name):
    predictor = autostack.load(ROOT / "tests" / "saved" / "version_1" / f"{name}.autostack")
    for row in predictor.leaderboard().itertuples():
        info = predictor.get_model_info(row.model)
        if row.weight:
            assert info["steps"] > 0
            assert info["hyperparameters"]
            assert info["generated_features"] is not None


def test_classes_are_the_columns_of_predict_proba(loaded_predictor):
    if loaded_predictor.problem_type == "regression":
        assert not hasattr(loaded_predictor, "classes_")
    else:
        row = dict.fromkeys(loaded_predictor.schema.needed)
        assert loaded_predictor.classes_.tolist() == list(loaded_predictor.predict_proba(row))
