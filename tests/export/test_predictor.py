"""An exported predictor matches `predict` in ONNX Runtime, or is refused by name."""

import json
import sys
from dataclasses import replace

import numpy as np
import onnx
import pandas as pd
import pytest
from helpers import (
    INSTALLED_FAMILIES,
    PROBLEM_TYPES,
    ROOT,
    fit_tiny,
    make_mixed_frame,
    make_textless_frame,
    run_python,
)
from sklearn.linear_model import Ridge
from typer.testing import CliRunner

import autostack
from autostack import InputError, Predictor, Recipe
from autostack.cli.commands import app
from autostack.core.records import RECORD_TYPES
from autostack.export import graph, serialize_onnx
from autostack.export.columns import COLUMN_CONVERTERS
from autostack.export.features import TRANSFORMER_CONVERTERS
from autostack.export.models import MODEL_CONVERTERS, UNSUPPORTED_MODELS
from autostack.features import FEATURE_GENERATORS
from autostack.metrics import DecisionRule

FAMILY_CONFIGS = {
    "lightgbm": {"features": list(FEATURE_GENERATORS), "log_label": True, "start": "linear"},
    "catboost": {"settings": {"depth": 3}},
    "kernel": {"settings": {"centres": 20}},
    "gaussian_process": {"settings": {"iterations": 3, "region_size": 30, "local_iterations": 1}},
    "net": {"settings": {"width": 8, "bins": 3}, "steps": 40},
}
# The records without an entry in a table of converters or refusals, by the reason.
CONVERTED_BY_PARENT = """predictor schema label problem decision_rule stack layer blend bag
    fold_model known_row_layer row_filter quantile_layer reserved_columns log_target_transform
    local_process level_table number_format date_format duration_format unused_column"""
UNSUPPORTED_WITH_PARENT = "text_column text_ridge text_embedding pretrained_model input_column"
UNUSED_BY_PREDICT = """multi_label_predictor stored_fold stored_bag search_state diagnostics
    leaderboard_row out_of_fold background date_limit probability_histogram residual_scale
    conformal target drift_reference"""


def make_recipe(families, **changes):
    """Return a recipe that blends one small model of each family with equal weights."""
    configs = {
        name: {"family": name, "steps": 5} | FAMILY_CONFIGS.get(name, {}) for name in families
    }
    layer = {"portfolio": configs, "weights": dict.fromkeys(configs, 1 / len(configs))}
    return Recipe(folds=2, layer={1: layer}, **changes)


def make_frame(problem_type, row_count=200, seed=0):
    """Return a table whose regression label is skewed, and in which most shops are rare."""
    frame = make_textless_frame(problem_type, row_count, seed)
    return frame.assign(y=np.exp(frame["y"] / 15)) if problem_type == "regression" else frame


def list_components(predictor):
    """Return the class names of the models that the final blend uses."""
    layers = predictor._state.stack.drop_unused_models().layers
    folds = [fold for layer in layers for bag in layer.bags.values() for fold in bag.fold_models]
    return {type(model).__name__ for fold in folds for model in fold.components}


@pytest.fixture
def assert_equal_predictions(run_model):
    def compare_predictions(predictor, frame):
        outputs = run_model(serialize_onnx(predictor._state), frame)
        prediction, *others = outputs.values()
        expected = predictor.predict(frame)
        if predictor.problem_type == "regression":
            tolerances = {"rtol": 1e-4, "atol": 1e-4 * expected.std()}
            np.testing.assert_allclose(prediction, expected, **tolerances)
            if predictor.quantiles:
                np.testing.assert_allclose(
                    *others, predictor.predict_quantiles(frame), **tolerances
                )
        else:
            assert prediction.tolist() == expected.tolist()
            np.testing.assert_allclose(*others, predictor.predict_proba(frame), atol=2e-5)
        return outputs

    return compare_predictions


@pytest.fixture(scope="module")
def binary_predictor():
    return fit_tiny(make_frame("binary"))


@pytest.mark.parametrize("problem_type", PROBLEM_TYPES)
def test_blend_of_every_family_matches_predict(problem_type, assert_equal_predictions):
    families = [name for name in INSTALLED_FAMILIES if name != "estimator"]
    predictor = fit_tiny(make_frame(problem_type), recipe=make_recipe(families))
    assert len(predictor._state.stack.drop_unused_models().layers[0].bags) == len(families)
    assert_equal_predictions(predictor, make_frame(problem_type, seed=1))


@pytest.mark.parametrize("skip_connection", [False, True])
def test_upper_layer_matches_predict(skip_connection, assert_equal_predictions):
    base = make_recipe(["linear", "lightgbm"]).layer[1]
    correction = {"family": "lightgbm", "start": "blend", "steps": 5, "least_weight": 0.4}
    layers = {1: base, 2: {"portfolio": {"correction": correction}}}
    recipe = Recipe(folds=2, layers=2, layer=layers, skip_connection=skip_connection)
    predictor = fit_tiny(make_frame("multiclass"), recipe=recipe, metric="balanced_accuracy")
    assert "LowerBlendModel" in list_components(predictor)
    assert_equal_predictions(predictor, make_frame("multiclass", seed=1))


@pytest.mark.parametrize(
    ("problem_type", "changes", "options"),
    [
        ("binary", {"combine": "vote"}, {"positive_class": "no", "metric": "f1"}),
        ("multiclass", {"combine": "vote", "resampling": "bootstrap"}, {}),
        ("regression", {"deploy": 1}, {"metric": "rmsle"}),
        ("regression", {}, {"quantiles": [0.1, 0.5, 0.55]}),
        ("binary", {}, {"monotone_constraints": {"size": 1, "noise": -1}}),
    ],
)
def test_fit_options_match_predict(problem_type, changes, options, assert_equal_predictions):
    recipe = make_recipe(["linear", "lightgbm"], **changes)
    predictor = fit_tiny(make_frame(problem_type), recipe=recipe, **options)
    assert_equal_predictions(predictor, make_frame(problem_type, seed=1))


def test_exposure_scales_predictions_and_an_invalid_one_gives_nan(
    assert_equal_predictions, run_model
):
    frame = make_frame("regression").query("count > 0")
    predictor = fit_tiny(frame, recipe=make_recipe(["linear", "lightgbm"]), exposure="count")
    assert_equal_predictions(predictor, make_frame("regression", seed=1))
    invalid = frame[:3].assign(count=[np.nan, -1, np.inf])
    assert np.isnan(run_model(serialize_onnx(predictor._state), invalid)["prediction"]).all()


def test_known_row_layer_and_linear_trend_match_predict(assert_equal_predictions):
    frame = make_frame("regression", 100)
    frame["y"] = 30 * frame["noise"] + np.random.default_rng(0).normal(size=100)
    recipe = Recipe(folds=2, layer={1: {"portfolio": {"only": {"family": "lightgbm", "steps": 5}}}})
    predictor = fit_tiny(pd.concat([frame, frame]), recipe=recipe)
    assert predictor._state.stack.known_rows
    assert "LinearTrend" in list_components(predictor)
    assert_equal_predictions(predictor, pd.concat([frame, make_frame("regression", seed=1)]))


def test_local_level_matches_predict(assert_equal_predictions):
    frame = make_frame("regression", 600).dropna(subset="when")
    is_late = frame["when"] > frame["when"].median()
    frame["y"] = is_late * np.where(frame["member"], 5.0, -3.0) + frame["noise"]
    config = {"family": "linear", "steps": 3, "timeless": True, "local_level": True}
    recipe = Recipe(folds=2, layer={1: {"portfolio": {"only": config}}})
    predictor = fit_tiny(frame, recipe=recipe, timestamp="when")
    assert "LocalLevelModel" in list_components(predictor)
    assert_equal_predictions(predictor, make_frame("regression", seed=1))


@pytest.mark.parametrize("problem_type", ["binary", "regression"])
def test_external_predictions_are_inputs(problem_type, assert_equal_predictions):
    frame = make_frame(problem_type)
    labels = frame["y"] == "yes" if problem_type == "binary" else frame["y"]
    frame["other"] = 0.8 * labels + np.random.default_rng(0).uniform(0, 0.2, len(frame))
    config = {"family": "external", "settings": {"columns": ["other"]}, "steps": 1}
    predictor = fit_tiny(frame, recipe=Recipe(folds=2, layer={1: {"portfolio": {"only": config}}}))
    assert "ExternalModel" in list_components(predictor)
    assert_equal_predictions(predictor, frame.assign(other=frame["other"].mask(frame.index < 5)))


def test_decision_rules_select_the_same_classes(assert_equal_predictions):
    frame = make_frame("multiclass")
    state = fit_tiny(frame)._state
    rules = [
        DecisionRule(class_weights=np.array([1, 5.0, 1])),
        DecisionRule(rank_thresholds=np.array([0.2, 0.7])),
    ]
    for rule in rules:
        predictor = Predictor(replace(state, decision_rule=rule))
        outputs = assert_equal_predictions(predictor, frame)
        assert (outputs["prediction"] != Predictor(state).predict(frame)).any()


@pytest.mark.parametrize("classes", [(False, True), (3, 7), (0.5, 2.5), ("né", "ja")])
def test_prediction_has_the_type_of_the_classes(classes, binary_predictor, run_model):
    state, frame = binary_predictor._state, make_frame("binary")
    content = serialize_onnx(replace(state, label=replace(state.label, classes=classes)))
    expected = np.where(binary_predictor.predict(frame) == "yes", classes[1], classes[0]).tolist()
    actual = run_model(content, frame)["prediction"].tolist()
    assert (actual, type(actual[0])) == (expected, type(classes[0]))
    metadata = {item.key: item.value for item in onnx.load_from_string(content).metadata_props}
    assert json.loads(metadata.pop("classes")) == list(classes)
    assert metadata == {"label": "y", "problem_type": "binary"}


@pytest.mark.parametrize("problem_type", PROBLEM_TYPES)
def test_format_1_file_gives_the_predictions_of_its_release(problem_type, run_model):
    """Version 0.1.0 saved these blends without the text column, which those in tests/saved use."""
    path = ROOT / "tests" / "export" / "format_1" / f"{problem_type}.autostack"
    rows = pd.read_csv(ROOT / "tests" / "saved" / "version_1" / "rows.csv", parse_dates=["when"])
    rows["mass"] = rows["mass"].str.removesuffix(" kg").astype(float)
    outputs = run_model(serialize_onnx(autostack.load(path)._state), rows)
    expected = pd.read_csv(path.with_suffix(".csv"))
    if problem_type == "regression":
        np.testing.assert_allclose(outputs["prediction"], expected["y"], rtol=1e-5)
    else:
        assert outputs["prediction"].tolist() == expected.pop("y").tolist()
        np.testing.assert_allclose(outputs["probabilities"], expected, atol=2e-5)


def test_column_names_never_collide_with_other_names(assert_equal_predictions):
    names = {"size": "_0", "noise": "_7", "shop": "prediction", "count": "größe / m²"}
    frame = make_frame("binary").rename(columns=names)
    outputs = assert_equal_predictions(fit_tiny(frame), frame)
    assert list(outputs) == ["prediction_", "probabilities"]


def test_command_writes_a_graph_of_standard_operators(binary_predictor, tmp_path):
    binary_predictor.save(tmp_path / "model.autostack")
    arguments = ["export", str(tmp_path / "model.autostack"), "-o", str(tmp_path / "model.onnx")]
    assert CliRunner().invoke(app, arguments, catch_exceptions=False).exit_code == 0
    model = onnx.load(tmp_path / "model.onnx")
    assert {opset.domain for opset in model.opset_import} == {"", "ai.onnx.ml"}
    assert tuple(node.name for node in model.graph.input) == binary_predictor.schema.needed
    assert model.SerializeToString() == serialize_onnx(binary_predictor._state)


def test_refused_text_column_leaves_no_file(tmp_path):
    with pytest.raises(InputError, match="'review' is text"):
        fit_tiny(make_mixed_frame(row_count=150)).export_onnx(tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_custom_estimator_is_refused_by_name():
    config = {"family": "estimator", "settings": {"estimator": Ridge()}, "steps": 1}
    recipe = Recipe(folds=2, layer={1: {"portfolio": {"ridge": config}}})
    with pytest.raises(InputError, match="'ridge_L1', which is a custom estimator"):
        serialize_onnx(fit_tiny(make_frame("regression"), recipe=recipe)._state)


def test_graph_over_the_size_limit_is_refused(binary_predictor, monkeypatch):
    monkeypatch.setattr(graph, "MAX_MODEL_BYTES", 10_000)
    with pytest.raises(InputError, match="limit of 10,000 bytes"):
        serialize_onnx(binary_predictor._state)


def test_missing_extra_is_reported(binary_predictor, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(InputError, match="'onnx' extra"):
        serialize_onnx(binary_predictor._state)


def test_every_record_type_is_converted_or_refused():
    handled = {*COLUMN_CONVERTERS, *TRANSFORMER_CONVERTERS, *MODEL_CONVERTERS, *UNSUPPORTED_MODELS}
    others = {tag for tag, record_type in RECORD_TYPES.items() if record_type not in handled}
    assert others == set(
        f"{CONVERTED_BY_PARENT} {UNSUPPORTED_WITH_PARENT} {UNUSED_BY_PREDICT}".split()
    )


def test_benchmark_reports_the_difference(binary_predictor, tmp_path):
    pytest.importorskip("onnxruntime")
    make_frame("binary", seed=1).to_parquet(tmp_path / "orders.parquet")
    directory = tmp_path / "models" / "autostack" / "orders"
    directory.mkdir(parents=True)
    binary_predictor.save(directory / "model.autostack")
    script = ROOT / "benchmarks" / "onnx_export.py"
    result = json.loads(run_python(script, tmp_path, tmp_path / "models", check=True).stdout)
    assert result["class_agreement"] == 1
    assert result["max_difference"] < 1e-5
