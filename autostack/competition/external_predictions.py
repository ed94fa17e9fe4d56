"""Aligning a competitor's predictions with the training and the test rows.

Each external model has out-of-fold (OOF) predictions for the training rows, and predictions for the
test rows. They become columns of the two tables, which a model config of the family "external"
reads. A *target* is a training column to predict, and a *recipe* configures the stack.
"""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from autostack.competition.id_matching import find_row_indices
from autostack.competition.specification import CompetitionSpec
from autostack.core import Array
from autostack.data import find_column, match_columns, metadata_columns, read_table
from autostack.errors import InputError
from autostack.multi_label import MultiLabelPredictor
from autostack.recipe import Recipe
from autostack.training.warm_start import load_search_recipe, resolve_recipe, select_predictor

type ExternalPredictions = Mapping[str, tuple[Any, Any] | None]  # (OOF, test) by model name
type ModelColumns = dict[str, list[str]]  # the columns of one target, by model name


def append_predictions(
    spec: CompetitionSpec, predictions: ExternalPredictions | None, targets: list[str]
) -> tuple[CompetitionSpec, dict[str, ModelColumns]]:
    """Add each external model's predictions to the training and the test table.

    Args:
        spec: The competition's tables.
        predictions: Each is an array, a Series, a table or a file. None for a pair adds nothing.
        targets: The targets that will be fitted.

    Returns:
        The extended tables, and the new columns of each target.

    Raises:
        InputError: The rows or the columns of a model cannot be matched.
    """
    predictions = {} if predictions is None else predictions
    if not isinstance(predictions, Mapping) or not all(
        isinstance(name, str)
        and (pair is None or (isinstance(pair, tuple | list) and len(pair) == 2))
        for name, pair in predictions.items()
    ):
        raise InputError('external_predictions must be a dict such as {"name": (oof, test)}.')
    train, test = spec.train.copy(deep=False), spec.test.copy(deep=False)
    columns: dict[str, ModelColumns] = {target: {} for target in targets}
    for model, pair in predictions.items():
        if pair is None:
            continue
        try:
            oof = _align_rows(pair[0], spec.train, spec.row_match.test_id_columns, "training")
            predicted = _align_rows(pair[1], spec.test, spec.row_match.test_id_columns, "test")
            predicted = _match_columns(predicted, oof)
            for target, names in _assign_columns(list(oof.columns), targets).items():
                new_names = [f"{model}/{name}" for name in names]
                if conflicts := [name for name in new_names if name in train]:
                    raise InputError(f"The training table already has the column {conflicts[0]!r}.")
                columns[target][model] = new_names
                for name, new_name in zip(names, new_names, strict=True):
                    train[new_name] = metadata_columns.read_quantity(oof[name], "number")
                    test[new_name] = _read_finite_numbers(predicted[name])
        except InputError as error:
            raise InputError(f"Cannot use the external model {model!r}: {error}") from error
    return replace(spec, train=train, test=test), columns


def check_earlier_models(
    warm_start: MultiLabelPredictor | None,
    predictions: ExternalPredictions,
    columns: dict[str, ModelColumns],
) -> None:
    """Raise `InputError` if an external model of `warm_start` is neither supplied nor dropped.

    Args:
        warm_start: The predictors to continue, if any. They do not store the test predictions.
        predictions: The `external_predictions` option, in which None drops a model.
        columns: The second result of `append_predictions`.
    """
    dropped = [name for name, pair in predictions.items() if pair is None]
    for target, models in columns.items():
        predictor = select_predictor(warm_start, target)
        portfolio = load_search_recipe(predictor).layer[1].portfolio if predictor else {}
        for name, config in portfolio.items():
            if config.family == "external" and name not in (*models, *dropped):
                raise InputError(
                    f"warm_start has the external model {name!r} for {target!r}. Pass its "
                    f"predictions again as external_predictions={{{name!r}: (oof, test)}} "
                    f"(--external {name}=OOF,TEST), or drop it with {{{name!r}: None}} "
                    f"(--external {name}=none)."
                )


def build_recipes(
    source: Any, warm_start: MultiLabelPredictor | None, columns: dict[str, ModelColumns]
) -> dict[str, Recipe]:
    """Return each target's recipe, with its external models instead of any from an earlier fit.

    Args:
        source: The `recipe` option, which may be a dict by target.
        warm_start: The predictors to continue, if any.
        columns: The second result of `append_predictions`.
    """
    sources = dict.fromkeys(columns, source)
    if isinstance(source, Mapping):
        sources = {find_column(columns, key, "target"): item for key, item in source.items()}
    recipes = {}
    for target, models in columns.items():
        recipe = resolve_recipe(sources.get(target), select_predictor(warm_start, target))
        recipes[target] = set_external_models(recipe, models)
    return recipes


def set_external_models(recipe: Recipe, columns: ModelColumns) -> Recipe:
    """Return `recipe` with exactly these external models, at the start of its first layer."""
    layer = recipe.layer[1].model_dump()
    others = {key: item for key, item in layer["portfolio"].items() if item["family"] != "external"}
    if conflicts := [name for name in columns if name in others]:
        raise InputError(f"The external model {conflicts[0]!r} has the name of a recipe's model.")
    added = {
        model: {"family": "external", "features": (), "settings": {"columns": names}}
        for model, names in columns.items()
    }
    if added.keys() | others.keys() != layer["portfolio"].keys():
        layer["weights"] = None
    elif not added:
        return recipe
    # An upper layer that the recipe does not define would repeat these models.
    layers = {2: layer | {"portfolio": others}} if recipe.layers > 1 else {}
    layers |= recipe.model_dump()["layer"] | {1: layer | {"portfolio": added | others}}
    return Recipe.from_table(recipe.model_dump() | {"layer": layers})


def _align_rows(
    source: Any, table: pd.DataFrame, id_columns: list[str], table_name: str
) -> pd.DataFrame:
    """Return the prediction columns in the row order of `table`: by ID, or else by position."""
    id_columns = [name for name in id_columns if name in table]
    if isinstance(source, pd.Series | pd.DataFrame):
        source = pd.DataFrame(source)
        if set(source.index.names) & set(id_columns):
            source = source.reset_index()
        elif not set(source.columns) & set(id_columns):
            source = _align_index(source, table.index)
    elif not (isinstance(source, str | os.PathLike) or hasattr(source, "schema")):
        source = pd.DataFrame(np.asarray(source))
    frame = match_columns(read_table(source), id_columns)
    if id_columns and all(name in frame for name in id_columns):
        indices = find_row_indices(table, frame, id_columns)
        if indices is None:
            raise InputError(f"Each {table_name} row needs one prediction with its {id_columns}.")
        frame = frame.iloc[indices].drop(columns=id_columns)
    if len(frame) != len(table):
        raise InputError(f"Expected {len(table):,} {table_name} predictions; got {len(frame):,}.")
    return frame


def _align_index(frame: pd.DataFrame, index: pd.Index) -> pd.DataFrame:
    """Reorder rows by their index labels, which may be those of the table or its positions."""
    positions = pd.RangeIndex(len(index))
    if frame.index.equals(index) or len(frame) != len(index) or not frame.index.is_unique:
        return frame
    if index.is_unique and frame.index.isin(index).all():
        if frame.index.equals(positions):
            raise InputError(
                "Its index is 0, 1, 2, ..., and the table has those labels in another order. Give "
                "it the table's index or ID columns, or pass an array in the table's row order."
            )
        return frame.reindex(index)
    return frame.reindex(positions) if frame.index.isin(positions).all() else frame


def _match_columns(predicted: pd.DataFrame, oof: pd.DataFrame) -> pd.DataFrame:
    """Give the test predictions the column names of the OOF predictions."""
    if predicted.shape[1] == oof.shape[1] == 1:
        return predicted.set_axis(oof.columns, axis=1)
    predicted = match_columns(predicted, oof.columns)
    if set(predicted) != set(oof):
        raise InputError(
            f"Its OOF columns {list(oof)[:10]} differ from its test columns {list(predicted)[:10]}."
            " Both may have only the IDs and the predictions."
        )
    return predicted


def _assign_columns(names: list[str], targets: list[str]) -> dict[str, list[str]]:
    """Group columns by target. With several targets, each is named `target` or `target/class`."""
    if len(targets) == 1:
        return {targets[0]: names}
    groups: dict[str, list[str]] = {}
    for name in names:
        matches = [target for target in targets if f"{name}/".startswith(f"{target}/")]
        if not matches:
            raise InputError(f"Its column {name!r} names none of the targets {targets[:10]}.")
        groups.setdefault(max(matches, key=len), []).append(name)
    return groups


def _read_finite_numbers(column: pd.Series) -> Array:
    values = metadata_columns.read_quantity(column, "number")
    metadata_columns.reject_rows(column, ~np.isfinite(values), "a test prediction")
    return values
