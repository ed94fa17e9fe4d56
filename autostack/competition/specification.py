"""Inferring a competition's targets and submission layout from its files, before any training.

A competition is a Kaggle-style task. The template is its sample submission, which shows the
required rows and columns: ID columns and prediction columns. A target is a training column to
predict. The layouts, with the resulting `targets`:

    layout             template header      a row          targets
    column per target  id,width             17,0.0         {"width": {"width": None}}
    column per class   id,pet_cat,pet_dog   17,0.5,0.5     {"pet": {"pet_cat": "cat", ...}}
    long format        id,value             17_width,0.0   {"width": {"value": None}, ...}

In the long format, a test row has one template row per target (`17_width`, `17_height`), so all
targets share one prediction column.

`match_columns` and `find_column` match column names regardless of case and separators.
`normalize_class` maps all spellings of a class, such as `1` and `1.0`, to one value.
"""

from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from autostack.competition.id_matching import RowMatch, match_rows
from autostack.data import LogCallback, find_column, match_columns, read_table, strings
from autostack.data.label import normalize_class
from autostack.errors import InputError

type TargetColumns = dict[str, str | None]


@dataclass(frozen=True, kw_only=True)
class CompetitionSpec:
    """A competition's tables, and what its submission must contain.

    Attributes:
        train: The training table.
        test: The test table, with column names spelled as in `train`, and without placeholder
            columns (targets whose values are withheld, such as a column of "?").
        template: The sample submission, with column names spelled as in `train`.
        header: The template's column names in their original spelling.
        row_match: The test row that each template row refers to, and the ID columns of both tables.
            Its `row_targets` has each row's target in the long format, and is otherwise None.
        targets: For each target, the template columns that receive its predictions. Each maps to
            the class whose probability it holds, or to None if it is the target's only column.
    """

    train: pd.DataFrame
    test: pd.DataFrame
    template: pd.DataFrame
    header: list[str]
    row_match: RowMatch
    targets: dict[str, TargetColumns]


def read_spec(
    files: dict[str, Any], label: str | None, role_columns: list[str], log: LogCallback
) -> CompetitionSpec:
    """Read a competition's tables, match template rows to test rows, and infer the targets.

    Args:
        files: Maps "train", "test" and "sample" (the template), in this order, to table sources.
        label: The target column, or None to infer it from the columns that the test table lacks.
        role_columns: The columns that `fit`'s options name, such as `weight`. The test table may
            lack them, but they are not inferred to be targets.
        log: Receives a message for each table read, and for the ID columns found.

    Returns:
        The tables, the row correspondence and the targets.

    Raises:
        InputError: A table is unreadable or empty, a named column does not exist, or the rows or
            the targets cannot be determined.
    """
    train, test, template = (_read_file(name, source, log) for name, source in files.items())
    header = list(template.columns)
    test, template = (match_columns(frame, train.columns) for frame in (test, template))
    test = test.drop(columns=_find_placeholders(test, list(template.columns)))
    train_only_columns = [name for name in train.columns if name not in test]
    row_match = match_rows(template, test, train_only_columns)
    if row_match.template_id_columns:
        log(f"Submission rows are matched by {', '.join(row_match.test_id_columns) or 'position'}.")
    prediction_columns = list(template.columns.drop(row_match.template_id_columns))
    role_columns = [find_column(train, name) for name in role_columns]
    possible_targets = [name for name in train_only_columns if name not in role_columns]
    if label:
        possible_targets = [find_column(train, label, "label")]
    if row_match.row_targets is None:
        targets = _infer_targets(prediction_columns, train[possible_targets])
    else:  # long format: IDs such as `17_width` name the targets, which share the last column
        target_names = sorted(set(row_match.row_targets))
        if label and len(target_names) > 1:
            cause = f"the sample submission's IDs ask for the targets {target_names[:10]}"
            raise InputError(f"label={label!r} is one target, but {cause}. Omit label.")
        if label:
            target_names = possible_targets
            row_targets = np.full(len(template), target_names[0], object)
            row_match = row_match._replace(row_targets=row_targets)
        targets = {name: {prediction_columns[-1]: None} for name in target_names}
    tables = {"train": train, "test": test, "template": template}
    return CompetitionSpec(**tables, header=header, row_match=row_match, targets=targets)


def list_unique_texts(column: pd.Series) -> list[str]:
    """List the distinct values of a column as text.

    Args:
        column: A column of any dtype.

    Returns:
        The texts in order of first appearance, without nulls and empty strings.
    """
    _, unique_texts = strings.factorize_text(column)
    return [text for text in unique_texts if text]


def _read_file(table_name: str, source: Any, log: LogCallback) -> pd.DataFrame:
    """Read one of the competition's tables, log its size, and reject it if it is empty."""
    frame = read_table(source, log=log)
    location = getattr(source, "path", source if isinstance(source, str | Path) else "a table")
    log(f"{table_name}: {location}, {len(frame):,} rows")
    if not len(frame):
        raise InputError(f"The {table_name} file has no rows.")
    return frame


def _find_placeholders(test: pd.DataFrame, template_columns: list[str]) -> list[str]:
    """Name the test columns that are targets with withheld values.

    These are the columns in which every value is missing or "?", and the constant columns, such as
    all 0, that are prediction columns of the template. An ID can be constant too, such as the one
    month to forecast, so if the template ends in predictions, only trailing columns qualify.
    """
    empty, constant = [], []
    for name in test.columns:
        texts = {text for text in list_unique_texts(test[name]) if not strings.is_missing(text)}
        if texts <= {"?"}:
            empty.append(name)
        elif name in template_columns and len(texts) == 1 and len(test) > 1:
            constant.append(name)
    last = template_columns[-1]
    if last in test and last not in empty + constant:  # the IDs follow the predictions
        return empty + constant
    return empty + list(takewhile(constant.__contains__, reversed(template_columns)))


def _infer_targets(columns: list[str], possible_targets: pd.DataFrame) -> dict[str, TargetColumns]:
    """Assign the template's prediction `columns` to targets: one per target, or one per class.

    The first rule that applies holds:

    1. Every column has the name of a possible target: each column holds that target.
    2. There is one column and one possible target: the column holds that target.
    3. The column names are the classes of exactly one possible target: one column per class.
    """
    target_names = list(possible_targets.columns)
    if all(column in target_names for column in columns):
        return {column: {column: None} for column in columns}
    if len(columns) == 1 and len(target_names) == 1:
        return {target_names[0]: {columns[0]: None}}
    matches = {name: _match_classes(columns, possible_targets[name]) for name in target_names}
    targets = {name: class_columns for name, class_columns in matches.items() if class_columns}
    if len(targets) != 1:
        hint = f"The possible targets are {target_names[:10]}. Pass one as --label."
        cause = f"Cannot infer the target from the sample submission's columns {columns[:10]}"
        raise InputError(f"{cause}. {hint}")
    return targets


def _match_classes(columns: list[str], labels: pd.Series) -> TargetColumns:
    """Map each column name to a class of `labels`, or return {} if the names are not the classes.

    The names may have a common prefix, as in `Status_C` or `class 2`. Fewer than half of them may
    be classes that no training row has.
    """
    classes = set(map(normalize_class, list_unique_texts(labels)))
    if len(columns) > 1 and 2 * len(classes) > len(columns):
        for prefix_length in range(min(map(len, columns))):
            has_common_prefix = len({name[:prefix_length] for name in columns}) == 1
            named_classes = {normalize_class(name[prefix_length:]) for name in columns}
            if has_common_prefix and classes <= named_classes:
                return {name: name[prefix_length:] for name in columns}
    return {}
