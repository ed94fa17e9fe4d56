"""The MLflow flavor of autostack: `save_model`, `log_model` and `load_model`.

They need the `mlflow` extra. MLflow is imported on call, since `help` imports this module.

An MLflow model's data directory holds the saved predictor and, for a scikit-learn estimator, a YAML
file with the estimator's other attributes. Neither is a pickle.
"""

from __future__ import annotations  # lets `inspect.signature` work with TYPE_CHECKING imports

import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterable, Mapping
from importlib import import_module, metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

import autostack
from autostack import recipe
from autostack.data import match_names, normalize_column_name
from autostack.data.text_encoder import TextEncoder
from autostack.errors import InputError, logger, suggest_name
from autostack.estimators import StackClassifier, StackRegressor
from autostack.models.serialization import list_type_names
from autostack.multi_label import AnyPredictor, MultiLabelPredictor, flatten_columns
from autostack.predictor import Predictor, load

if TYPE_CHECKING:
    from mlflow.models.model import ModelInfo

type FittedModel = AnyPredictor | StackClassifier | StackRegressor

FLAVOR_NAME = "autostack"
_DATA_DIRECTORY = "data/model"  # where MLflow copies a directory named "model"
_PREDICTOR_FILE, _ESTIMATOR_FILE = "model.autostack", "estimator.yaml"
_ESTIMATOR_CLASSES = {cls.__name__: cls for cls in (StackClassifier, StackRegressor)}
_METHOD_PARAMETER = "predict_method"
_METHOD_NAMES = ("predict", "predict_proba", "predict_quantiles")
_TYPES_BY_DTYPE_KIND = {"b": "boolean", "i": "long", "u": "long", "f": "double", "M": "datetime"}


def save_model(
    model: FittedModel,
    path: str | os.PathLike[str],
    *,
    signature: Any = None,
    input_example: Any = None,
    trusted: Iterable[str | type] = (),
    code_paths: Iterable[str] | None = None,
    extra_pip_requirements: Iterable[str] | str | None = None,
    mlflow_model: Any = None,
    **options: Any,
) -> None:
    """Save an MLflow model with the flavors `autostack` and `python_function`.

    The model contains autostack's source, and requires its dependencies. It does not require
    `autostack` by name, which pip would look up in a package index that does not have this project.

    Args:
        model: A fitted `Predictor`, `MultiLabelPredictor`, `StackClassifier` or `StackRegressor`.
        path: A new or empty directory.
        signature: An MLflow `ModelSignature`, or False for none. By default it is generated.
        input_example: Rows to store with the model. A dataframe also provides the spelling of the
            generated signature's column names.
        trusted: The types that custom estimators contain, as for `autostack.load`. Their names
            are stored, for `mlflow.pyfunc.load_model`.
        code_paths: Further files or directories to copy into the model.
        extra_pip_requirements: Further requirements, or the path of a requirements file.
        mlflow_model: The `mlflow.models.Model` to which the flavors are added.
        **options: `metadata`, `pip_requirements` or `conda_env`, for `mlflow.pyfunc.save_model`.

    Raises:
        InputError: MLflow is not installed, `model` is invalid, or it has an untrusted type.
        MlflowException: `path` is not empty, or an option is invalid.
    """
    mlflow = _import_mlflow()
    predictor = _get_predictor(model)
    trusted = list_type_names(trusted)
    if signature is None:
        signature = _build_signature(model, input_example)
    if options.get("pip_requirements") is None and options.get("conda_env") is None:
        extras = extra_pip_requirements or ()
        extras = [f"-r {extras}"] if isinstance(extras, str) else extras
        options["pip_requirements"] = [*_list_requirements(predictor), *extras]
    else:  # MLflow rejects the combination
        options["extra_pip_requirements"] = extra_pip_requirements
    mlflow_model = mlflow_model or mlflow.models.Model()
    # Passed as an argument, it would cause a warning unless the model stored rows as an example.
    mlflow_model.signature = signature or None
    mlflow_model.add_flavor(
        FLAVOR_NAME, autostack_version=autostack.__version__, data=_DATA_DIRECTORY
    )
    with tempfile.TemporaryDirectory() as directory:
        data_directory = Path(directory, Path(_DATA_DIRECTORY).name)
        _write_model(model, data_directory)
        _read_model(data_directory, trusted)  # an untrusted type fails now, and not in deployment
        mlflow.pyfunc.save_model(
            os.fspath(path),
            loader_module=__name__,
            data_path=str(data_directory),
            code_paths=[str(_copy_package(Path(directory))), *(code_paths or ())],
            mlflow_model=mlflow_model,
            input_example=input_example,
            model_config={"trusted": trusted},
            **options,
        )


def log_model(model: FittedModel, name: str = "model", **options: Any) -> ModelInfo:
    """Log an MLflow model to the tracking store, and link it to the active run if there is one.

    Args:
        model: A fitted `Predictor`, `MultiLabelPredictor`, `StackClassifier` or `StackRegressor`.
        name: The name of the logged model.
        **options: The keywords of `save_model`, and those of `mlflow.models.Model.log`, such as
            `registered_model_name`, `params`, `tags` and `step`.

    Returns:
        MLflow's description of the model. Its `model_uri` is the argument of `load_model`.

    Raises:
        InputError: MLflow is not installed, `model` is invalid, or it has an untrusted type.
        MlflowException: An option is invalid, or the tracking store cannot be written.
    """
    mlflow = _import_mlflow()
    _get_predictor(model)  # validate it before MLflow creates a record
    info: ModelInfo = mlflow.models.Model.log(
        artifact_path=None, flavor=sys.modules[__name__], name=name, model=model, **options
    )
    return info


def load_model(
    model_uri: str | os.PathLike[str],
    dst_path: str | None = None,
    *,
    trusted: Iterable[str | type] = (),
) -> Predictor | Any:
    """Load the object that was logged or saved. No code that the MLflow model contains is run.

    Args:
        model_uri: A directory, or a URI such as `models:/churn/1` or `runs:/RUN_ID/model`.
        dst_path: An existing directory for the downloaded files. The default is a temporary one.
        trusted: The types that custom estimators may contain, as for `autostack.load`.

    Returns:
        A `Predictor`, `MultiLabelPredictor`, `StackClassifier` or `StackRegressor`.

    Raises:
        InputError: MLflow is not installed, or the model has another flavor or cannot be loaded.
        MlflowException: `model_uri` does not exist.
    """
    mlflow = _import_mlflow()
    with tempfile.TemporaryDirectory() as directory:
        path = mlflow.artifacts.download_artifacts(
            os.fspath(model_uri), dst_path=dst_path or directory
        )
        if FLAVOR_NAME not in (flavors := mlflow.models.Model.load(path).flavors):
            raise InputError(f"{model_uri} has no {FLAVOR_NAME} flavor; it has {list(flavors)}.")
        return _read_model(Path(path, _DATA_DIRECTORY), trusted)


class _PyfuncModel:
    """The object to which `mlflow.pyfunc` passes the input, after it has enforced the signature."""

    def __init__(self, model: FittedModel) -> None:
        self._model = model

    def get_raw_model(self) -> FittedModel:
        return self._model

    def predict(self, data: Any, params: Mapping[str, Any] | None = None) -> Any:
        """Return an array for a result of one column, and otherwise a dataframe."""
        method_name = (params or {}).get(_METHOD_PARAMETER, "predict")
        if method_name not in _METHOD_NAMES:
            hint = suggest_name(method_name, _METHOD_NAMES)
            raise InputError(f"{_METHOD_PARAMETER} cannot be {method_name!r}. {hint}")
        if isinstance(data, str | os.PathLike):  # possible without a signature
            raise InputError("The input must be a table; a path is not read.")
        model, predictor = self._model, _get_predictor(self._model)
        if isinstance(model, StackClassifier | StackRegressor):
            if isinstance(model, StackClassifier) and method_name != "predict_quantiles":
                return _predict_classes(model, method_name, data)
            data = model._read_features(data)
        output = getattr(predictor, method_name)(data)
        if isinstance(output, pd.Series):
            return output.to_numpy()
        return flatten_columns(output).rename(columns=str)


def _load_pyfunc(path: str, model_config: Mapping[str, Any]) -> _PyfuncModel:
    """Load the `python_function` flavor. Logged models refer to this function by name."""
    # MLflow has put the model's copy of autostack first in `sys.path`. If this process uses another
    # one, the workers of a later fit must not import the copy.
    code_directory = Path(path).resolve().parents[1] / "code"
    if not Path(__file__).resolve().is_relative_to(code_directory):
        sys.path.sort(key=lambda entry: Path(entry).resolve() == code_directory)
    return _PyfuncModel(_read_model(Path(path), model_config["trusted"]))


def _predict_classes(model: StackClassifier, method_name: str, data: Any) -> Any:
    """Predict through the estimator, since its predictor may have integer codes as its classes."""
    output, index = getattr(model, method_name)(data), getattr(data, "index", None)
    index = index if isinstance(index, pd.Index) else None
    if isinstance(model.predictor_, Predictor):
        if method_name == "predict":
            return output
        return pd.DataFrame(output, index, list(map(str, model.classes_)))
    labels = model.predictor_.labels
    if method_name == "predict":
        return pd.DataFrame(output, index, labels).infer_objects()
    pairs = zip(output, model.classes_, strict=True)
    frames = [pd.DataFrame(values, index, classes) for values, classes in pairs]
    return flatten_columns(pd.concat(frames, axis=1, keys=labels))


def _import_mlflow() -> Any:
    try:
        return import_module("mlflow")
    except ModuleNotFoundError as error:
        raise InputError(
            f"autostack.mlflow needs {error.name}. In autostack's source directory, run: "
            'pip install ".[mlflow]"'
        ) from error


def _get_predictor(model: object) -> AnyPredictor:
    is_estimator = type(model) in _ESTIMATOR_CLASSES.values()
    predictor = getattr(model, "predictor_", None) if is_estimator else model
    if not isinstance(predictor, Predictor | MultiLabelPredictor):
        raise InputError(
            "model must be a fitted Predictor, MultiLabelPredictor, StackClassifier or "
            f"StackRegressor; got {'an unfitted ' if is_estimator else ''}{type(model).__name__}."
        )
    return predictor


def _list_predictors(predictor: AnyPredictor) -> list[Predictor]:
    return [predictor] if isinstance(predictor, Predictor) else [*predictor.predictors.values()]


def _build_signature(model: FittedModel, input_example: Any) -> Any:
    """Name the columns, and leave their types to autostack.

    Each of MLflow's scalar types rejects valid input. `double` rejects int64, `string` rejects
    categoricals and all-missing columns, and `datetime` ignores the date order of training.
    """
    from mlflow.models import ModelSignature
    from mlflow.types.schema import AnyType, ColSpec, ParamSchema, ParamSpec, Schema

    any_type = AnyType()  # type: ignore[no-untyped-call]
    predictors = _list_predictors(_get_predictor(model))
    if isinstance(model, StackClassifier | StackRegressor):  # which need all columns, in order
        names = getattr(model, "feature_names_in_", [None] * model.n_features_in_)
        columns = [(name, True) for name in names]
    else:
        known = {name: name for item in predictors for name in item.schema.kinds}
        if isinstance(input_example, pd.DataFrame):
            matched_names = match_names(map(normalize_column_name, input_example.columns), known)
            pairs = zip(matched_names, input_example.columns.tolist(), strict=True)
            known |= {name: spelling for name, spelling in pairs if name in known}
        needed = {name for item in predictors for name in item.schema.needed}
        columns = [(spelling, name in needed) for name, spelling in known.items()]
    inputs: list[Any] = [ColSpec(any_type, *column) for column in columns]
    outputs: list[Any] = [
        ColSpec(_get_type_name(dtype) or any_type, predictor.label)
        for predictor, dtype in zip(predictors, _list_output_dtypes(model), strict=True)
    ]
    parameters = [ParamSpec(_METHOD_PARAMETER, "string", "predict")]
    return ModelSignature(Schema(inputs), Schema(outputs), ParamSchema(parameters))


def _list_output_dtypes(model: FittedModel) -> list[Any]:
    if isinstance(model, StackClassifier):
        return [pd.Index(classes.tolist()).dtype for _, classes, _ in model._list_outputs()]
    dtypes = []
    for predictor in _list_predictors(_get_predictor(model)):
        label = predictor._state.label
        dtype = pd.api.types.pandas_dtype(label.dtype)
        # An object or categorical dtype does not tell the type of its values.
        dtypes.append(pd.Index(label.classes).dtype if dtype.kind == "O" else dtype)
    return dtypes


def _get_type_name(dtype: Any) -> str | None:
    """Return the MLflow type of a dtype, or None if there is none, as for durations."""
    return "string" if isinstance(dtype, pd.StringDtype) else _TYPES_BY_DTYPE_KIND.get(dtype.kind)


def _list_requirements(predictor: AnyPredictor) -> list[str]:
    """Pin the libraries that prediction needs to their installed versions.

    Without `mlflow-skinny`, MLflow would add `mlflow`, whose pins can conflict with these.
    """
    dependencies = [text for text in metadata.requires("autostack") or () if ";" not in text]
    names = {"mlflow-skinny", *(re.split(r"[^\w.-]", text)[0] for text in dependencies)}
    for item in _list_predictors(predictor):
        encoders = item.schema.columns
        if any(isinstance(encoder, TextEncoder) and encoder.embedding for encoder in encoders):
            names.add("model2vec")
        state = item._select_saved_state(full=False)
        saved_rows = (row for row in state.leaderboard if row.model in state.stack.model_names)
        if any(row.family == "tabicl" for row in saved_rows):
            names |= {"tabicl", "torch"}
    # A package index has no local versions, such as `2.16+cpu`.
    return [f"{name}=={metadata.version(name).partition('+')[0]}" for name in sorted(names)]


def _copy_package(directory: Path) -> Path:
    """Copy autostack's source into `directory`, laid out as in a wheel, and return the copy."""
    copy = directory / "autostack"
    shutil.copytree(Path(__file__).parent, copy, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copytree(recipe.BUILTIN_DIRECTORY, copy / "recipes", dirs_exist_ok=True)
    return copy


def _write_model(model: FittedModel, directory: Path) -> None:
    import yaml

    directory.mkdir()
    _get_predictor(model).save(directory / _PREDICTOR_FILE)
    if not isinstance(model, StackClassifier | StackRegressor):
        return
    parameters = {}
    for name, value in model.get_params(deep=False).items():
        try:
            yaml.safe_dump(value)
            parameters[name] = value
        except yaml.YAMLError:
            message = "The parameter %s is a %s, which is not saved. A new fit uses its default."
            logger.warning(message, name, type(value).__name__)
    attributes = {
        "class": type(model).__name__,
        "parameters": parameters,
        "fit": model._describe_fit(),
    }
    (directory / _ESTIMATOR_FILE).write_text(yaml.safe_dump(attributes), "utf-8")


def _read_model(directory: Path, trusted: Iterable[str | type]) -> Any:
    import yaml

    predictor = load(directory / _PREDICTOR_FILE, trusted=trusted)
    if not (path := directory / _ESTIMATOR_FILE).exists():
        return predictor
    attributes = yaml.safe_load(path.read_text("utf-8"))
    estimator = _ESTIMATOR_CLASSES[attributes["class"]](**attributes["parameters"])
    estimator._restore_fit(predictor, attributes["fit"])
    return estimator
