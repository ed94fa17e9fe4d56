"""The contenders: the tools and the autostack ablations that the benchmarks compare.

A contender is a function that takes a `FitJob`, fits a model as the tool's users would, and returns
an export function. The export function is separate so that only fitting is timed. It takes a
directory, saves the model there in the tool's smallest form, and returns a predict function. The
predict function maps a frame of features to a frame of probabilities with one column per class,
named by the class, or to a vector for regression.

Each tool is imported inside its function, because the tools run in separate environments.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

PredictFunction = Callable[[pd.DataFrame], Any]
ExportFunction = Callable[[Path], PredictFunction]
METRICS_BY_PROBLEM_TYPE = {"binary": "roc_auc", "multiclass": "log_loss", "regression": "rmse"}


@dataclass(frozen=True, kw_only=True)
class FitJob:
    """The inputs of one contender's fit.

    Attributes:
        train: The training rows, including the label column.
        label: The name of the label column.
        problem_type: "binary", "multiclass" or "regression".
        time_limit: The time limit in seconds. For autostack, 0 selects its default limit.
        work_directory: A directory for the tool's intermediate files.
        seed: The random seed.
        recipe: A recipe, or its name or path, which only autostack uses.
        predictors: An output: autostack and AutoGluon append their fitted predictor here, so that
            the caller can inspect it as it was before export.
    """

    train: pd.DataFrame
    label: str
    problem_type: str
    time_limit: float
    work_directory: Path
    seed: int = 0
    recipe: Any = "default"
    predictors: list[Any] = field(default_factory=list)

    @property
    def metric(self) -> str:
        """The name of the metric to optimize, which is the same in every tool."""
        return METRICS_BY_PROBLEM_TYPE[self.problem_type]


def get_predict_method(predictor: Any, problem_type: str) -> PredictFunction:
    """Select the method whose output the benchmarks score.

    Args:
        predictor: An autostack or AutoGluon predictor.
        problem_type: "binary", "multiclass" or "regression".

    Returns:
        The bound `predict` method for regression, otherwise `predict_proba`.
    """
    return predictor.predict if problem_type == "regression" else predictor.predict_proba


def fit_autostack(
    job: FitJob, options: dict[str, Any] | None = None, **recipe_overrides: Any
) -> ExportFunction:
    """Fit autostack.

    Args:
        job: The data and the options of the fit.
        options: Further keywords for `autostack.fit`.
        **recipe_overrides: Recipe keys to override in `job.recipe`.

    Returns:
        An export function that saves and reloads the predictor.
    """
    import autostack

    predictor = autostack.fit(
        job.train,
        label=job.label,
        problem_type=job.problem_type,
        metric=job.metric,
        recipe=autostack.Recipe.load(job.recipe, **recipe_overrides),
        seed=job.seed,
        time_limit=job.time_limit or "auto",
        **options or {},
    )
    job.predictors.append(predictor)

    def export_model(directory: Path) -> PredictFunction:
        predictor.save(directory / "model.autostack")
        return get_predict_method(autostack.load(directory / "model.autostack"), job.problem_type)

    return export_model


def fit_without_bagging(job: FitJob) -> ExportFunction:
    """Fit one autostack layer on an 80/20 holdout split; selected models are refitted on all rows.

    Args:
        job: The data and the options of the fit.

    Returns:
        An export function that saves and reloads the predictor.
    """
    row_indices = np.random.default_rng(job.seed).permutation(len(job.train))
    validation_indices, train_indices = np.split(row_indices, [len(row_indices) // 5])
    return fit_autostack(job, {"folds": [(train_indices, validation_indices)]}, layers=1)


def fit_in_four_runs(job: FitJob) -> ExportFunction:
    """Fit autostack for a quarter of the time limit, and continue it three times."""
    job = replace(job, time_limit=job.time_limit / 4)
    for _ in range(4):
        earlier = job.predictors.pop() if job.predictors else None
        export_model = fit_autostack(job, {"warm_start": earlier})
    return export_model


def fit_on_third(job: FitJob, *, adds_extra_rows: bool) -> ExportFunction:
    """Fit autostack on a third of the rows; with `adds_extra_rows`, the rest is `extra_train`."""
    rows = job.train.sample(frac=1, random_state=job.seed)
    train, extra = rows[: len(rows) // 3], rows[len(rows) // 3 :]
    options = {"extra_train": extra} if adds_extra_rows else {}
    return fit_autostack(replace(job, train=train), options)


def fit_with_external_model(job: FitJob) -> ExportFunction:
    """Fit autostack with a 5-fold CatBoost as an external model, whose time is not limited."""
    from catboost import CatBoostClassifier, CatBoostRegressor
    from sklearn.model_selection import KFold

    from autostack import Recipe
    from autostack.competition.external_predictions import set_external_models

    features, labels = job.train.drop(columns=job.label), job.train[job.label]
    categories = list(features.select_dtypes(exclude=["number", "bool"]))
    is_regression = job.problem_type == "regression"
    model_class = CatBoostRegressor if is_regression else CatBoostClassifier

    def encode_features(frame: pd.DataFrame) -> pd.DataFrame:
        return frame.assign(**{name: frame[name].astype(str).fillna("") for name in categories})

    def predict_external(model: Any, frame: pd.DataFrame) -> pd.DataFrame:
        predict = model.predict if is_regression else model.predict_proba
        return pd.DataFrame(predict(encode_features(frame)), frame.index).add_prefix("catboost/")

    models, parts = [], []
    for training, validation in KFold(5, shuffle=True, random_state=job.seed).split(features):
        model = model_class(500, cat_features=categories, verbose=0, allow_writing_files=False)
        models.append(model.fit(encode_features(features.iloc[training]), labels.iloc[training]))
        parts.append(predict_external(model, features.iloc[validation]))
    oof = pd.concat(parts)
    recipe = set_external_models(Recipe.load(job.recipe), {"catboost": list(oof)})
    export_model = fit_autostack(
        replace(job, train=job.train.join(oof), recipe=recipe, predictors=[])
    )

    def export_both(directory: Path) -> PredictFunction:
        predict = export_model(directory)
        return lambda frame: predict(
            frame.assign(**sum(predict_external(model, frame) for model in models) / len(models))
        )

    return export_both


def fit_without_generated_features(job: FitJob) -> ExportFunction:
    """Fit autostack with no feature generators in the model configs of layer 1.

    Args:
        job: The data and the options of the fit.

    Returns:
        An export function that saves and reloads the predictor.
    """
    from autostack import Recipe

    config_names = Recipe.load(job.recipe).get_layer_config(1).portfolio
    return fit_autostack(job, **{f"layer.1.portfolio.{name}.features": [] for name in config_names})


def fit_without_generator(job: FitJob, generator: str) -> ExportFunction:
    """Fit autostack with one feature generator removed from the model configs of layer 1.

    Args:
        job: The data and the options of the fit.
        generator: The generator's name in a recipe.

    Returns:
        An export function that saves and reloads the predictor.
    """
    from autostack import Recipe

    overrides = {
        f"layer.1.portfolio.{name}.features": [
            item for item in config.features if item != generator
        ]
        for name, config in Recipe.load(job.recipe).get_layer_config(1).portfolio.items()
    }
    return fit_autostack(job, **overrides)


def fit_without_configs(job: FitJob, prefixes: tuple[str, ...]) -> ExportFunction:
    """Fit autostack with some model configs removed from layer 1.

    Args:
        job: The data and the options of the fit.
        prefixes: A config is removed if its name starts with one of these.

    Returns:
        An export function that saves and reloads the predictor.
    """
    from autostack import Recipe

    portfolio = Recipe.load(job.recipe).get_layer_config(1).portfolio
    keys = (f"layer.1.portfolio.{name}" for name in portfolio if name.startswith(prefixes))
    return fit_autostack(job, **dict.fromkeys(keys, False))


def fit_autogluon(job: FitJob, presets: str, **fit_options: Any) -> ExportFunction:
    """Fit AutoGluon. It takes no global seed, so its runs differ only through timing.

    Args:
        job: The data and the options of the fit.
        presets: The name of an AutoGluon preset.
        **fit_options: Further keywords for `TabularPredictor.fit`.

    Returns:
        An export function that clones the predictor for deployment and holds it in memory.
    """
    from autogluon.tabular import TabularPredictor

    predictor = TabularPredictor(
        label=job.label,
        problem_type=job.problem_type,
        eval_metric=job.metric,
        path=str(job.work_directory),
        verbosity=2,
    )
    predictor.fit(job.train, presets=presets, time_limit=job.time_limit, **fit_options)
    job.predictors.append(predictor)

    def export_model(directory: Path) -> PredictFunction:
        deployed = predictor.clone_for_deployment(str(directory / "model"), return_clone=True)
        deployed.persist()
        return get_predict_method(deployed, job.problem_type)

    return export_model


def fit_flaml(job: FitJob) -> ExportFunction:
    """Fit FLAML.

    Args:
        job: The data and the options of the fit.

    Returns:
        An export function that pickles the `AutoML` object.
    """
    from flaml import AutoML

    automl = AutoML()
    automl.fit(
        dataframe=job.train,
        label=job.label,
        task="regression" if job.problem_type == "regression" else "classification",
        metric=job.metric,
        time_budget=job.time_limit,
        seed=job.seed,
        verbose=0,
    )

    def export_model(directory: Path) -> PredictFunction:
        automl.pickle(str(directory / "model.pkl"))
        if job.problem_type == "regression":
            return automl.predict
        return lambda frame: pd.DataFrame(automl.predict_proba(frame), columns=automl.classes_)

    return export_model


def fit_lightgbm(job: FitJob) -> ExportFunction:
    """Fit one LightGBM model with default parameters, as an untuned baseline.

    Args:
        job: The data and the options of the fit. The time limit is ignored.

    Returns:
        An export function that saves the booster as text.
    """
    from lightgbm import LGBMClassifier, LGBMRegressor

    features = job.train.drop(columns=job.label)
    non_numeric = features.select_dtypes(exclude=["number", "bool"])
    category_dtypes = {name: non_numeric[name].astype("category").dtype for name in non_numeric}

    def encode_features(frame: pd.DataFrame) -> pd.DataFrame:
        # LightGBM rejects some characters in column names, so number the columns.
        return frame.astype(category_dtypes).set_axis(range(frame.shape[1]), axis=1)

    model_class = LGBMRegressor if job.problem_type == "regression" else LGBMClassifier
    model = model_class(verbose=-1, random_state=job.seed)
    model.fit(encode_features(features), job.train[job.label])

    def predict_frame(frame: pd.DataFrame) -> Any:
        if job.problem_type == "regression":
            return model.predict(encode_features(frame))
        return pd.DataFrame(model.predict_proba(encode_features(frame)), columns=model.classes_)

    def export_model(directory: Path) -> PredictFunction:
        model.booster_.save_model(directory / "model.txt")
        return predict_frame

    return export_model


# On a small machine, starting Ray takes much of a short time limit, so fit the folds sequentially.
NO_RAY_OPTIONS = {"ag_args_ensemble": {"fold_fitting_strategy": "sequential_local"}}
SINGLE_ROW_OVERRIDES: dict[str, Any] = {
    "keep_single_rows": True,
    "layer.1.portfolio.extra_trees.settings": {"max_features": 0.25, "min_samples_leaf": 1},
    "layer.1.space.extra_trees.min_samples_leaf.low": 1,
}
LATE_CONFIGS = (  # the configs that only a longer time limit reaches
    "gaussian_process_local",
    "lightgbm_wide_search",
    "gaussian_process_screened",
    "net_wide_search",
    "gaussian_process_large",
)

CONTENDERS: dict[str, Callable[[FitJob], ExportFunction]] = {
    "autostack": fit_autostack,
    "no-bagging": fit_without_bagging,
    "no-repeats": partial(fit_autostack, repeats=1),
    "no-upper-layers": partial(fit_autostack, layers=1),
    "no-skip": partial(fit_autostack, skip_connection=False),
    "no-tuning": partial(fit_autostack, trials=0),
    "no-features": fit_without_generated_features,
    "no-arithmetic": partial(fit_without_generator, generator="arithmetic"),
    "no-crosses": partial(fit_without_generator, generator="crosses"),
    "no-gaussian-process": partial(fit_without_configs, prefixes=("gaussian_process",)),
    "no-late-configs": partial(fit_without_configs, prefixes=LATE_CONFIGS),
    "four-runs": fit_in_four_runs,
    "third-of-rows": partial(fit_on_third, adds_extra_rows=False),
    "extra-train": partial(fit_on_third, adds_extra_rows=True),
    "external-catboost": fit_with_external_model,
    "single-rows": partial(fit_autostack, **SINGLE_ROW_OVERRIDES),
    "autogluon-best": partial(fit_autogluon, presets="best_quality"),
    "autogluon-v150-noray": partial(fit_autogluon, presets="best_quality_v150", **NO_RAY_OPTIONS),
    "autogluon-medium": partial(fit_autogluon, presets="medium_quality"),
    "flaml": fit_flaml,
    "lightgbm": fit_lightgbm,
}
