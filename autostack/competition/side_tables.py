"""Joining a competition's side tables, its other table files, to its training and test tables."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from autostack.competition.join_keys import Parent
from autostack.competition.join_leakage import read_labels
from autostack.competition.join_planning import JoinPlanner
from autostack.competition.joins import Join
from autostack.competition.normalization import (
    concatenate_tables,
    infer_date_format,
    normalize_table,
)
from autostack.competition.side_files import SideFile, read_side_files
from autostack.competition.specification import CompetitionSpec
from autostack.data import (
    LogCallback,
    TableSource,
    find_column,
    match_columns,
    match_names,
    read_table,
)
from autostack.data.date_parsing import DateFormat
from autostack.errors import InputError

_MAX_LISTED_FILES = 8


@dataclass(frozen=True, kw_only=True, eq=False)
class JoinedTables:
    """A competition's training and test tables, with the columns of its side tables.

    Attributes:
        train: The training table, with its rows in their original order.
        test: The test table, likewise.
        report: How each other file was joined, or why it was left out, by file name.
        paths: The files that were joined.
    """

    train: pd.DataFrame = field(repr=False)
    test: pd.DataFrame = field(repr=False)
    report: dict[str, str]
    paths: list[Path]
    _joins: list[Join] = field(repr=False)
    _date_formats: dict[str, DateFormat | None] = field(repr=False)

    def join_rows(self, table: TableSource) -> pd.DataFrame:
        """Add the side tables' columns to other rows, so that the predictors accept them.

        Args:
            table: Rows with the key and time columns of the joins.

        Returns:
            `table`, followed by the joined columns. Any that it had already are replaced.

        Raises:
            InputError: `table` is unreadable, or lacks a key or time column.
        """
        frame = match_columns(read_table(table), self._date_formats)
        used_names = {name for join in self._joins for name in join.parent_columns}
        names = [name for name in self._date_formats if name in used_names]
        if missing := [name for name in names if name not in frame]:
            raise InputError(f"The table lacks columns that side tables are joined on: {missing}.")
        rows = normalize_table(frame[names], self._date_formats)
        for join in self._joins:
            rows = pd.concat([rows, join.compute_columns(rows, join.encode_key(rows))], axis=1)
        return _append_columns(frame, rows.drop(columns=names))


def join_side_tables(
    spec: CompetitionSpec,
    candidates: list[SideFile],
    log: LogCallback,
    *,
    timestamp: str | None = None,
    column_kinds: Mapping[str, str] | None = None,
    future_rows: bool = False,
) -> JoinedTables:
    """Join each candidate that shares a key with the training table and reveals no target.

    The result depends only on the files and these arguments, never on the elapsed time.

    Args:
        spec: The competition's tables and targets.
        candidates: The result of `list_side_files`.
        log: Receives a message for each joined table, and for each reason to leave files out.
        timestamp: `fit`'s option, which names the time of a training row.
        column_kinds: `fit`'s option, which may give the format of a date column.
        future_rows: Whether to aggregate side rows that are dated after a training or test row.

    Raises:
        InputError: A file that the user named cannot be joined.
    """
    candidates = read_side_files(candidates, spec, log)
    train, test = spec.train, spec.test
    joins: list[Join] = []
    date_formats: dict[str, DateFormat | None] = {}
    if not all(candidate.outcome for candidate in candidates):
        rows, date_formats = _normalize_rows(spec, column_kinds or {})
        timestamp = timestamp and find_column(train, timestamp, "timestamp")
        planner = JoinPlanner(
            root=Parent(rows, partitions=(slice(len(train)), slice(len(train), None))),
            labels=read_labels(spec),
            reserved_names={*train.columns, *test.columns},
            timestamp=timestamp if timestamp in rows else None,
            uses_future_rows=future_rows,
        )
        joins, columns = planner.plan_joins(candidates)
        train = _append_columns(train, columns.iloc[: len(train)])
        test = _append_columns(test, columns.iloc[len(train) :])
    return JoinedTables(
        train=train,
        test=test,
        report=_report_outcomes(candidates, log),
        paths=[Path(file) for item in candidates if item.is_joined for file in item.files],
        _joins=joins,
        _date_formats=date_formats,
    )


def _normalize_rows(
    spec: CompetitionSpec, column_kinds: Mapping[str, str]
) -> tuple[pd.DataFrame, dict[str, DateFormat | None]]:
    """Return the training rows followed by the test rows, and each column's date format or None.

    Only the columns that both tables have are included, since no other can be a key.
    """
    names = match_names(column_kinds, spec.train.columns)
    kinds = dict(zip(names, column_kinds.values(), strict=True))
    blocks = []
    date_formats: dict[str, DateFormat | None] = {}
    for name in spec.train.columns.drop(list(spec.targets)).intersection(spec.test.columns):
        with suppress(InputError):  # `fit` reports an ambiguous column, unless it is ignored
            formats = {name: infer_date_format(spec.train[name], kinds.get(name, ""))}
            parts = (normalize_table(frame[[name]], formats) for frame in (spec.train, spec.test))
            blocks.append(concatenate_tables(*parts))
            date_formats |= formats
    index = pd.RangeIndex(len(spec.train) + len(spec.test))
    return pd.concat([pd.DataFrame(index=index), *blocks], axis=1), date_formats


def _append_columns(frame: pd.DataFrame, columns: pd.DataFrame) -> pd.DataFrame:
    """Append columns by position. The index and the file's parsing options are preserved."""
    original = frame.drop(columns=columns.columns, errors="ignore").reset_index(drop=True)
    result = pd.concat([original, columns.reset_index(drop=True)], axis=1).set_axis(frame.index)
    result.attrs = frame.attrs
    return result


def _report_outcomes(candidates: list[SideFile], log: LogCallback) -> dict[str, str]:
    """Log and return each candidate's outcome. Raise `InputError` if a requested one is unused."""
    report, names_by_reason = {}, defaultdict(list)
    for candidate in candidates:
        name, outcome = candidate.name, candidate.outcome
        if candidate.is_joined:
            log(f"Side table {name}: {outcome}.")
        elif candidate.is_requested:
            raise InputError(f"Cannot join the side table {name}: {outcome}.")
        else:
            names_by_reason[outcome].append(name)
        report[name] = outcome if candidate.is_joined else f"left out: {outcome}"
    for reason, names in names_by_reason.items():
        unlisted_count = len(names) - _MAX_LISTED_FILES
        suffix = f" and {unlisted_count:,} more" if unlisted_count > 0 else ""
        log(f"Left out {', '.join(names[:_MAX_LISTED_FILES])}{suffix}: {reason}.")
    return report
