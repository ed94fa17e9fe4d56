"""Deciding how each side table is joined, in which order, and which ones are left out.

Many-to-one joins come first, because their columns can be the keys of further tables. A table that
links only to an aggregated table is joined to that one before the aggregation.
"""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from autostack.competition import join_leakage
from autostack.competition.aggregation import find_cutoff, plan_summaries
from autostack.competition.join_keys import Key, KeyCodes, Parent, encode_key, find_keys
from autostack.competition.joins import Join, find_lookup_rows
from autostack.competition.side_files import SideFile
from autostack.data import find_column
from autostack.errors import InputError

_MAX_CHAIN_LENGTH = 3  # of aggregations, each of which multiplies the number of columns
_MAX_SUMMARY_COUNT = 200  # per table
_MAX_JOINED_VALUES = 500_000_000  # rows times columns, over all joins of one parent
# Per categorical column. The lower limit applies if a second aggregation multiplies the columns,
# or if the parent has so many rows that more columns could exceed `_MAX_JOINED_VALUES`.
_MAX_LEVEL_COUNT, _REDUCED_LEVEL_COUNT = 32, 8
_MAX_ROWS_FOR_ALL_LEVELS = 250_000
_FUTURE_ROWS_HINT = "To use later rows too, set future_rows (--future-rows)"
_NO_KEY = "it shares no key with the training table. To set one, use side_tables (--side-table)"


@dataclass(frozen=True, kw_only=True)
class JoinPlanner:
    """Plans the joins of the training and test rows, and sets each candidate's `outcome`.

    Attributes:
        root: The normalized training rows, followed by the test rows.
        labels: The targets, which no joined table may reveal.
        reserved_names: The training table's column names.
        timestamp: The column of `root` that the user named as its time, if any.
        uses_future_rows: Whether to aggregate side rows that are later than the parent row.
    """

    root: Parent
    labels: list[join_leakage.Label]
    reserved_names: Collection[str]
    timestamp: str | None
    uses_future_rows: bool

    def plan_joins(self, candidates: list[SideFile]) -> tuple[list[Join], pd.DataFrame]:
        """Return the joins in order, and their columns for the rows of `root`."""
        joins, columns = self._join_candidates(self.root, candidates, depth=1)
        for candidate in candidates:
            candidate.outcome = candidate.outcome or candidate.key_error or _NO_KEY
        return joins, columns

    def _join_candidates(
        self, parent: Parent, candidates: list[SideFile], depth: int
    ) -> tuple[list[Join], pd.DataFrame]:
        """Join to `parent` each candidate without an `outcome` that shares a key with it."""
        joins: list[Join] = []
        joined = parent.frame[[]]
        original_columns = parent.frame.columns

        def add_joins(candidate: SideFile, plans: list[Join]) -> None:
            nonlocal joined
            used_names = {*self.reserved_names, *original_columns, *joined.columns}
            try:
                results = self._run_joins(parent, candidate, plans, used_names)
            except InputError as error:
                candidate.outcome = str(error)
                return
            for join, columns in results:
                joins.append(join)
                joined = pd.concat([joined, columns], axis=1)
                if not join.summaries:
                    origins = {new: (candidate.stem, old) for old, new in join.names.items()}
                    parent.add_columns(columns, join.key, origins)

        deferred: dict[SideFile, list[Key]] = {}
        join_count = -1
        while join_count < len(joins):
            join_count, deferred = len(joins), {}
            for candidate in (candidate for candidate in candidates if not candidate.outcome):
                keys = self._find_keys(parent, candidate)
                if lookups := _plan_lookups(parent, candidate.frame, keys):
                    add_joins(candidate, lookups)
                elif keys:
                    deferred[candidate] = keys

        for candidate, keys in deferred.items():
            unlinked = [other for other in candidates if not (other.outcome or other in deferred)]
            child_columns = candidate.frame[[]]
            if depth < _MAX_CHAIN_LENGTH:
                child_parent = Parent(candidate.frame, candidate.stem)
                _, child_columns = self._join_candidates(child_parent, unlinked, depth + 1)
            plans = [
                self._plan_aggregation(parent, candidate.frame, child_columns, key) for key in keys
            ]
            add_joins(candidate, plans)
            children = [other for other in unlinked if other.is_joined]
            if children and not candidate.is_joined:  # the cause may be in the children alone
                for child in children:
                    child.is_joined = False
                    child.outcome = f"with {candidate.name}, {candidate.outcome}"
                no_columns = candidate.frame[[]]
                plans = [
                    self._plan_aggregation(parent, candidate.frame, no_columns, k) for k in keys
                ]
                add_joins(candidate, plans)
        return joins, joined

    def _find_keys(self, parent: Parent, candidate: SideFile) -> list[Key]:
        """Return the inferred keys, or the user's key if `parent` has its columns."""
        if candidate.key is None:
            return find_keys(parent, candidate.frame, candidate.stem)
        try:
            side_names = [find_column(candidate.frame, n, "key") for n in candidate.key.values()]
            parent_names = [find_column(parent.frame, name, "key") for name in candidate.key]
        except InputError as error:  # a later join may add the column, or another parent have it
            candidate.key_error = candidate.key_error or str(error).rstrip(". ")
            return []
        return [dict(zip(parent_names, side_names, strict=True))]

    def _plan_aggregation(
        self, parent: Parent, side: pd.DataFrame, child_columns: pd.DataFrame, key: Key
    ) -> Join:
        """Plan the summaries of a side table, and of the columns that its children add to it."""
        cutoff = None
        if not self.uses_future_rows:
            # An entity's date, such as the opening date of a store, is not the time of a row.
            excluded = [*self.root.entity_columns, *(key if parent is self.root else ())]
            rows = self.root.frame.drop(columns=excluded)
            cutoff = find_cutoff(rows, side, list(key.values()), self.timestamp)
        table = pd.concat([side, child_columns], axis=1)
        is_reduced = parent is not self.root or len(parent.frame) > _MAX_ROWS_FOR_ALL_LEVELS
        max_level_count = _REDUCED_LEVEL_COUNT if is_reduced else _MAX_LEVEL_COUNT
        summaries = plan_summaries(table, key, cutoff, max_level_count)
        if encode_key(parent.frame, side, key).is_nearly_unique:  # one row has no dispersion
            summaries = [item for item in summaries if item.statistic not in ("min", "std")]
        return Join(table=table, key=key, names={}, summaries=summaries, cutoff=cutoff)

    def _run_joins(
        self, parent: Parent, candidate: SideFile, plans: list[Join], used_names: set[str]
    ) -> list[tuple[Join, pd.DataFrame]]:
        """Name, compute and check the columns of a candidate's joins, and set its `outcome`.

        Raises:
            InputError: The candidate must be left out. The message is the reason.
        """
        results, descriptions = [], []
        for join in plans:
            if join.cutoff and parent is not self.root:
                cause = f"it is linked through {parent.name}, so no time cutoff can be applied"
                raise InputError(f"{cause}. {_FUTURE_ROWS_HINT}")
            codes = join.encode_key(parent.frame)
            if join.summaries and not join.cutoff and len(candidate.files) > 1:
                train_codes, test_codes = np.split(codes.side, [candidate.first_row_count])
                if np.isin(train_codes[train_codes >= 0], test_codes).any():
                    raise InputError(f"its files have different rows for one {list(join.key)}")
            prefix = ".".join([candidate.stem, *(join.key if len(plans) > 1 else ())])
            join = _name_columns(join, prefix, used_names)
            if len(parent.frame) * len(used_names) > _MAX_JOINED_VALUES:
                raise InputError(f"the joined table would exceed {_MAX_JOINED_VALUES:,} values")
            columns = join.compute_columns(parent.frame, codes)
            notes = []
            if len(join.summaries) > _MAX_SUMMARY_COUNT:
                notes.append(f"the first {_MAX_SUMMARY_COUNT} of {len(join.summaries)} summaries")
            if parent is self.root:
                one_sided = self._check_join(join, codes, columns)
                columns = columns.drop(columns=one_sided)
                if one_sided:
                    notes.append(f"without {one_sided[:5]}, which only training or test rows have")
            columns = columns.drop(columns=_find_redundant_columns(join, parent.frame, columns))
            if columns.empty:
                raise InputError(f"{join.format_description()}, it adds no usable column")
            join = replace(join, names={k: v for k, v in join.names.items() if v in columns})
            results.append((join, columns))
            notes += _describe_omitted_levels(join)
            match_fraction = codes.is_matched.mean()
            notes[:0] = [
                f"{columns.shape[1]} column{'s' * (columns.shape[1] > 1)}",
                f"{match_fraction:.0%} of the rows{parent.name and ' of '}{parent.name} match",
            ]
            descriptions.append(f"{join.format_description()} ({'; '.join(notes)})")
        candidate.outcome, candidate.is_joined = ", and ".join(descriptions), True
        return results

    def _check_join(self, join: Join, codes: KeyCodes, columns: pd.DataFrame) -> list[str]:
        """Raise `InputError` if a join reveals a target. Return its one-sided columns."""
        training_count = self.root.partitions[0].stop
        join_leakage.check_coverage(join, codes, training_count)
        if join.cutoff and not columns.iloc[:training_count, 0].any():
            cause = f"no {join.cutoff.side_column} is before a row's {join.cutoff.parent_column}"
            raise InputError(f"{cause}. {_FUTURE_ROWS_HINT}")
        join_leakage.check_leakage(join, codes, columns, self.labels)
        keys = self.root.frame[join.parent_columns]
        return join_leakage.find_one_sided_columns(columns, keys, training_count)


def _plan_lookups(parent: Parent, side: pd.DataFrame, keys: list[Key]) -> list[Join]:
    """Return a many-to-one join for each key, or none if the side table must be aggregated."""
    joins = []
    for key in keys:
        table = find_lookup_rows(side, key, encode_key(parent.frame, side, key))
        if table is None:
            return []
        joins.append(Join(table=table, key=key, names={}, summaries=[]))
    return joins


def _name_columns(join: Join, prefix: str, used_names: set[str]) -> Join:
    """Give each output column a prefixed name that is not in `used_names`, and add it to those."""
    summary_names = [summary.name for summary in join.summaries[:_MAX_SUMMARY_COUNT]]
    names = {}
    for name in summary_names or join.table.columns.drop(list(join.key.values())):
        new_name = f"{prefix}.{name}"
        while new_name in used_names:
            new_name += "_"
        used_names.add(new_name)
        names[name] = new_name
    return replace(join, names=names)


def _describe_omitted_levels(join: Join) -> list[str]:
    """Return a note on each categorical column of which only some values have a joined column."""
    summaries = (item for item in join.summaries if item.name in join.names)
    counts = Counter(item.column for item in summaries if item.statistic == "fraction")
    return [
        f"fractions for {count} of the {level_count:,} values of {name}"
        for name, count in counts.items()
        if count < (level_count := join.table[name].nunique())
    ]


def _find_redundant_columns(join: Join, parent: pd.DataFrame, columns: pd.DataFrame) -> list[str]:
    """Name the joined columns that are empty, or repeat the parent's column of the same name."""
    redundant = []
    for name, new_name in join.names.items():
        if new_name in columns:
            values = columns[new_name].dropna()
            if values.empty or (name in parent and values.equals(parent[name][values.index])):
                redundant.append(new_name)
    return redundant
