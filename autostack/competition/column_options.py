"""The options of `fit` that name columns, which `compete` needs before it calls `fit`.

A *role column* is a training column that `fit` uses as weights, groups, timestamps, exposures or
folds. The test table may lack it.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import pandas as pd

from autostack.competition.specification import CompetitionSpec
from autostack.data import LogCallback, find_column
from autostack.multi_label import MultiLabelPredictor
from autostack.training.preparation import COLUMN_ROLES, normalize_ignore
from autostack.training.warm_start import resolve_recipe, select_predictor


class ColumnOptions(NamedTuple):
    """The role columns of all targets, and the `timestamp` and `column_kinds` options."""

    role_columns: list[str]
    timestamp: str | None
    column_kinds: dict[str, str]


def resolve_column_options(
    options: Mapping[str, Any], warm_start: MultiLabelPredictor | None
) -> ColumnOptions:
    """Read the options from the keywords of `fit`, or else from the recipes and `warm_start`."""
    sources = options.get("recipe")
    if not (isinstance(sources, Mapping) and sources):
        sources = dict.fromkeys(warm_start.labels if warm_start else [None], sources or None)
    overrides = {name: value for name, value in options.items() if value is not None}
    role_columns, timestamp, column_kinds = [], None, dict[str, str]()
    for target, source in sources.items():
        defaults = resolve_recipe(source, select_predictor(warm_start, target)).keywords
        keywords = dict(defaults) | overrides
        roles = (keywords[role] for role in (*COLUMN_ROLES, "folds"))
        role_columns += [name for name in roles if isinstance(name, str)]
        timestamp = timestamp or keywords["timestamp"]
        column_kinds |= defaults.column_kinds
    if isinstance(options.get("column_kinds"), Mapping):  # `fit` rejects any other type
        column_kinds |= options["column_kinds"]
    return ColumnOptions(list(dict.fromkeys(role_columns)), timestamp, column_kinds)


def select_columns(
    spec: CompetitionSpec, role_columns: list[str], ignore: Any, log: LogCallback
) -> tuple[pd.DataFrame, list[str]]:
    """Return the training columns that the fit receives, and its `ignore` option.

    Columns that the test table lacks are dropped, except the targets and the role columns. Such a
    role column is added to `ignore`, so that it does not become a feature.
    """
    role_columns = [find_column(spec.train, name) for name in role_columns]
    train_only_columns = [name for name in spec.train.columns if name not in spec.test]
    dropped = [name for name in train_only_columns if name not in (*role_columns, *spec.targets)]
    if dropped:
        log(f"Dropped columns that the test file lacks: {', '.join(dropped)}.")
    requested = [find_column(spec.train, name) for name in normalize_ignore(ignore)]
    ignored = [name for name in requested if name not in train_only_columns]
    ignored += [name for name in role_columns if name in train_only_columns]
    return spec.train.drop(columns=dropped), ignored
