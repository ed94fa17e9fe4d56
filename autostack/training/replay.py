"""Replay: retraining a fitted stack on new data, with the same models and without a search.

A *recipe* is the configuration of a stack. Every fit records a recipe that fixes its selected
models, their numbers of training steps, their ensemble weights and the options of `fit`.
"""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from datetime import timedelta
from numbers import Real

import numpy as np
import pandas as pd

from autostack.data import LogCallback, match_names, normalize_class
from autostack.data.file_formats import get_option, mask_values, set_options
from autostack.data.number_parsing import detect_file_decimal
from autostack.errors import InputError
from autostack.recipe import FitKeywords, Recipe
from autostack.training.layer import FittedLayer
from autostack.training.options import FitOptions
from autostack.training.preparation import COLUMN_ROLES, TrainingData
from autostack.training.splits import get_fold_count
from autostack.training.text_embeddings import build_replay_keys


def build_replay_recipe(recipe: Recipe, data: TrainingData, layers: list[FittedLayer]) -> Recipe:
    """Build the recipe that retrains these layers.

    Each layer's `replay_config` already fixes its models and weights. This adds the layer's `share`
    of the time limit and the fold count, and clears the `families` and `trials` overrides. A fit
    with fixed splits or a single holdout records the configured fold count instead of its own.

    Args:
        recipe: The recipe of the finished fit.
        data: Its training data and options.
        layers: Its trained layers.

    Returns:
        A recipe with only the models that the ensembles use.
    """
    portfolios = [layer.replay_config.portfolio for layer in layers]
    max_repeats = max(model.repeats or 1 for models in portfolios for model in models.values())
    layer_configs = {}
    for number, layer in enumerate(layers, start=1):
        portfolio = dict(layer.replay_config.portfolio)
        for name, config in portfolio.items():
            if config.repeats == max_repeats:  # then it follows later changes to the recipe's value
                portfolio[name] = config.model_copy(update={"repeats": None})
        update = {"share": recipe.get_layer_config(number).share, "portfolio": portfolio}
        layer_configs[number] = layer.replay_config.model_copy(update=update)
    fold_count = layers[0].fold_count
    if data.fixed_splits or fold_count == 1:
        fold_count = get_fold_count(recipe, data.dataset.training_target)
    kinds = data.schema.kinds
    changes = {
        "folds": fold_count,
        "repeats": max_repeats,
        "layers": len(layer_configs),
        "families": None,
        "trials": None,
        "threshold": data.metric.threshold,
        "keywords": _build_keywords(data),
        "columns": {name: kinds[name] for name in data.schema.needed},
        "na_values": data.label.na_values,
        "layer": layer_configs,
    }
    return recipe.model_copy(update=changes | build_replay_keys(data.schema))


def _build_keywords(data: TrainingData) -> FitKeywords:
    """Return the fit's options as JSON values; `folds=True` stands for folds outside the table."""
    gap = data.options.gap
    if isinstance(gap, timedelta | np.timedelta64):
        gap = str(pd.Timedelta(gap))
    kinds = data.column_kinds
    positive = data.label.positive_class if data.label.problem.type == "binary" else None
    return FitKeywords(
        problem_type=data.label.problem.type,
        metric=data.metric.name,
        positive_class=str(positive) if isinstance(positive, bytes) else positive,  # for JSON
        **{role: data.role_columns.get(role) for role in COLUMN_ROLES},
        gap=(float(gap) if isinstance(gap, Real) else str(gap)) if gap else None,
        folds=None if data.options.folds is None else data.role_columns.get("folds") or True,
        monotone_constraints=data.monotone_constraints or None,
        quantiles=data.quantiles or None,
        ignore=tuple(name for name, kind in kinds.items() if kind == "ignored"),
        column_kinds={name: kind for name, kind in kinds.items() if kind != "ignored"},
    )


def apply_recipe_na_values(frame: pd.DataFrame, recipe: Recipe) -> pd.DataFrame:
    """Return `frame` as if read with the recipe's `na_values`, unless its file specified any."""
    if not recipe.na_values or get_option(frame, "na_values"):
        return frame
    frame = set_options(frame, na_values=recipe.na_values)
    for name, column in frame.items():
        frame[name] = mask_values(column, recipe.na_values).array
    if (delimiter := get_option(frame, "delimiter")) is None:
        return frame
    # A value such as `-999.0` may have hidden the file's decimal separator.
    return set_options(frame, file_decimal=detect_file_decimal(frame, delimiter))


def apply_recipe_threshold(
    data: TrainingData, recipe: Recipe, log_warning: LogCallback
) -> TrainingData:
    """Fix the decision threshold at the recipe's value, if it has one.

    If the caller of `fit` made the other class positive, the complement of the threshold is used,
    which selects the same classes.

    Args:
        data: The training data.
        recipe: The configuration of the fit.
        log_warning: Receives a warning if the label is not binary.

    Returns:
        `data`, with the threshold in its metric.
    """
    threshold, label = recipe.threshold, data.label
    if threshold is None:
        return data
    if label.problem.type != "binary":
        reason = f"{label.name!r} is {label.problem.type}, not binary"
        log_warning(f"The recipe's threshold of {threshold:g} is not used, because {reason}.")
        return data
    negative_class = normalize_class(label.get_classes_by_code()[0])
    stored_class = recipe.keywords.positive_class
    is_other_class = stored_class not in (None, label.positive_class)  # `3.1` is not `3.10`
    if is_other_class and normalize_class(stored_class) == negative_class:
        threshold = 1 - threshold
    return replace(data, metric=replace(data.metric, threshold=threshold))


def apply_recipe_defaults(
    options: FitOptions, keywords: FitKeywords, frame: pd.DataFrame, log_warning: LogCallback
) -> FitOptions:
    """Fill in the options that the caller of `fit` left unset from those stored in the recipe.

    A stored option is dropped if the caller's options make it invalid, such as `positive_class`
    for regression. Stored `ignore` and `column_kinds` are merged into the caller's `column_kinds`.

    Args:
        options: The caller's options, which take precedence.
        keywords: The recipe's stored options.
        frame: The training table.
        log_warning: Receives a warning if the recipe names columns that the table does not have.

    Returns:
        The merged options.

    Raises:
        InputError: `column_kinds` is not a dict, or the recipe was fitted with custom folds or a
            custom scorer, which cannot be stored, and the caller did not pass them again.
    """
    if not isinstance(options.column_kinds, Mapping):
        expected = "a dict such as {'zip': 'category'}"
        raise InputError(f"column_kinds must be {expected}; got {options.column_kinds!r}.")
    defaults = {name: value for name, value in keywords if getattr(options, name) is None}
    if options.folds is not None or options.timestamp is not None:  # each excludes the other
        defaults.pop("folds", None)
        defaults.pop("timestamp", None)
    if options.validation is not None:
        defaults.pop("folds", None)
    if options.problem_type not in (None, "binary"):
        defaults.pop("positive_class", None)
    if options.timestamp is None and not defaults.get("timestamp"):
        defaults.pop("gap", None)
    if defaults.get("folds") is True:
        raise InputError("The recipe was fitted on custom folds: pass `folds` again.")
    classes = (options.positive_class, keywords.positive_class)
    if (
        defaults.get("monotone_constraints")
        and None not in classes
        and len(set(map(normalize_class, classes))) > 1
    ):
        raise InputError(
            f"The recipe's constraints are for the positive class {keywords.positive_class!r}: "
            "pass monotone_constraints together with the new positive_class."
        )
    if (metric := str(defaults.get("metric"))).startswith("scorer:"):
        raise InputError(f"The fit's {metric} was not saved: pass it again as `metric`.")
    options = replace(options, **defaults)
    present = set(match_names(frame.columns, [*keywords.ignore, *keywords.column_kinds]))
    stored = keywords.column_kinds | dict.fromkeys(keywords.ignore, "ignored")
    kinds: dict[Hashable, str] = {name: stored[name] for name in stored if name in present}
    if absent := [name for name in stored if name not in kinds]:
        log_warning(f"The table lacks columns in the recipe's ignore or column_kinds: {absent}.")
    gap = 0 if options.gap is None else options.gap
    return replace(options, gap=gap, column_kinds={**kinds, **options.column_kinds})
