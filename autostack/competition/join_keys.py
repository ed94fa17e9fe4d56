"""Finding the columns on which a side table joins its parent.

The *parent* is the table that receives the columns: the training and test rows or, in a chain,
another side table. Both tables are normalized. A *key* maps parent columns to side table columns.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import reduce
from typing import NamedTuple

import numpy as np
import pandas as pd

from autostack.competition.normalization import concatenate_columns, is_text
from autostack.core import Array
from autostack.data.column_names import is_id_name, split_words

type Key = dict[str, str]

TIME_WORDS = {"date", "timestamp", "year", "season", "quarter", "month", "week", "day", "hour"}
# Unrelated tables share these names: each numbers its rows, or measures something else.
_GENERIC_ID = re.compile(r"id|idx|index|key|row(id|names?|number)?|unnamed\d+")
_MEASURE = re.compile(r"value|amount|count|total|price|score|size|quantity|weight|age|rank|[xyzn]")
_GENERIC_ATTRIBUTE = re.compile(r"name|type|status|category|class|group|level|description")
_MIN_DISTINCT_COUNT = 10  # fewer shared values are a common category, such as a gender
_MIN_MATCH_FRACTION = 0.5
_HIGH_FRACTION = 0.9
_MIN_COUNTER_DENSITY = 0.1  # distinct integers per integer of their range
_MAX_SAMPLED_VALUES = 1_000


@dataclass
class Parent:
    """A normalized table that receives the columns of side tables.

    Attributes:
        frame: Its rows, with the columns of the many-to-one joins so far.
        name: The stem of its file name; empty for the training and test rows.
        partitions: The training rows and the test rows, or all rows of a side table.
        origins: For each joined column, its table's stem and its name in that table.
        entity_columns: The joined columns whose key several rows share, such as a product's.
    """

    frame: pd.DataFrame
    name: str = ""
    partitions: tuple[slice, ...] = (slice(None),)
    origins: dict[str, tuple[str, str]] = field(default_factory=dict)
    entity_columns: list[str] = field(default_factory=list)

    def add_columns(
        self, columns: pd.DataFrame, key: Key, origins: dict[str, tuple[str, str]]
    ) -> None:
        """Append the result of a many-to-one join on `key`, so that later joins can use it."""
        if self.frame.duplicated(list(key)).any():
            self.entity_columns.extend(columns.columns)
        self.frame = pd.concat([self.frame, columns], axis=1)
        self.origins |= origins


class KeyCodes(NamedTuple):
    """An integer for each row of both tables: equal for equal keys, and -1 for a missing key."""

    parent: Array
    side: Array

    @property
    def is_matched(self) -> Array:
        """Whether each parent row has a side row."""
        return np.isin(self.parent, self.side[self.side >= 0])

    @property
    def distinct_count(self) -> int:
        """The number of distinct keys in the side table."""
        return len(pd.unique(self.side[self.side >= 0]))

    @property
    def distinct_fraction(self) -> float:
        """Distinct keys per side row with a key. It is 1 for a many-to-one join."""
        return self.distinct_count / max(int(np.sum(self.side >= 0)), 1)

    @property
    def is_nearly_unique(self) -> bool:
        """Whether few side rows repeat a key."""
        return self.distinct_fraction >= _HIGH_FRACTION

    def combine_with(self, other: KeyCodes) -> KeyCodes:
        """Return the codes of the composite key."""
        first, second = np.concatenate(self), np.concatenate(other)
        is_present = (first >= 0) & (second >= 0)
        codes = np.full(len(first), -1)
        codes[is_present] = pd.factorize((first * (second.max() + 1) + second)[is_present])[0]
        return KeyCodes(*np.split(codes, [len(self.parent)]))


class _Pair(NamedTuple):
    """A parent column and a side column whose names correspond."""

    parent_name: str
    side_name: str
    role: str  # one of `_ROLES`
    codes: KeyCodes


_ROLES = ("id", "generic id", "other", "time")  # in the order in which they may start a key


def encode_key(parent: pd.DataFrame, side: pd.DataFrame, key: Key) -> KeyCodes:
    """Return the codes of `key` in two normalized tables."""
    columns = (concatenate_columns(parent[name], side[key[name]]) for name in key)
    codes = (KeyCodes(*np.split(pd.factorize(column)[0], [len(parent)])) for column in columns)
    return reduce(KeyCodes.combine_with, codes)


def find_keys(parent: Parent, side: pd.DataFrame, side_name: str) -> list[Key]:
    """Find a key among the columns with corresponding names, or else by the values alone.

    Args:
        parent: The table that receives the columns.
        side: The normalized side table.
        side_name: The stem of its file name. `id` in `stores` corresponds to `store_id`.

    Returns:
        No key, one key, or one for each parent column that refers to the side table's rows, such
        as a home team and an away team.
    """
    pairs = list(_pair_columns(parent, side, side_name))
    unmatched = [pair for pair in pairs if not pair.codes.is_matched.any()]
    if any(pair.role == "id" and pair.parent_name == pair.side_name for pair in unmatched):
        return []  # the tables describe different entities, so a shared date is no link
    pairs = [pair for pair in pairs if pair.codes.is_matched.any()]
    pairs.sort(key=lambda pair: (_ROLES.index(pair.role), -pair.codes.distinct_count))
    for first in pairs:
        if _can_start_key(first, side):
            selected = _extend_key(first, pairs, parent.partitions)
            if _is_identifying(selected):
                return [{pair.parent_name: pair.side_name for pair in selected}]
    return _find_keys_by_value(parent.frame, side)


def simplify_name(name: str) -> str:
    """Return a name in lowercase, without separators."""
    return re.sub(r"[\W_]", "", name.casefold())


def _pair_columns(parent: Parent, side: pd.DataFrame, side_name: str) -> Iterator[_Pair]:
    """Yield each side column that may be part of a key, with the parent column of its name."""
    by_name: dict[str, str] = {}
    by_entity: dict[str, str] = {}
    for name in parent.frame.columns:
        table_name, original_name = parent.origins.get(name, (parent.name, name))
        by_name.setdefault(simplify_name(original_name), name)
        for entity in _list_entities(original_name, table_name):
            by_entity.setdefault(entity, name)
    for name in side.columns:
        simple_name = simplify_name(name)
        is_generic = bool(_GENERIC_ID.fullmatch(simple_name))
        matches = [by_entity.get(entity) for entity in _list_entities(name, side_name)]
        matches.insert(len(matches) if is_generic else 0, by_name.get(simple_name))
        parent_name = next(filter(None, matches), None)
        if parent_name is None or _MEASURE.fullmatch(simple_name):
            continue
        column = parent.frame[parent_name]
        if "f" in (column.dtype.kind, side[name].dtype.kind):
            continue
        if is_generic and parent_name == by_name.get(simple_name):
            if _restarts_numbering(column, parent.partitions):
                continue
            role = "generic id"
        elif column.dtype.kind == "M" or split_words(name) & TIME_WORDS:
            role = "time"
        else:
            role = "id" if is_generic or is_id_name(name) else "other"
        yield _Pair(parent_name, name, role, encode_key(parent.frame, side, {parent_name: name}))


def _list_entities(column_name: str, table_name: str) -> list[str]:
    """Return what a column may identify: `store` for `store_id`, and for `id` in `stores`."""
    name = simplify_name(column_name)
    if not _GENERIC_ID.fullmatch(name):
        return [name.removesuffix("id") if is_id_name(column_name) else name]
    plural = simplify_name(table_name)
    forms = [plural, plural.removesuffix("s"), plural.removesuffix("es")]
    return list(filter(None, [*forms, re.sub("ies$", "y", plural)]))


def _restarts_numbering(column: pd.Series, partitions: tuple[slice, ...]) -> bool:
    """Return whether equal values denote different rows in the training and the test table."""
    parts = [column.iloc[rows] for rows in partitions]
    return all(part.is_unique for part in parts) and not column.is_unique


def _can_start_key(pair: _Pair, side: pd.DataFrame) -> bool:
    """Return whether more values match than they would in unrelated tables."""
    if pair.role in ("id", "time"):
        return True
    parent_fraction = pair.codes.is_matched.mean()
    side_fraction = KeyCodes(*reversed(pair.codes)).is_matched.mean()
    if pair.role == "other":
        return bool(max(parent_fraction, side_fraction) >= _MIN_MATCH_FRACTION)
    numbers = pd.to_numeric(side[pair.side_name], errors="coerce").astype(float)
    if not pair.codes.distinct_count >= _MIN_COUNTER_DENSITY * (numbers.max() - numbers.min()):
        return True  # text or sparse integers, which do not match by chance
    # Any two row counters overlap, so these must number nearly the same rows.
    has_repeats = pair.codes.distinct_fraction < 1
    return bool(side_fraction >= _HIGH_FRACTION) and (
        has_repeats or bool(parent_fraction >= _MIN_MATCH_FRACTION)
    )


def _extend_key(first: _Pair, pairs: list[_Pair], partitions: tuple[slice, ...]) -> list[_Pair]:
    """Add columns while they distinguish more side rows, and the parent rows still match."""
    selected, codes = [first], first.codes
    while codes.distinct_fraction < 1:
        extensions = []
        matched_counts = [codes.is_matched[rows].sum() for rows in partitions]
        for pair in pairs:
            extended = codes.combine_with(pair.codes)
            min_fraction = _MIN_MATCH_FRACTION if pair.role == "time" else _HIGH_FRACTION
            # One partition suffices, so that a table of only test rows is recognized as such.
            keeps_matches = any(
                extended.is_matched[rows].sum() >= min_fraction * count > 0
                for rows, count in zip(partitions, matched_counts, strict=True)
            )
            if keeps_matches and extended.distinct_count > codes.distinct_count:
                extensions.append((pair, extended))
        if not extensions:
            break
        pair, codes = max(extensions, key=lambda extension: extension[1].distinct_count)
        selected.append(pair)
    if not codes.is_nearly_unique:  # a shared attribute would only split the groups
        selected = [pair for pair in selected if pair is first or pair.role != "other"]
    distinct_count = _combine_pairs(selected).distinct_count
    for pair in list(selected):  # a later column may determine an earlier one
        others = [other for other in selected if other is not pair]
        if others and _combine_pairs(others).distinct_count == distinct_count:
            selected = others
    return selected


def _is_identifying(pairs: list[_Pair]) -> bool:
    """Return whether a key identifies side rows or entities, and not just a shared category."""
    codes, roles = _combine_pairs(pairs), {pair.role for pair in pairs}
    if codes.distinct_fraction == 1 or roles & {"id", "generic id"}:
        return True
    if roles == {"time"}:  # a calendar may list two holidays on one date
        return codes.distinct_fraction > _MIN_MATCH_FRACTION
    is_generic = all(_GENERIC_ATTRIBUTE.fullmatch(simplify_name(pair.side_name)) for pair in pairs)
    return not is_generic and codes.distinct_count >= _MIN_DISTINCT_COUNT


def _combine_pairs(pairs: list[_Pair]) -> KeyCodes:
    return reduce(KeyCodes.combine_with, (pair.codes for pair in pairs))


def _find_keys_by_value(parent: pd.DataFrame, side: pd.DataFrame) -> list[Key]:
    """Find text columns whose values are nearly all in a unique column of the other table."""
    references = _list_references(parent, side)
    if references:
        return [{name: target} for name, target in references if target == references[0][1]]
    return [{target: name} for name, target in _list_references(side, parent)[:1]]


def _list_references(source: pd.DataFrame, target: pd.DataFrame) -> list[tuple[str, str]]:
    """List the pairs of a foreign key in `source` and the primary key in `target` that it uses."""
    primary_keys = [
        name for name in target.columns if is_text(target[name]) and target[name].is_unique
    ]
    references = []
    for name in source.columns if primary_keys else ():
        if not is_text(source[name]):
            continue
        values = source[name].dropna().drop_duplicates().iloc[:_MAX_SAMPLED_VALUES]
        if len(values) >= _MIN_DISTINCT_COUNT and not values.str.isdigit().all():
            fractions = {key: target[key].isin(values).sum() / len(values) for key in primary_keys}
            references += [(name, key) for key in fractions if fractions[key] >= _HIGH_FRACTION]
    return references
