"""The MLflow flavor, with a real SQLite tracking store and model registry."""

import json
import sys
import warnings
from dataclasses import replace
from importlib.machinery import PathFinder
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest
from faulty import Faulty
from helpers import (
    ROOT,
    fit_tiny,
    make_mixed_frame,
    make_multi_label_frame,
    make_textless_frame,
    make_tiny_recipe,
    run_python,
)
from mlflow.exceptions import MlflowException

import autostack
from autostack import InputError, StackClassifier, StackRegressor

with warnings.catch_warnings():
    warnings.filterwarnings("ignore", ".*Any type hint")  # about one of MLflow's classes
    from mlflow.pyfunc import scoring_server

PROBABILITIES = {"predict_method": "predict_proba"}
ESTIMATOR_OPTIONS = {"recipe": make_tiny_recipe(), "time_limit": None, "n_jobs": 1}


@pytest.fixture(scope="module", autouse=True)
def tracking_store(tmp_path_factory):
    directory = tmp_path_factory.mktemp("mlflow")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{directory / 'mlflow.db'}")
        patch.chdir(directory)  # the default experiment's artifacts go to the working directory
        patch.setattr("sys.path", list(sys.path))  # `mlflow.pyfunc` adds each model's code
        yield


@pytest.fixture(scope="module")
def frame():
    frame = make_mixed_frame("multiclass")
    days = frame["when"].dt.strftime("%d/%m/%Y")
    return frame.assign(day=days, id=range(len(frame)), size=(100 * frame["size"]).round())


@pytest.fixture(scope="module")
def predictor(frame):
    return fit_tiny(frame)


@pytest.fixture(scope="module")
def model_info(tracking_store, predictor, frame):
    with mlflow.start_run():
        return autostack.mlflow.log_model(
            predictor,
            registered_model_name="orders",
            input_example=frame.drop(columns="y").head(3),
            metadata={"team": "sales"},
            extra_pip_requirements=["six"],
        )


@pytest.fixture(scope="module")
def pyfunc_model(model_info):
    return mlflow.pyfunc.load_model(model_info.model_uri)


@pytest.fixture(scope="module")
def model_directory(model_info, tmp_path_factory):
    directory = tmp_path_factory.mktemp("download")
    return Path(mlflow.artifacts.download_artifacts(model_info.model_uri, dst_path=directory))


def save_and_load(model, directory, **options):
    """Return the model in the flavors `autostack` and `python_function`."""
    autostack.mlflow.save_model(model, directory, **options)
    return autostack.mlflow.load_model(directory), mlflow.pyfunc.load_model(str(directory))


def test_logged_model_loads_from_model_run_and_registry_uris(model_info, predictor, frame):
    mlflow.MlflowClient().set_registered_model_alias("orders", "champion", 1)
    uris = [f"runs:/{model_info.run_id}/model", "models:/orders/1", "models:/orders@champion"]
    for uri in [model_info.model_uri, *uris]:
        loaded = autostack.mlflow.load_model(uri)
        pd.testing.assert_frame_equal(loaded.predict_proba(frame), predictor.predict_proba(frame))
    assert set(model_info.flavors) == {"autostack", "python_function"}
    assert model_info.metadata == {"team": "sales"}


def test_signature_names_columns_output_and_parameter(model_info, predictor):
    signature = model_info.signature
    assert set(signature.inputs.required_input_names()) == set(predictor.schema.needed)
    assert signature.inputs.optional_input_names() == ["id"]
    assert signature.outputs.to_dict() == [{"type": "string", "name": "y", "required": True}]
    assert [parameter.name for parameter in signature.params] == ["predict_method"]


CONVERSIONS = {
    "unchanged": lambda rows: rows,
    "integers with NaN": lambda rows: rows.assign(count=rows["count"].mask(rows.index % 2 == 0)),
    "int64 for floats": lambda rows: rows.assign(size=rows["size"].fillna(7).astype("int64")),
    "nullable dtypes": lambda rows: rows.convert_dtypes(),
    "arrow dtypes": lambda rows: rows.convert_dtypes(dtype_backend="pyarrow"),
    "categoricals": lambda rows: rows.astype({"shop": "category", "count": "category"}),
    "time zone": lambda rows: rows.assign(when=rows["when"].dt.tz_localize("Asia/Tokyo")),
    "date objects": lambda rows: rows.assign(when=rows["when"].dt.date),
    "ambiguous date": lambda rows: rows.assign(day="01/02/2023"),
    "texts": lambda rows: rows.astype("str"),
    "all missing": lambda rows: rows.assign(shop=np.nan, review=np.nan, member=None),
    "other columns": lambda rows: rows.drop(columns="id").assign(extra=1).iloc[::-1, ::-1],
    "repeated index": lambda rows: rows.set_axis([5] * len(rows)),
    "list of dicts": lambda rows: rows.to_dict("records"),
}


@pytest.mark.parametrize("name", CONVERSIONS)
def test_signature_enforcement_keeps_valid_input(name, pyfunc_model, predictor, frame):
    rows = CONVERSIONS[name](frame.head(80))
    assert pyfunc_model.predict(rows).tolist() == predictor.predict(rows).tolist()
    probabilities = pyfunc_model.predict(rows, params=PROBABILITIES)
    pd.testing.assert_frame_equal(probabilities, predictor.predict_proba(rows))


def test_pyfunc_rejects_missing_column_and_unknown_method(pyfunc_model, frame):
    with pytest.raises(MlflowException, match=r"missing inputs \['shop'\]"):
        pyfunc_model.predict(frame.head().drop(columns="shop"))
    with pytest.raises(InputError, match="predict_method cannot be 'save'"):
        pyfunc_model.predict(frame.head(), params={"predict_method": "save"})


def test_scoring_server_handler_returns_probabilities(pyfunc_model, predictor, frame):
    rows = json.loads(frame.head(40).to_json(orient="records", date_format="iso"))
    body = json.dumps({"dataframe_records": rows, "params": PROBABILITIES})
    schema = pyfunc_model.metadata.get_input_schema()
    response = scoring_server.invocations(body, "application/json", pyfunc_model, schema)
    probabilities = pd.DataFrame(json.loads(response.response)["predictions"])
    pd.testing.assert_frame_equal(probabilities, predictor.predict_proba(frame.head(40)))


def test_requirements_name_dependencies_but_not_autostack(model_directory):
    requirements = (model_directory / "requirements.txt").read_text().splitlines()
    names = {text.partition("==")[0] for text in requirements}
    assert names >= {"mlflow-skinny", "numba", "pyarrow", "six"}
    assert names.isdisjoint({"autostack", "mlflow", "catboost", "model2vec", "torch"})
    assert f"pandas=={pd.__version__}" in requirements
    assert "autostack" not in (model_directory / "conda.yaml").read_text()
    assert [path.name for path in model_directory.glob("data/*/*")] == ["model.autostack"]


def test_requirements_include_torch_for_a_tabicl_model(predictor, monkeypatch):
    rows = tuple(replace(row, family="tabicl") for row in predictor._state.leaderboard)
    monkeypatch.setattr("importlib.metadata.version", lambda _: "2.0+cpu")  # it is not installed
    model = autostack.Predictor(replace(predictor._state, leaderboard=rows))
    assert {"tabicl==2.0", "torch==2.0"} < set(autostack.mlflow._list_requirements(model))


def test_new_process_imports_the_source_in_the_model(model_directory):
    code = (
        "import sys; sys.path.insert(0, 'code'); import autostack.mlflow;"
        "autostack.Recipe.load('fast'); print(autostack.recipe.BUILTIN_DIRECTORY.resolve())"
    )
    process = run_python("-c", code, cwd=model_directory)
    assert process.stdout.strip() == str(model_directory.resolve() / "code/autostack/recipes")
    assert mlflow.models.Model.load(model_directory).flavors["python_function"]["code"] == "code"


def test_copy_in_the_model_does_not_shadow_autostack_for_workers(model_directory):
    mlflow.pyfunc.load_model(str(model_directory))
    assert PathFinder.find_spec("autostack", sys.path).origin == autostack.__file__


def test_multi_label_predictor_returns_one_column_per_label(tmp_path):
    frame = make_multi_label_frame()
    predictor = fit_tiny(frame, ["y", "amount"], ignore=["level"])
    loaded, pyfunc_model = save_and_load(predictor, tmp_path)
    pd.testing.assert_frame_equal(loaded.predict(frame), predictor.predict(frame))
    pd.testing.assert_frame_equal(pyfunc_model.predict(frame), predictor.predict(frame))
    assert list(pyfunc_model.predict(frame, params=PROBABILITIES)) == ["y/no", "y/yes"]
    output_types = pyfunc_model.metadata.get_output_schema().input_types()
    assert [item.name for item in output_types] == ["string", "double"]


@pytest.mark.parametrize("name", ["linear", "lightgbm", "full_stack"])
def test_format_1_file_gives_the_predictions_of_its_release(name):
    directory = ROOT / "tests" / "saved" / "version_1"
    rows, expected = pd.read_csv(directory / "rows.csv"), pd.read_csv(directory / f"{name}.csv")
    uri = autostack.mlflow.log_model(autostack.load(directory / f"{name}.autostack")).model_uri
    labels = expected.pop("y")
    loaded, pyfunc_model = autostack.mlflow.load_model(uri), mlflow.pyfunc.load_model(uri)
    for model in (loaded, pyfunc_model):
        pd.testing.assert_series_equal(pd.Series(model.predict(rows), name="y"), labels, rtol=1e-5)
    if not expected.empty:
        probabilities = pyfunc_model.predict(rows, params=PROBABILITIES)
        pd.testing.assert_frame_equal(probabilities, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("classes", "type_name"),
    [
        (pd.array([False, True], "boolean"), "boolean"),
        (pd.array([3, 7], "int64[pyarrow]"), "long"),
        (pd.Categorical([3, 7]), "long"),
        (pd.array(["a", "b"], object), "string"),
        (pd.to_datetime(["2024-01-01", "2024-06-01"], utc=True), "datetime"),
    ],
)
def test_signature_has_the_type_of_the_classes(classes, type_name):
    frame = pd.DataFrame({"x": np.linspace(0, 1, 60), "y": pd.Series(classes.repeat(30))})
    signature = autostack.mlflow._build_signature(fit_tiny(frame, problem_type="binary"), None)
    assert [item.name for item in signature.outputs.input_types()] == [type_name]


def test_input_example_provides_spelling_of_column_names(tmp_path):
    frame = make_textless_frame().rename(columns={"size": " size "})
    predictor = fit_tiny(frame)
    _, pyfunc_model = save_and_load(predictor, tmp_path, input_example=frame.head(2))
    assert pyfunc_model.predict(frame).tolist() == predictor.predict(frame).tolist()


def test_classifier_keeps_classes_that_its_predictor_has_as_codes(caplog):
    X = make_textless_frame("multiclass")
    y = X.pop("y").map({"low": "yes", "mid": "Yes", "top": ""})
    classifier = StackClassifier(random_state=3, **ESTIMATOR_OPTIONS).fit(X, y)
    uri = autostack.mlflow.log_model(classifier).model_uri
    assert "The parameter recipe is a Recipe, which is not saved" in caplog.text
    loaded, pyfunc_model = autostack.mlflow.load_model(uri), mlflow.pyfunc.load_model(uri)
    assert vars(loaded).keys() == vars(classifier).keys()
    assert (type(loaded), loaded.random_state) == (StackClassifier, 3)
    np.testing.assert_array_equal(loaded.predict(X), classifier.predict(X), strict=True)
    np.testing.assert_array_equal(pyfunc_model.predict(X.iloc[:, ::-1]), classifier.predict(X))
    expected = pd.DataFrame(classifier.predict_proba(X), columns=["", "Yes", "yes"])
    pd.testing.assert_frame_equal(pyfunc_model.predict(X, params=PROBABILITIES), expected)


def test_multi_output_classifier_accepts_arrays(tmp_path):
    X = np.random.default_rng(0).normal(size=(200, 3))
    classifier = StackClassifier(**ESTIMATOR_OPTIONS).fit(X, (X[:, :2] > 0).astype(int))
    loaded, pyfunc_model = save_and_load(classifier, tmp_path)
    np.testing.assert_array_equal(loaded.predict(X), classifier.predict(X), strict=True)
    np.testing.assert_array_equal(pyfunc_model.predict(X), classifier.predict(X))
    probabilities = pyfunc_model.predict(X, params=PROBABILITIES)
    np.testing.assert_array_equal(probabilities["label_1/1"], classifier.predict_proba(X)[1][:, 1])


def test_regressor_predicts_values_and_quantiles(tmp_path):
    X = np.random.default_rng(0).normal(size=(200, 3))
    regressor = StackRegressor(quantiles=[0.1, 0.9], **ESTIMATOR_OPTIONS).fit(X, X.sum(axis=1))
    loaded, pyfunc_model = save_and_load(regressor, tmp_path)
    assert loaded.quantiles == [0.1, 0.9]
    np.testing.assert_array_equal(loaded.predict(X), regressor.predict(X))
    np.testing.assert_array_equal(pyfunc_model.predict(X), regressor.predict(X))
    quantiles = pyfunc_model.predict(X, params={"predict_method": "predict_quantiles"})
    np.testing.assert_array_equal(quantiles[["0.1", "0.9"]], regressor.predict_quantiles(X))


def test_model_without_signature_does_not_read_a_path(predictor, frame, tmp_path):
    frame.to_csv(tmp_path / "rows.csv")
    _, pyfunc_model = save_and_load(predictor, tmp_path / "model", signature=False)
    with pytest.raises(InputError, match="a path is not read"):
        pyfunc_model.predict(str(tmp_path / "rows.csv"))


def test_untrusted_type_must_be_named_for_saving_and_loading(tmp_path):
    frame, trusted = make_textless_frame(), ["faulty.Faulty"]
    recipe = make_tiny_recipe().with_estimator(Faulty())
    predictor = fit_tiny(frame, recipe=recipe)
    with pytest.raises(InputError, match="Faulty"):
        autostack.mlflow.save_model(predictor, tmp_path)
    autostack.mlflow.save_model(predictor, tmp_path, trusted=[Faulty])
    with pytest.raises(InputError, match="Faulty"):
        autostack.mlflow.load_model(tmp_path)
    loaded = autostack.mlflow.load_model(tmp_path, trusted=trusted)
    for model in (loaded, mlflow.pyfunc.load_model(str(tmp_path))):
        assert model.predict(frame).tolist() == predictor.predict(frame).tolist()


def test_invalid_model_and_other_flavor_are_rejected(tmp_path):
    with pytest.raises(InputError, match="got an unfitted StackClassifier"):
        autostack.mlflow.log_model(StackClassifier())
    with pytest.raises(InputError, match="got str"):
        autostack.mlflow.save_model("model.autostack", tmp_path)
    mlflow.models.Model().add_flavor("other").save(tmp_path / "MLmodel")
    with pytest.raises(InputError, match=r"no autostack flavor; it has \['other'\]"):
        autostack.mlflow.load_model(tmp_path)
