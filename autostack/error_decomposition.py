"""The bias-variance decomposition of a model's squared error, estimated by resampling.

Labels and predictions are compared as *output matrices* of shape (rows, outputs): one column of
values for regression, and one-hot labels or class probabilities for classification. A *recipe* is
the configuration of an autostack fit; its `keywords` are defaults for the arguments of `fit`. A
`LabelCodec` holds the label's name, problem type and classes, and converts between label values and
class indices (`encode`, `decode`). `match_columns` and `find_column` match column names regardless
of case and separators.
"""

import time
from collections.abc import Callable, Hashable
from typing import Any

import joblib
import numpy as np
import pandas as pd
from sklearn.base import clone, is_classifier

from autostack import data
from autostack.core import Array, validation
from autostack.data import LabelCodec, TableSource, metadata_columns, type_inference
from autostack.data.label import convert_text_column
from autostack.errors import InputError, logger
from autostack.metrics.evaluation import is_classification_metric, read_target
from autostack.recipe import Recipe
from autostack.training.api import fit
from autostack.training.preparation import normalize_ignore
from autostack.training.splits import draw_bootstrap_counts

_TEST_FRACTION = 0.3
_SOURCE_ROW_COLUMN = "original row"


def bias_variance(
    model: Any,
    train: TableSource | Callable[[np.random.Generator], pd.DataFrame],
    label: Hashable,
    test: TableSource | None = None,
    *,
    truth: Any = None,
    resamples: int = 20,
    seed: int = 0,
    n_jobs: int = -1,
    **options: Any,
) -> dict[str, float]:
    """Refit a model on resamples, and decompose its squared test error into bias and variance.

    For classification, the squared error is the Brier score summed over the classes. With the
    `weight` keyword, the test rows count by that column if they have it.

    Args:
        model: A recipe, or a scikit-learn estimator, which receives the columns unencoded.
        train: A table to draw bootstrap samples from, or a function that generates a new table
            from a `numpy.random.Generator`.
        label: The name of the label column.
        test: The labeled test table. By default, 30% of `train` is held out or, if `train` is a
            function, one more table is generated.
        truth: The noiseless label of each row of `test`. For classification, a frame with the true
            probability of each class.
        resamples: The number of fits, at least 2.
        seed: The seed of the test split, the resamples and the fits.
        n_jobs: The number of parallel workers; -1 uses all cores.
        **options: Keywords for `fit`, if `model` is a recipe. `time_limit` defaults to None.

    Returns:
        `error`, `squared_bias`, `variance` and the mean `fit_seconds`. With `truth`, also `noise`;
        without it, `squared_bias` includes the noise. `squared_bias` is an unbiased estimate, so it
        can be negative if the true bias is near 0.

    Raises:
        InputError: A table or an argument is invalid, `truth` is passed without `test`, or
            `options` are passed with an estimator.
    """
    validation.check_count("resamples", resamples, minimum=2)
    rng = np.random.default_rng(validation.check_seed(seed))
    n_jobs = validation.check_n_jobs(n_jobs)
    if truth is not None and test is None:
        raise InputError("truth describes the rows of test, but test is None; pass both.")
    recipe = None if hasattr(model, "get_params") else Recipe.load(model)
    if options and not recipe:
        raise InputError(f"{min(options)} applies only to a recipe, but model is an estimator.")
    overrides = {key: value for key, value in options.items() if value is not None}
    keywords = dict(recipe.keywords) | overrides if recipe else {}

    frame = _read_frame(train(rng) if callable(train) else train)
    metric = keywords.get("metric")
    is_classification = is_classification_metric(metric) if recipe else is_classifier(model)
    if keywords.get("exposure") is not None:
        is_classification = False
    label_column = frame[data.find_column(frame, label, "label")]
    problem_type = keywords.get("problem_type")
    codec, _ = data.infer_label(
        label_column, problem_type, positive_class=None, is_classification=is_classification
    )
    if (group := keywords.get("group")) is not None:
        group = data.find_column(frame, group, "group")
    if (weight := keywords.get("weight")) is not None:
        weight = data.find_column(frame, weight, "weight")
    train_frame = test_frame = _clean_labels(frame, codec)
    if test is not None:
        full_test_frame = _read_frame(test)
        test_frame = _clean_labels(full_test_frame, codec)
        if truth is not None:
            truth = _encode_truth(codec, truth, len(full_test_frame))
    elif not callable(train):
        codes = _get_group_codes(train_frame, group)
        is_test = (rng.permutation(codes.max() + 1) < _TEST_FRACTION * codes.max())[codes]
        train_frame, test_frame = train_frame[~is_test], train_frame[is_test]
    weights = _read_weights(test_frame, weight)
    test_frame, weights = test_frame[weights > 0], weights[weights > 0]
    truth = None if truth is None else truth[test_frame.index]
    group_codes = _get_group_codes(train_frame, group)

    def draw_sample(rng: np.random.Generator) -> tuple[pd.DataFrame, int]:
        """Return a new training sample, and the seed with which to fit it."""
        if callable(train):
            sample = _clean_labels(_read_frame(train(rng)), codec)
        else:
            counts = draw_bootstrap_counts(group_codes, rng)
            sample = train_frame.iloc[np.repeat(np.arange(len(train_frame)), counts)]
        return sample, int(rng.integers(2**31))

    draws = map(draw_sample, rng.spawn(resamples))  # (sample, seed) pairs
    if recipe:
        kinds = _get_column_kinds(train_frame.drop(columns=codec.name), recipe, options)
        options = {"time_limit": None, "verbose": False} | options
        options |= {"recipe": recipe, "group": group, "problem_type": codec.problem.type}
        options |= {"n_jobs": n_jobs, "column_kinds": kinds}
        results = [_run_recipe(options, codec, test_frame, *draw) for draw in draws]
    else:
        run = joblib.delayed(_run_estimator)
        results = joblib.Parallel(n_jobs)(run(model, codec, test_frame, *draw) for draw in draws)
    predictions, fit_seconds = map(np.array, zip(*results, strict=True))
    labels = _encode_outputs(codec, test_frame[codec.name])
    terms = _decompose_error(predictions, labels, truth, weights)
    return terms | {"fit_seconds": float(fit_seconds.mean())}


def _decompose_error(
    predictions: Array, labels: Array, truth: Array | None, weights: Array
) -> dict[str, float]:
    """Compute the error terms from output matrices; `predictions` stacks one matrix per fit.

    The mean of n fits retains 1/n of their variance, which is not bias. Therefore
    `squared_bias = (mean prediction - truth)**2 - variance / n`, which can be negative.
    """

    def average_row_sums(squares: Array) -> float:
        """Sum over the outputs, and average over the rows by `weights`, and over any fits."""
        return float(np.average(squares.sum(axis=-1), axis=-1, weights=weights).mean())

    variance = average_row_sums(predictions.var(axis=0, ddof=1))
    bias = predictions.mean(axis=0) - (labels if truth is None else truth)
    squared_bias = average_row_sums(bias**2) - variance / len(predictions)
    error = average_row_sums((predictions - labels) ** 2)
    terms = {"error": error, "squared_bias": squared_bias, "variance": variance}
    return terms if truth is None else terms | {"noise": average_row_sums((labels - truth) ** 2)}


def _read_frame(source: Any) -> pd.DataFrame:
    """Read a table with a default index. Numeric and boolean columns of a text file are parsed."""
    frame = data.read_table(source, logger.warning).reset_index(drop=True)
    return frame.assign(**{name: convert_text_column(frame[name]) for name in frame.columns})


def _clean_labels(frame: pd.DataFrame, codec: LabelCodec) -> pd.DataFrame:
    """Drop the rows without a usable label, and normalize the labels as `fit` does."""
    frame, target = read_target(frame, codec, weight_column=None, drop_unseen=True)
    if codec.problem.is_classification:
        return frame.assign(**{codec.name: codec.decode(target.values, frame.index)})
    return frame.assign(**{codec.name: target.restore_labels()})


def _read_weights(frame: pd.DataFrame, name: str | None) -> Array:
    """Return the values of the weight column `name`, or ones if `frame` has no such column."""
    frame = data.match_columns(frame, [name] if name else [])
    return metadata_columns.read_weights(frame[name]) if name in frame else np.ones(len(frame))


def _get_column_kinds(features: pd.DataFrame, recipe: Recipe, options: Any) -> dict[Any, str]:
    """Return the user's `column_kinds` plus "id" for each unconfigured ID column.

    A column is configured if `column_kinds` or `ignore` names it, in `options` or in the recipe.
    IDs repeat in a bootstrap sample, so `fit` would otherwise infer that they are features.
    """
    kinds = options.get("column_kinds") or {}
    ignored = [*normalize_ignore(options.get("ignore")), *recipe.keywords.ignore]
    raw_names = [*kinds, *recipe.keywords.column_kinds, *ignored]
    configured = list(map(data.normalize_column_name, raw_names))
    inferred = data.match_columns(features, configured).drop(columns=configured, errors="ignore")
    columns = (type_inference.infer_encoder(name, inferred[name]) for name in inferred.columns)
    return {**{column.name: "id" for column in columns if column.kind == "id"}, **kinds}


def _get_group_codes(frame: pd.DataFrame, group: str | None) -> Array:
    """Number the groups, which are sampled as units, from 0. By default each row is a group."""
    keys = data.read_groups(frame[group]) if group else np.arange(len(frame))
    _, group_codes = np.unique(keys, return_inverse=True)
    return group_codes


def _encode_outputs(codec: LabelCodec, values: Any) -> Array:
    """Convert true or predicted label values to an output matrix, one-hot if they are classes."""
    if not codec.problem.is_classification:
        return np.asarray(values, float).reshape(-1, 1)
    _, target = codec.encode(pd.Series(values))
    return np.eye(len(codec.classes))[target.values]


def _encode_probabilities(codec: LabelCodec, probabilities: pd.DataFrame) -> Array:
    """Convert a column per class to an output matrix, with 0 for a class that a resample lacked."""
    return np.asarray(probabilities.to_numpy(float) @ _encode_outputs(codec, probabilities.columns))


def _encode_truth(codec: LabelCodec, truth: Any, row_count: int) -> Array:
    """Validate `truth` for a test table of `row_count` rows, and convert it to an output matrix."""
    if len(truth) != row_count:
        raise InputError(f"truth has {len(truth):,} rows, but test has {row_count:,}.")
    if not codec.problem.is_classification:
        if np.size(truth) != row_count:
            raise InputError(f"truth must have one column; got shape {np.shape(truth)}.")
        return _encode_outputs(codec, truth)
    frame = pd.DataFrame(truth)
    if not set(codec.classes) <= set(frame):
        raise InputError(f"truth needs a column for each class: {list(codec.classes)}.")
    return _encode_probabilities(codec, frame.loc[:, frame.columns.isin(codec.classes)])


def _run_estimator(
    estimator: Any, codec: LabelCodec, test: pd.DataFrame, sample: pd.DataFrame, seed: int
) -> tuple[Array, float]:
    """Fit a clone of `estimator` on `sample`; return its output matrix for `test` and fit time."""
    estimator = clone(estimator)
    estimator.set_params(**{key: seed for key in estimator.get_params() if "random_state" in key})
    feature_names = sample.columns.drop(codec.name)
    start_time = time.perf_counter()
    estimator.fit(sample[feature_names], sample[codec.name])
    fit_seconds = time.perf_counter() - start_time
    features = data.match_columns(test, feature_names)[feature_names]
    if not hasattr(estimator, "predict_proba"):
        return _encode_outputs(codec, estimator.predict(features)), fit_seconds
    probabilities = pd.DataFrame(estimator.predict_proba(features), columns=estimator.classes_)
    return _encode_probabilities(codec, probabilities), fit_seconds


def _run_recipe(
    options: dict[str, Any], codec: LabelCodec, test: pd.DataFrame, sample: pd.DataFrame, seed: int
) -> tuple[Array, float]:
    """Call `fit` with `options` on `sample`; return the output matrix for `test` and fit time.

    The copies of a row are grouped into one fold. Otherwise cross-validation would favor the
    models that memorize their training rows.
    """
    if sample.index.has_duplicates and not options["group"]:
        sample = sample.assign(**{_SOURCE_ROW_COLUMN: sample.index})
        options = options | {"group": _SOURCE_ROW_COLUMN}
    start_time = time.perf_counter()
    predictor = fit(sample, codec.name, seed=seed, **options)
    fit_seconds = time.perf_counter() - start_time
    if codec.problem.is_classification:
        return _encode_probabilities(codec, predictor.predict_proba(test)), fit_seconds
    return _encode_outputs(codec, predictor.predict(test)), fit_seconds
