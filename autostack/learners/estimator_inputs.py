"""The choice of the dataframe that a user's scikit-learn estimator is trained on.

Every estimator gets the user's columns, by name and in order. Their values depend on the
estimator's *components*: itself, and the estimators nested in it, such as a pipeline's steps.

- With a categorical encoder, such as `OneHotEncoder`, categories are strings; otherwise codes.
- A *bare* estimator has only components from known libraries, none of which selects or encodes
  columns. It cannot use the codes of a high-cardinality category, so they are target-encoded.
- A bare estimator that is sensitive to scale also gets scaled numbers and one-hot categories.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise, starmap
from typing import Any, NamedTuple

import numpy as np

from autostack.core import Array, FeatureMatrix
from autostack.core.input_columns import InputColumn
from autostack.core.jit.constants import SCALED
from autostack.features.base import FeatureContext
from autostack.features.dense_encoding import DenseEncoder, fit_dense_encoder
from autostack.features.target_encoding import LookupEncoder, encode_high_cardinality_columns
from autostack.learners.base import FoldData

_KNOWN_LIBRARIES = ("sklearn.", "lightgbm.", "xgboost.", "catboost.")
_SCALE_SENSITIVE_MODULES = (
    "sklearn.cross_decomposition",
    "sklearn.decomposition",
    "sklearn.discriminant_analysis",
    "sklearn.gaussian_process",
    "sklearn.kernel_",
    "sklearn.linear_model",
    "sklearn.naive_bayes",
    "sklearn.neighbors",
    "sklearn.neural_network",
    "sklearn.semi_supervised",
    "sklearn.svm",
)
_CATEGORY_PARAMS = ("cat_features", "categorical_feature", "categorical_features", "feature_types")
_MONOTONE_PARAMS = ("monotone_constraints", "monotone_constraint", "monotonic_cst", "mc")
# The parameters with one entry per column, and the entry for a column that the user did not list.
_PADDING_VALUES: dict[str, object] = dict.fromkeys(_MONOTONE_PARAMS, 0) | {
    "categorical_features": False,
    "feature_contri": 1,
    "feature_types": "q",
    "feature_weights": 1,
}
_REJECTED_CHARACTERS = {"lightgbm": r'[\[\]{}":,\r\n]', "xgboost": r"[\[\]<]"}  # in column names


class EstimatorInputs(NamedTuple):
    """The fitted conversion from a feature matrix to an estimator's `X`.

    Attributes:
        transformers: Applied in order, each appending its output to the matrix.
        columns: The columns of `X`, whose indices refer to the extended matrix.
        training_matrix: The extended matrix of the training rows, with cross-fitted encodings.
    """

    transformers: tuple[LookupEncoder | DenseEncoder, ...]
    columns: tuple[InputColumn, ...]
    training_matrix: FeatureMatrix


def fit_inputs(estimator: Any, fold: FoldData) -> EstimatorInputs:
    """Choose the columns of an estimator's `X`, and extend its per-column parameters to match.

    Args:
        estimator: The unfitted estimator, whose parameters are changed in place.
        fold: The training rows, and the columns of the user's table.

    Returns:
        The conversion.
    """
    from sklearn.base import is_regressor
    from sklearn.compose import ColumnTransformer
    from sklearn.preprocessing import FunctionTransformer

    components = _list_components(estimator)
    modules = [type(component).__module__ for component in components]
    selects_columns = any(isinstance(item, ColumnTransformer) for item in components)
    encodes_categories = any(map(_is_categorical_encoder, components))
    is_bare = all(module.startswith(_KNOWN_LIBRARIES) for module in modules) and not (
        selects_columns
        or encodes_categories
        or any(isinstance(component, FunctionTransformer) for component in components)
        or any(np.ndim(value) for _, value in _find_params(estimator, _CATEGORY_PARAMS))
    )
    is_scaled = is_bare and any(module.startswith(_SCALE_SENSITIVE_MODULES) for module in modules)
    is_scaled &= not any(_find_params(estimator, _MONOTONE_PARAMS))

    described = {column.index for column in fold.columns}
    indices = (index for index in range(len(fold.matrix.is_category)) if index not in described)
    generated = (InputColumn(f"generated_{number}", index) for number, index in enumerate(indices))
    columns = _drop_conflicting_columns(estimator, (*fold.columns, *generated), selects_columns)
    inputs = EstimatorInputs((), columns, fold.matrix)
    if is_bare:
        inputs = _encode_targets(inputs, fold, keep_codes=is_scaled)
    if is_scaled:
        is_linear = is_regressor(estimator) and any("linear_model" in module for module in modules)
        inputs = _encode_densely(inputs, fold, clip=not is_linear)
    allows_nan = _allows_nan(components)
    converted = [
        _convert_column(column, inputs.training_matrix, allows_nan, encodes_categories)
        for column in inputs.columns
    ]
    if not selects_columns:  # the steps after a `ColumnTransformer` get other columns
        _pad_params(estimator, converted)
    return inputs._replace(
        columns=_make_names_valid(converted, None if selects_columns else components)
    )


def _list_components(estimator: Any) -> list[Any]:
    """Return `estimator` and its nested estimators."""
    nested = (value for value in estimator.get_params().values() if not isinstance(value, type))
    return [estimator, *(value for value in nested if hasattr(value, "fit"))]


def _find_params(estimator: Any, names: Sequence[str]) -> Iterator[tuple[str, Any]]:
    """Yield the key and value of each parameter in `names` that a component has set."""
    for key, value in estimator.get_params().items():
        if key.rpartition("__")[2] in names and value is not None:
            yield key, value


def _get_input_tags(component: Any) -> Any:
    """Return the component's input tags, or the default ones if it does not implement tags."""
    from sklearn.utils import InputTags, get_tags

    return get_tags(component).input_tags if hasattr(component, "__sklearn_tags__") else InputTags()


def _is_categorical_encoder(component: Any) -> bool:
    return hasattr(component, "transform") and _get_input_tags(component).categorical


def _allows_nan(components: list[Any]) -> bool:
    """Return whether the estimator imputes or accepts NaN. A pipeline's own tag does not say."""
    if any(type(component).__module__.startswith("sklearn.impute") for component in components):
        return True
    containers = ("Pipeline", "ColumnTransformer", "FeatureUnion")
    steps = (component for component in components if type(component).__name__ not in containers)
    return all(_get_input_tags(step).allow_nan for step in steps)


def _parse_entries(value: Any) -> list[Any]:
    """Return the entries of a sequence, or of a string such as "(1,0,-1)"; otherwise none."""
    if isinstance(value, str):
        is_list = re.fullmatch(r"[-+\d\s,()\[\]]+", value)
        return [int(entry) for entry in re.findall(r"-?\d+", value)] if is_list else []
    return list(value) if np.ndim(value) == 1 else []


def _drop_conflicting_columns(
    estimator: Any, columns: tuple[InputColumn, ...], selects_columns: bool
) -> tuple[InputColumn, ...]:
    """Drop the derived columns that would violate a monotone constraint, such as a date's month.

    After a `ColumnTransformer`, it is unknown which column a constraint applies to, and derived
    columns that it passes through would change the column count. All of them are then dropped.
    """
    names = [column.name for column in columns if column.is_original]
    constrained: set[str] = set()
    for _, value in _find_params(estimator, _MONOTONE_PARAMS):
        entries = zip(names, _parse_entries(value), strict=False)
        signs = value if isinstance(value, dict) else dict(entries)
        constrained |= {name for name in names if selects_columns or signs.get(name)}
    return tuple(item for item in columns if item.is_original or item.source not in constrained)


def _pad_params(estimator: Any, columns: list[InputColumn]) -> None:
    """Extend each parameter that has one entry per user's column to the columns after those."""
    original_count = sum(column.is_original for column in columns)
    for key, value in _find_params(estimator, list(_PADDING_VALUES)):
        entries, padding = _parse_entries(value), _PADDING_VALUES[key.rpartition("__")[2]]
        is_index_list = padding is False and np.asarray(entries).dtype != bool
        if 0 < len(entries) == original_count < len(columns) and not is_index_list:
            entries += [padding] * (len(columns) - original_count)
            is_tuple = isinstance(value, str | tuple)  # XGBoost rejects a list of constraints
            estimator.set_params(**{key: tuple(entries) if is_tuple else entries})


def _encode_targets(
    inputs: EstimatorInputs, fold: FoldData, *, keep_codes: bool
) -> EstimatorInputs:
    """Replace each high-cardinality category with its mean label, or append all its encodings.

    In a multiclass problem, the replacement is the mean of the most frequent class.
    """
    encoded = encode_high_cardinality_columns(FeatureContext(fold.matrix, fold.target, fold.seed))
    if not encoded:
        return inputs
    encoder = encoded.transformer
    assert isinstance(encoder, LookupEncoder)
    offsets = (len(fold.matrix.is_category) + encoder.offsets[:, 1]).tolist()
    spans = dict(zip(encoder.pairs[:, 0].tolist(), starmap(range, pairwise(offsets)), strict=True))
    columns: list[InputColumn] = []
    derived: list[InputColumn] = []
    for column in inputs.columns:
        span = spans.get(column.index, range(0))
        if keep_codes:
            names = (f"{column.name}_encoded{number}" for number in range(len(span)))
            derived += map(InputColumn, names, span, strict=True)
        elif span:
            column = InputColumn(column.name, span.start, column.source)
        columns.append(column)
    matrix = fold.matrix.append_columns(encoded.get_training_values(fold.matrix))
    return EstimatorInputs((encoder,), (*columns, *derived), matrix)


def _encode_densely(inputs: EstimatorInputs, fold: FoldData, *, clip: bool) -> EstimatorInputs:
    """Scale the numbers and one-hot encode the categories, in the order of `inputs.columns`.

    Without `clip`, numbers are standardized linearly, so that a linear regression stays linear.
    """
    matrix = inputs.training_matrix
    encoder = fit_dense_encoder(matrix, fold.target)
    extended = matrix.append_columns(encoder.transform(matrix))
    columns, missing_indicators = [], []
    for column in inputs.columns:
        for output in np.flatnonzero(encoder.column_indices == column.index).tolist():
            center, index = float(encoder.centers[output]), len(matrix.is_category) + output
            if encoder.encodings[output] == SCALED and clip:
                columns.append(InputColumn(column.name, index))
            elif encoder.encodings[output] == SCALED:
                scale = 1 / float(np.nanstd(matrix.values[:, column.index], dtype=float))
                columns.append(InputColumn(column.name, column.index, None, -center * scale, scale))
            elif np.isfinite(center):
                columns.append(InputColumn(f"{column.name}_{center:.0f}", index))
            elif extended.values[:, index].any():
                missing_indicators.append(InputColumn(f"{column.name}_missing", index))
    all_columns = (*columns, *missing_indicators) or (InputColumn("constant", None),)
    return EstimatorInputs((*inputs.transformers, encoder), all_columns, extended)


def _convert_column(
    column: InputColumn, matrix: FeatureMatrix, allows_nan: bool, encodes_categories: bool
) -> InputColumn:
    """Choose a column's dtype, and what replaces the values that the estimator may reject."""
    if column.index is None:
        return column
    values = matrix.values[:, column.index]
    present = values[~np.isnan(values)]
    if encodes_categories and column.levels and column.is_original:
        return _replace_unseen_levels(column, present, has_nan=len(present) < len(values))
    if matrix.is_category[column.index]:  # codes are frequency ranks, so a new value comes last
        fill_value = float(present.max(initial=0) + 1)
        return replace(column, levels=(), dtype="int64", fill_value=fill_value)
    if allows_nan and len(present) < len(values):
        return column
    return replace(column, fill_value=float(np.median(present)) if len(present) else 0.0)


def _replace_unseen_levels(column: InputColumn, codes: Array, *, has_nan: bool) -> InputColumn:
    """Map the levels that are not in `codes` to a value that is, since encoders reject new ones.

    That value is missing if the training rows have missing values, and otherwise their mode.
    """
    counts = np.bincount(codes.astype(np.intp), minlength=len(column.levels))
    pairs = list(zip(column.levels, counts, strict=True))
    has_missing = has_nan or any(count and not level for level, count in pairs)
    replacement = "" if has_missing else column.levels[counts.argmax()]
    levels = tuple(level if count else replacement for level, count in pairs)
    return replace(
        column, levels=levels, fill_value=None if has_missing else float(counts.argmax())
    )


def _make_names_valid(
    columns: list[InputColumn], components: list[Any] | None
) -> tuple[InputColumn, ...]:
    """Replace the characters that a component's library rejects, and make the names distinct."""
    classes = (cls for component in components or () for cls in type(component).__mro__)
    libraries = {cls.__module__.partition(".")[0] for cls in classes}
    patterns = [_REJECTED_CHARACTERS[name] for name in libraries & _REJECTED_CHARACTERS.keys()]
    by_key: dict[str, InputColumn] = {}
    for column in columns:
        name = re.sub("|".join(patterns), "_", column.name) if patterns else column.name
        # LightGBM does not distinguish a space from an underscore.
        while (key := name.replace(" ", "_") if "lightgbm" in libraries else name) in by_key:
            name += "_"
        by_key[key] = replace(column, name=name)
    return tuple(by_key.values())
