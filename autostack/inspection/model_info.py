"""The description of one model of the leaderboard: a bag's config and features, or a blend.

A *bag* is the cross-validation fold models of one model config, and a *blend* is a layer's weighted
average. `state.stack` lacks incomplete bags, and the models that a default `save` omits.
"""

from collections import Counter
from collections.abc import Callable
from copy import deepcopy
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from autostack.data.table_layout import describe_columns
from autostack.errors import InputError, suggest_name
from autostack.models.leaderboard import LeaderboardRow
from autostack.models.sklearn_adapter import format_stable_repr
from autostack.models.stack import Bag, Stack
from autostack.models.state import PredictorState

if TYPE_CHECKING:
    from autostack.recipe import ModelConfig, Recipe

_OPTION_KEYS = ("features", "keep", "search_width", "start", "log_label", "timeless", "local_level")
# An estimator receives one feature of these columns under the name of the whole column.
_SUFFIXES_BY_KIND = {"text": "_length", "vector": "_0"}


def describe_config(config: ModelConfig, step_count: int | None) -> dict[str, Any]:
    """Convert a bag's config to the plain values of `LeaderboardRow.config`.

    Defaults are filled in when the bag is trained, because a later release may change them.

    Args:
        config: The config.
        step_count: The bag's number of training steps, or 0 or None if no fold has finished.

    Returns:
        The `hyperparameters`, the `steps`, and the other recipe keys as `options`.
    """
    from autostack.learners import FAMILIES  # imports pydantic, which prediction does not need

    params = FAMILIES[config.family].params_class(**config.settings)
    values = params.get_tunable_values()
    if config.family == "estimator":
        values = {"estimator_class": type(config.settings["estimator"]).__name__} | values
    return {
        "hyperparameters": {name: _to_scalar(value) for name, value in values.items()},
        "steps": step_count or None,
        "options": {key: getattr(config, key) for key in _OPTION_KEYS},
    }


def _to_scalar(value: object) -> object:
    """Return a JSON scalar. Memory addresses are removed, so that saved files are reproducible."""
    value = value.item() if isinstance(value, np.generic) else value
    is_scalar = isinstance(value, int | float | str | None)
    return value if is_scalar else format_stable_repr(value)


def describe_model(
    state: PredictorState, name: str | None, get_recipe: Callable[[], Recipe]
) -> dict[str, Any]:
    """Return the result of `Predictor.get_model_info`. `get_recipe` returns the replay recipe."""
    rows = {row.model: row for row in state.leaderboard}
    name = state.stack.model_names[-1] if name is None else name
    if not isinstance(name, str) or name not in rows:
        raise InputError(f"Unknown model {name!r}. {suggest_name(name, rows)}")
    row, layers = rows[name], state.stack.layers
    info: dict[str, Any] = {"model": name, "layer": row.layer, "family": row.family}
    if row.source == "blend":
        blend = next((layer.blend for layer in layers if layer.name == name), None)
        info |= {"weights": blend and blend.weights_by_name, "scale": blend and blend.scale}
        is_final = name == layers[-1].name
        return info | {"known_rows": describe_known_rows(state.stack) if is_final else None}
    info |= deepcopy(row.config or _read_replay_config(row, get_recipe()))
    info |= {"fold_model_count": None, "generated_features": None}
    for index, layer in enumerate(layers):
        if bag := layer.bags.get(name):
            info["fold_model_count"] = len(bag.fold_models)
            info["generated_features"] = _count_features(bag, _list_input_names(state, index))
    return info


def describe_known_rows(stack: Stack) -> dict[str, Any] | None:
    """Describe the layer for rows that repeat a training row or entity, if the stack has one."""
    if stack.known_rows is None:
        return None
    layer = stack.known_rows.layer
    # The input that is not a bag is the final blend, which distillation may have replaced.
    weights = {
        name if name in layer.bags else stack.model_names[-1]: weight
        for name, weight in layer.blend.weights_by_name.items()
    }
    return {"weights": weights, "scale": layer.blend.scale, "score": stack.known_rows.score}


def _read_replay_config(row: LeaderboardRow, recipe: Recipe) -> dict[str, Any]:
    """Describe a bag of format 1, which stores only the configs of the blended bags."""
    config = recipe.get_layer_config(row.layer).portfolio.get(row.model.rpartition("_")[0])
    if config is None:
        return dict.fromkeys(("hyperparameters", "steps", "options"))
    return describe_config(config, config.steps)


def _count_features(bag: Bag, input_names: list[str]) -> dict[str, int]:
    """Count the fold models that generate each feature, most frequent feature first."""
    counts: Counter[str] = Counter()
    for model in bag.fold_models:
        blocks = (transformer.get_feature_names(input_names) for transformer in model.transformers)
        counts.update(dict.fromkeys((name for block in blocks for name in block), 1))
    return dict(counts.most_common())


def _list_input_names(state: PredictorState, layer_index: int) -> list[str]:
    """Name the columns of the feature matrix that a layer's bags receive."""
    stack, kinds = state.stack, state.schema.kinds
    names = [""] * len(state.schema.is_category)
    for column in describe_columns(state.schema, pd.DataFrame(columns=list(kinds))):
        if column.index is not None:
            suffix = _SUFFIXES_BY_KIND.get(kinds[column.name], "") if column.is_original else ""
            names[column.index] = column.name + suffix
    names = names[: len(names) - len(stack.external_columns)]
    if stack.layers[layer_index].is_base:
        return names
    lower_names = stack.layers[layer_index - 1].get_output_names(stack.problem.output_count)
    return names + lower_names if stack.skip_connection else lower_names
