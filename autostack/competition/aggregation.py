"""Summaries of the side table rows that belong to each parent row, in a one-to-many join.

Each statistic is cumulative over a key's rows in time order. A parent row reads it at the last row
before its *cutoff* time or, without a cutoff, at the key's last row.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from autostack.competition.join_keys import TIME_WORDS, Key, KeyCodes, simplify_name
from autostack.competition.normalization import convert_to_floats, is_text
from autostack.data.column_names import split_words
from autostack.data.duration_parsing import DAY_SECONDS
from autostack.data.encoders import MIN_PLAINTEXT_ROWS
from autostack.data.type_inference import infer_encoder

_MIN_LEVEL_FRACTION = 0.01
_MAX_CALENDAR_PART = 53  # a larger day, week or month number does not restart each year
_ADDITIVE_STATISTICS = ("count", "sum", "distinct")  # 0 for a parent row without side rows
# The date on which an entity began precedes all its events, so it is not the time of a prediction.
_ORIGIN_WORDS = {"birth", "birthdate", "born", "dob", "signup", "joined", "registered", "founded"}
_ORIGIN_WORDS |= {"birthday", "join", "registration", "since", "debut", "release"}


class Cutoff(NamedTuple):
    """Only side rows whose `side_column` is before the parent row's `parent_column` are used."""

    parent_column: str
    side_column: str


class Summary(NamedTuple):
    """One output column: a statistic of a side column, or the fraction of rows with a `level`."""

    column: str
    statistic: str
    level: object = None

    @property
    def name(self) -> str:
        """The output column's name, without the table's prefix."""
        if self.statistic == "fraction":
            return f"{self.column}={self.level}"
        return self.statistic if self.statistic == "count" else f"{self.column}.{self.statistic}"


def find_cutoff(
    parent: pd.DataFrame, side: pd.DataFrame, side_key: list[str], timestamp: str | None
) -> Cutoff | None:
    """Choose the time columns of a one-to-many join. `parent` excludes its key columns.

    The parent's time is `timestamp`, else a time column that both tables have, else its latest
    date column. The side table's is the column of the same name, else its earliest date column.
    """
    side_times = _list_time_columns(side.drop(columns=side_key))
    # A date that is constant per key, such as a customer's first visit, does not date the rows.
    side_times.sort(key=lambda name: not (side.groupby(side_key)[name].nunique() > 1).any())
    parent_times = _list_time_columns(parent)[::-1]
    parent_times = [name for name in parent_times if not split_words(name) & _ORIGIN_WORDS]
    if timestamp:
        is_usable = timestamp in parent and not is_text(parent[timestamp])
        parent_times = [timestamp] if is_usable else []
        side_times += [name for name in side.columns.drop(side_key) if name == timestamp]
    cutoffs = [
        Cutoff(parent_name, side_name)
        for parent_name in parent_times
        for side_name in side_times
        if (parent[parent_name].dtype.kind == "M") == (side[side_name].dtype.kind == "M")
        and not is_text(side[side_name])
    ]
    shared = [cutoff for cutoff in cutoffs if len(set(map(simplify_name, cutoff))) == 1]
    dates = [cutoff for cutoff in cutoffs if side[cutoff.side_column].dtype.kind == "M"]
    return next(iter(shared + dates), None)


def plan_summaries(
    side: pd.DataFrame, key: Key, cutoff: Cutoff | None, max_level_count: int
) -> list[Summary]:
    """List a side table's summaries: the row count, each column's first statistic, and so on.

    A categorical column gets a fraction for each of at most `max_level_count` frequent values.
    """
    ranked = [
        (rank, summary)
        for name in side.columns.drop(list(key.values()))
        for rank, summary in enumerate(_plan_column(side[name], cutoff, max_level_count))
    ]
    ranked.sort(key=lambda item: item[0])
    return [Summary("", "count"), *(summary for _, summary in ranked)]


def compute_summaries(
    parent: pd.DataFrame,
    side: pd.DataFrame,
    codes: KeyCodes,
    summaries: list[Summary],
    cutoff: Cutoff | None,
) -> pd.DataFrame:
    """Return one row for each row of `parent`, and one column for each of `summaries`."""
    parent_times, side_times = np.ones(len(parent)), np.zeros(len(side))
    if cutoff:
        parent_times = convert_to_floats(parent[cutoff.parent_column])
        side_times = convert_to_floats(side[cutoff.side_column])
        if side[cutoff.side_column].dtype.kind == "M" and not (side_times % DAY_SECONDS > 0).any():
            # A side row without a time of day may be later than a parent row of the same day.
            parent_times = parent_times // DAY_SECONDS * DAY_SECONDS
    events = pd.DataFrame({"key": codes.side, "time": side_times})
    events = events[np.isin(codes.side, codes.parent[codes.parent >= 0])].dropna()
    events = events.sort_values("time", kind="stable").reset_index(names="row")
    queries = pd.DataFrame({"key": codes.parent, "time": parent_times}).dropna().sort_values("time")
    matches = pd.merge_asof(
        queries, events.assign(last=events.index), on="time", by="key", allow_exact_matches=False
    )
    last_events = matches["last"].set_axis(queries.index).reindex(range(len(parent)))
    last_indices = last_events.fillna(-1).to_numpy(int)
    keys = pd.Series(pd.Categorical(events["key"]))  # so that each `groupby` skips factorizing

    columns = {}
    for summary in summaries:
        values = keys if summary.statistic == "count" else side[summary.column].iloc[events["row"]]
        cumulative = _accumulate(values.reset_index(drop=True), keys, summary)
        column = cumulative.reindex(last_indices).reset_index(drop=True)
        if summary.statistic.startswith("since"):
            unit = DAY_SECONDS if values.dtype.kind == "M" else 1
            column = pd.Series(parent_times - convert_to_floats(column)) / unit
        is_additive = summary.statistic in _ADDITIVE_STATISTICS
        columns[summary.name] = column.fillna(0) if is_additive else column
    return pd.DataFrame(columns)


def _list_time_columns(frame: pd.DataFrame) -> list[str]:
    """List the date columns and the numeric time columns, such as a year, by ascending median."""
    medians = {}
    for name in frame.columns:
        column = frame[name].dropna()
        is_named = bool(split_words(name) & TIME_WORDS) or name.lower() == "time"
        if column.empty or is_text(column):
            continue
        if column.dtype.kind == "M" or (is_named and column.max() > _MAX_CALENDAR_PART):
            medians[name] = np.median(convert_to_floats(column))
    return sorted(medians, key=lambda name: medians[name])


def _plan_column(
    column: pd.Series, cutoff: Cutoff | None, max_level_count: int
) -> Iterator[Summary]:
    """Yield the summaries of one side column, the most useful first."""
    name, kind = str(column.name), column.dtype.kind
    if cutoff and name == cutoff.side_column:
        statistics = ["since_last", "since_first"]
    elif kind == "M":  # beside a cutoff, a second date such as a return date may be in the future
        statistics = [] if cutoff else ["max", "min"]
    elif kind == "f" or (kind == "i" and infer_encoder(name, column).kind not in ("code", "id")):
        statistics = ["mean", "sum", "max", "min", "std", *(["last"] if cutoff else [])]
    else:
        counts = column.value_counts()
        if counts.empty or counts.iloc[0] == 1:  # the distinct count would equal the row count
            return
        statistics = ["distinct", *(["last"] if cutoff else [])]
        yield from (Summary(name, statistic) for statistic in statistics)
        # A level becomes part of a column name, which a saved predictor reveals.
        is_frequent = counts >= max(MIN_PLAINTEXT_ROWS, _MIN_LEVEL_FRACTION * len(column))
        for level in counts.index[is_frequent.to_numpy(bool)][:max_level_count]:
            yield Summary(name, "fraction", level)
        return
    yield from (Summary(name, statistic) for statistic in statistics)


def _accumulate(values: pd.Series, keys: pd.Series, summary: Summary) -> pd.Series:
    """Return, for each row, the statistic of its key's values up to and including that row."""

    def accumulate_sum(terms: pd.Series) -> pd.Series:
        return terms.astype(float).fillna(0).groupby(keys).cumsum()

    def accumulate_mean(terms: pd.Series) -> pd.Series:
        return accumulate_sum(terms) / accumulate_sum(values.notna())

    match summary.statistic:
        case "count":
            return accumulate_sum(values.notna())
        case "distinct":
            is_repeated = pd.DataFrame({"key": keys, "value": values}).duplicated()
            return accumulate_sum(values.notna() & ~is_repeated)
        case "fraction":
            return accumulate_mean(values.isin([summary.level]))
        case "last":
            return values.groupby(keys).ffill()
        case "sum":
            return accumulate_sum(values)
        case "mean":
            return accumulate_mean(values)
        case "max" | "since_last":
            return values.groupby(keys).cummax().groupby(keys).ffill()
        case "min" | "since_first":
            return values.groupby(keys).cummin().groupby(keys).ffill()
    numbers = values.astype(float)
    deviations = numbers - numbers.groupby(keys).transform("first")  # avoids cancellation
    return (accumulate_mean(deviations**2) - accumulate_mean(deviations) ** 2).clip(lower=0) ** 0.5
