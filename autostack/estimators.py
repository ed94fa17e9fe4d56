"""`StackClassifier` and `StackRegressor`: scikit-learn estimators that wrap `autostack.fit`.

Estimators are pickled with their attributes, so `predictor_`, `_columns` (the training column
names) and `_names` (the label value passed to `fit` for each class) must not be renamed. With
several labels, `classes_` and `_names` are lists with one item per label.
`normalize_class` maps all spellings of a class, such as `Yes` and `yes`, to one value, and
`is_placeholder` tells whether `autostack.fit` may read a text as a missing label.
"""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_consistent_length, check_random_state, multiclass
from sklearn.utils.validation import check_is_fitted, validate_data

from autostack.core import Array
from autostack.data import normalize_class, read_table, strings
from autostack.data.strings import is_placeholder
from autostack.errors import InputError
from autostack.metrics import MetricSource
from autostack.multi_label import MultiLabelPredictor
from autostack.predictor import Predictor
from autostack.recipe import RecipeSource
from autostack.training.api import PerLabel, fit

# The keyword of `autostack.fit` for each of scikit-learn's per-row fit parameters.
_FIT_KEYWORDS = {"sample_weight": "weight", "groups": "group"}
_VALIDATION_KEYS = ("X_val", "y_val", "sample_weight_val")  # as in scikit-learn's boosting


@dataclass(kw_only=True, eq=False, repr=False)
class _BaseStack(BaseEstimator):  # type: ignore[misc]
    """The parameters, input validation and training that both estimators share.

    The subclasses document the parameters.

    `__metadata_request__fit` declares the keys of `**fit_params` to scikit-learn's metadata
    routing. None means that the user must opt in or out with `set_fit_request`.
    """

    __metadata_request__fit = dict.fromkeys([*_FIT_KEYWORDS, *_VALIDATION_KEYS])

    time_limit: float | Literal["auto"] | None = "auto"
    metric: PerLabel[MetricSource | None] = None
    recipe: PerLabel[RecipeSource] = "default"
    column_kinds: Mapping[Any, str] | None = None
    monotone_constraints: Mapping[Any, int] | None = None
    random_state: Any = 0
    n_jobs: int | None = -1
    memory_limit: str | float | None = None
    verbose: bool = False

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        tags.target_tags.multi_output = True
        # A fit depends on elapsed time, and a prediction's seventh digit depends on its batch.
        tags.non_deterministic = True
        return tags

    @contextmanager
    def _roll_back_on_error(self) -> Iterator[None]:
        """Undo a failed fit, which would pair its classes and columns with an earlier predictor."""
        attributes = vars(self).copy()
        try:
            yield
        except BaseException:
            self.__dict__ = attributes
            raise

    def _read_labels(self, y: Any) -> dict[str, Any]:
        """Validate `y`, and return each label's values by name. Only a 2-D `y` may have NaN."""
        shape = np.asarray(y).shape
        if len(shape) == 2 and shape[1] > 1:
            return _split_labels(y)
        values = validate_data(self, y=y)
        return {"label": _restore_dtype(values, y.iloc[:, 0] if isinstance(y, pd.DataFrame) else y)}

    def _fit_stack(
        self, frame: pd.DataFrame, labels: dict[str, Any], fit_params: Any, **options: Any
    ) -> Self:
        """Add `labels` and `fit_params` to `frame` as columns; call `autostack.fit` with `options`.

        `autostack.fit` takes the labels, the weights and the groups as column names. Each new
        column gets trailing underscores until its name differs from those of the features. Each of
        `options` is a list with one value per label.
        """
        X_val, y_val, validation_weights = (fit_params.pop(key, None) for key in _VALIDATION_KEYS)
        if unknown := fit_params.keys() - _FIT_KEYWORDS.keys():
            accepted = ", ".join([*_FIT_KEYWORDS, *_VALIDATION_KEYS])
            raise TypeError(f"fit accepts {accepted}; got {min(unknown)}.")
        if (X_val is None) != (y_val is None):
            raise InputError("X_val and y_val must be passed together.")
        arrays = {key: np.asarray(value) for key, value in fit_params.items() if value is not None}
        check_consistent_length(frame, *labels.values(), *arrays.values())
        self._columns = frame.columns
        frame = frame.copy(deep=False)

        def add_column(name: str, values: Any) -> str:
            while name in frame:
                name += "_"
            frame[name] = values
            return name

        names = [add_column(name, values) for name, values in labels.items()]
        is_multi_label = len(names) > 1
        for key, values in options.items():
            options[key] = dict(zip(names, values, strict=True)) if is_multi_label else values[0]
        options |= {_FIT_KEYWORDS[key]: add_column(key, values) for key, values in arrays.items()}
        if X_val is not None:
            check_consistent_length(X_val, y_val, validation_weights)
            encoded = self._encode_validation_labels(_align_labels(y_val, list(labels)))
            columns = dict(zip(names, encoded, strict=True))
            if "weight" in options:
                weights = 1 if validation_weights is None else np.asarray(validation_weights)
                columns[options["weight"]] = weights
            elif validation_weights is not None:
                raise InputError("sample_weight_val needs sample_weight, which may be all 1.")
            options["validation"] = self._read_features(X_val).assign(**columns)
        options |= self.get_params(deep=False) | {"n_jobs": self.n_jobs or 1}
        seed = options.pop("random_state")
        if not isinstance(seed, Integral):
            seed = check_random_state(seed).randint(2**31)
        self.predictor_: Any = fit(
            frame, names if is_multi_label else names[0], seed=seed, **options
        )
        return self

    def _encode_validation_labels(self, columns: list[Any]) -> list[Any]:
        """Convert each label's column of `y_val` as that of `y` was converted for training."""
        return columns

    def _read_features(self, X: Any, *, is_training: bool = False) -> pd.DataFrame:
        """Validate `X` and convert it to a frame, which for prediction gets the training names.

        A dataframe bypasses `check_array`, which would discard the types of its columns.
        """
        if not is_training:
            check_is_fitted(self)
        is_frame = hasattr(X, "columns")
        checks = {"dtype": None, "ensure_all_finite": False, "skip_check_array": is_frame}
        min_rows = 2 if is_training else 1
        X = validate_data(self, X, reset=is_training, ensure_min_samples=min_rows, **checks)
        frame = read_table(X if is_frame else pd.DataFrame(X).infer_objects())
        return frame if is_training else frame.set_axis(self._columns, axis=1)

    def _describe_fit(self) -> dict[str, Any]:
        """Return the fitted attributes other than `predictor_` as plain values, for saving."""
        names = [str(name) for name in getattr(self, "feature_names_in_", ())]
        return {"columns": self._columns.tolist(), "feature_names": names}

    def _restore_fit(self, predictor: Any, description: Mapping[str, Any]) -> None:
        """Set the fitted attributes from `predictor_` and the result of `_describe_fit`."""
        self.predictor_ = predictor
        self._columns = pd.Index(description["columns"])
        self.n_features_in_ = len(self._columns)
        if description["feature_names"]:
            self.feature_names_in_ = np.array(description["feature_names"], object)


class StackClassifier(ClassifierMixin, _BaseStack):  # type: ignore[misc]
    """A scikit-learn classifier that trains a stacked ensemble with `autostack.fit`.

    The parameters are passed to `autostack.fit`, and validated there.

    Args:
        time_limit: Seconds for each call of `fit`. "auto" depends on the size of the data, and
            None runs the recipe to completion.
        metric: A name, a function or a scorer. The default is log loss or RMSE.
        recipe: The stack's configuration: a built-in name, a TOML file's path or a `Recipe`.
        column_kinds: Column types that override the inferred ones, as in `{"zip": "category"}`.
        monotone_constraints: 1 (increasing) or -1 (decreasing) by column name, or by index if
            `X` is an array.
        random_state: An integer seed, a `numpy.random.RandomState`, or None for a random seed.
        n_jobs: The number of folds to train in parallel. -1 uses all cores, and None means 1.
        memory_limit: The limit for all processes together, as in "4GB", or in bytes.
        verbose: Whether to print progress.

    Attributes:
        classes_: The sorted class labels. Shape (classes,). For a 2-D `y`, a list of such arrays.
        predictor_: The fitted `Predictor`, with the leaderboard and the inspection methods. For a
            2-D `y`, a `MultiLabelPredictor`.
    """

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def fit(self, X: Any, y: Any, **fit_params: Any) -> Self:
        """Train the classifier.

        Args:
            X: A dataframe with columns of any type, or an array. Shape (rows, columns).
            y: Class labels. Shape (rows,), or (rows, labels) with NaN for a missing label.
            **fit_params: `sample_weight` and `groups`, each of shape (rows,). The rows of a group
                stay in one fold. `X_val`, `y_val` and `sample_weight_val` form a validation table.

        Returns:
            This estimator.

        Raises:
            ValueError: The data or a parameter is invalid, or `y` has only one class.
            TypeError: `fit_params` has another key.
        """
        with self._roll_back_on_error():
            labels = self._read_labels(y)
            frame = self._read_features(X, is_training=True)
            classes, names, columns = zip(*map(_encode_classes, labels.values()), strict=True)
            self._set_classes(classes)
            return self._fit_stack(
                frame,
                dict(zip(labels, columns, strict=True)),
                fit_params,
                problem_type=["binary" if len(item) == 2 else "multiclass" for item in names],
                positive_class=[item.tolist()[1] if len(item) == 2 else None for item in names],
            )

    def predict(self, X: Any) -> Array:
        """Predict classes, with the decision rule that was tuned for the metric.

        Args:
            X: Rows with the training columns. Shape (rows, columns).

        Returns:
            Elements of `classes_`. Shape (rows,), or (rows, labels) for a 2-D `y`.

        Raises:
            ValueError: The estimator is not fitted, or `X` does not match the training columns.
        """
        frame = self._read_features(X)
        columns = [
            np.asarray(classes[_get_class_indices(names, predictor.predict(frame))])
            for predictor, classes, names in self._list_outputs()
        ]
        if len(columns) == 1:
            return columns[0]
        # Unlike NumPy, pandas does not convert integer classes to text beside text classes.
        return pd.DataFrame(dict(enumerate(columns))).to_numpy(copy=True)

    def predict_proba(self, X: Any) -> Array | Any:
        """Predict class probabilities.

        Args:
            X: Rows with the training columns. Shape (rows, columns).

        Returns:
            Probabilities in the order of `classes_`. Shape (rows, classes). For a 2-D `y`, a list
            with one such array per label.

        Raises:
            ValueError: The estimator is not fitted, or `X` does not match the training columns.
        """
        frame = self._read_features(X)
        outputs = []
        for predictor, _, names in self._list_outputs():
            probabilities = predictor.predict_proba(frame)
            column_order = np.argsort(_get_class_indices(names, probabilities.columns))
            outputs.append(np.asarray(probabilities.to_numpy()[:, column_order]))
        return outputs if len(outputs) > 1 else outputs[0]

    def _encode_validation_labels(self, columns: list[Any]) -> list[Any]:
        """Convert the classes as in training. A class that `y` lacks becomes a missing label."""
        return [
            pd.Series(names, classes).reindex(np.asarray(values)).to_numpy()
            for values, (classes, names) in zip(columns, self._list_classes(), strict=True)
        ]

    def _list_classes(self) -> list[tuple[Array, pd.Index]]:
        """Return the `classes_` and `_names` of each label."""
        if isinstance(self.classes_, list):
            return list(zip(self.classes_, self._names, strict=True))
        return [(self.classes_, self._names)]

    def _list_outputs(self) -> list[tuple[Predictor, Array, pd.Index]]:
        """Return the predictor, `classes_` and `_names` of each label."""
        is_multi_label = isinstance(self.predictor_, MultiLabelPredictor)
        predictors = self.predictor_.predictors.values() if is_multi_label else [self.predictor_]
        pairs = zip(predictors, self._list_classes(), strict=True)
        return [(predictor, classes, names) for predictor, (classes, names) in pairs]

    def _describe_fit(self) -> dict[str, Any]:
        labels = [
            {"classes": classes.tolist(), "dtype": classes.dtype.str}
            for classes, _ in self._list_classes()
        ]
        return super()._describe_fit() | {"labels": labels}

    def _restore_fit(self, predictor: Any, description: Mapping[str, Any]) -> None:
        super()._restore_fit(predictor, description)
        classes = [np.array(label["classes"], label["dtype"]) for label in description["labels"]]
        self._set_classes(classes)

    def _set_classes(self, classes: Sequence[Array]) -> None:
        """Set `classes_` and `_names` from the sorted classes of each label."""
        names = list(map(_name_classes, classes))
        self.classes_: Any = list(classes) if len(classes) > 1 else classes[0]
        self._names: Any = names if len(classes) > 1 else names[0]


@dataclass(kw_only=True, eq=False, repr=False)
class StackRegressor(RegressorMixin, _BaseStack):  # type: ignore[misc]
    """A scikit-learn regressor that trains a stacked ensemble with `autostack.fit`.

    The parameters are passed to `autostack.fit`, and validated there.

    Args:
        time_limit: Seconds for each call of `fit`. "auto" depends on the size of the data, and
            None runs the recipe to completion.
        metric: A name, a function or a scorer. The default is log loss or RMSE.
        recipe: The stack's configuration: a built-in name, a TOML file's path or a `Recipe`.
        column_kinds: Column types that override the inferred ones, as in `{"zip": "category"}`.
        monotone_constraints: 1 (increasing) or -1 (decreasing) by column name, or by index if
            `X` is an array.
        random_state: An integer seed, a `numpy.random.RandomState`, or None for a random seed.
        n_jobs: The number of folds to train in parallel. -1 uses all cores, and None means 1.
        memory_limit: The limit for all processes together, as in "4GB", or in bytes.
        verbose: Whether to print progress.
        exposure: The column of `X` to which the expected label is proportional.
        quantiles: The levels for `predict_quantiles`, such as `[0.1, 0.5, 0.9]`.

    Attributes:
        predictor_: The fitted `Predictor`, with the leaderboard and the inspection methods. For a
            2-D `y`, a `MultiLabelPredictor`.
    """

    exposure: Hashable | None = None
    quantiles: Sequence[float] | None = None

    def fit(self, X: Any, y: Any, **fit_params: Any) -> Self:
        """Train the regressor.

        Args:
            X: A dataframe with columns of any type, or an array. Shape (rows, columns).
            y: Numbers, timedeltas or datetimes. Shape (rows,), or (rows, labels) with NaN for a
                missing label.
            **fit_params: `sample_weight` and `groups`, each of shape (rows,). The rows of a group
                stay in one fold. `X_val`, `y_val` and `sample_weight_val` form a validation table.

        Returns:
            This estimator.

        Raises:
            ValueError: The data or a parameter is invalid.
            TypeError: `fit_params` has another key.
        """
        with self._roll_back_on_error():
            labels = {
                name: column if column.dtype.kind in "mM" else column.astype(float)
                for name, column in self._read_labels(y).items()
            }
            frame = self._read_features(X, is_training=True)
            problem_types = ["regression"] * len(labels)
            return self._fit_stack(frame, labels, fit_params, problem_type=problem_types)

    def predict(self, X: Any) -> Array:
        """Predict the label.

        Args:
            X: Rows with the training columns. Shape (rows, columns).

        Returns:
            Predictions, float64 if the labels were numbers. Shape (rows,), or (rows, labels) for a
            2-D `y`.

        Raises:
            ValueError: The estimator is not fitted, or `X` does not match the training columns.
        """
        frame = self._read_features(X)
        return np.array(self.predictor_.predict(frame).to_numpy())

    def predict_quantiles(self, X: Any) -> Array:
        """Predict the levels of `quantiles`, in ascending order.

        Args:
            X: Rows with the training columns. Shape (rows, columns).

        Returns:
            Shape (rows, levels). For a 2-D `y`, the levels of each label follow each other.

        Raises:
            ValueError: The estimator was not fitted with `quantiles`, or `X` does not match.
        """
        frame = self._read_features(X)
        return np.array(self.predictor_.predict_quantiles(frame).to_numpy())


def _split_labels(y: Any) -> dict[str, Any]:
    """Return each column of `y` by name. Those of an array are `label_0`, `label_1` and so on."""
    frame = y if hasattr(y, "columns") else pd.DataFrame(np.asarray(y)).add_prefix("label_")
    columns = read_table(frame).infer_objects().items()
    return {str(name): _restore_dtype(column.to_numpy(), column) for name, column in columns}


def _restore_dtype(values: Array, source: Any) -> Any:
    """Give `values` the category order or time zone of `source`, which NumPy cannot represent."""
    dtype: Any = getattr(source, "dtype", None)
    is_lost = getattr(dtype, "ordered", False) or isinstance(dtype, pd.DatetimeTZDtype)
    return pd.array(values, dtype) if is_lost else values


def _align_labels(y_val: Any, names: list[str]) -> list[Any]:
    """Return the columns of `y_val` in the order of `names`, or as they are if it has others."""
    columns = _split_labels(y_val)
    if len(columns) != len(names):
        raise InputError(f"y_val has {len(columns)} columns, but y has {len(names)}.")
    return [columns[name] for name in (names if columns.keys() == set(names) else columns)]


def _encode_classes(labels: Any) -> tuple[Array, pd.Index, Any]:
    """Return a label's sorted classes, each one's value for `autostack.fit`, and its column."""
    is_present = pd.notna(labels)
    values = np.asarray(labels[is_present])
    if not is_present.all():  # a missing value forces dtype `object`, even for Booleans
        values = pd.Series(values).infer_objects().to_numpy()
    multiclass.check_classification_targets(values)
    classes, codes = np.unique(values, return_inverse=True)
    if len(classes) < 2:
        raise InputError(f"y must have more than one class; got only {classes.tolist()}.")
    names = _name_classes(classes)
    column = pd.Series(names[codes], np.flatnonzero(is_present)).reindex(range(len(labels)))
    if isinstance(labels, pd.Categorical):
        order = np.argsort(labels.categories.get_indexer(pd.Index(classes)))
        return classes, names, pd.Categorical(column, names[order], ordered=True)
    return classes, names, column.to_numpy()


def _name_classes(classes: Array) -> pd.Index:
    """Return each class's value for `autostack.fit`."""
    # Use integer codes if `autostack.fit` would merge classes ("Yes" and "yes") or treat one
    # as a missing value ("" or "inf").
    names = pd.Index(classes)
    non_missing = [name for name in names if not is_placeholder(strings.format_value(name))]
    is_distinct = len(set(map(normalize_class, non_missing))) == len(names)
    return names if is_distinct else pd.RangeIndex(len(names))


def _get_class_indices(names: pd.Index, labels: Any) -> Array:
    """Map label values that a predictor returned to indices into `names`."""
    indices = {normalize_class(name): index for index, name in enumerate(names)}
    codes, uniques = pd.factorize(labels)
    return np.array([indices[normalize_class(label)] for label in uniques], np.intp)[codes]
