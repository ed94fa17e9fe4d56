"""One join of a side table: its plan, and the columns that it adds to any parent rows."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from autostack.competition.aggregation import Cutoff, Summary, compute_summaries
from autostack.competition.join_keys import Key, KeyCodes, encode_key


@dataclass(frozen=True, kw_only=True, eq=False)
class Join:
    """A many-to-one join or, if it has `summaries`, a one-to-many aggregation.

    Attributes:
        table: The normalized side table.
        key: Maps the parent's key columns to those of `table`.
        names: Maps each column of `table`, or each summary's name, to its name in the parent.
        summaries: The statistics of a one-to-many join.
        cutoff: The time columns that exclude later side rows from the statistics, if any.
    """

    table: pd.DataFrame
    key: Key
    names: dict[str, str]
    summaries: list[Summary]
    cutoff: Cutoff | None = None

    @property
    def parent_columns(self) -> list[str]:
        """The parent columns that determine a row's joined values."""
        return [*self.key, *([self.cutoff.parent_column] if self.cutoff else [])]

    def encode_key(self, parent: pd.DataFrame) -> KeyCodes:
        """Return the key codes of normalized parent rows, and of `table`."""
        return encode_key(parent, self.table, self.key)

    def compute_columns(self, parent: pd.DataFrame, codes: KeyCodes) -> pd.DataFrame:
        """Return the joined columns of the rows of `parent`, whose key codes are `codes`."""
        if self.summaries:
            summaries = [summary for summary in self.summaries if summary.name in self.names]
            columns = compute_summaries(parent, self.table, codes, summaries, self.cutoff)
        else:
            rows = self.table[list(self.names)].set_axis(codes.side)[codes.side >= 0]
            columns = rows.reindex(codes.parent).reset_index(drop=True)
        return columns.rename(columns=self.names)

    def format_description(self) -> str:
        """Return the kind of join, its key and its cutoff, as part of a sentence."""
        pairs = (name if name == other else f"{name}={other}" for name, other in self.key.items())
        text = f"{'aggregated by' if self.summaries else 'joined on'} {', '.join(pairs)}"
        other_dtypes = self.table.dtypes.drop(list(self.key.values()))
        if self.cutoff:
            text += f", where its {self.cutoff.side_column} is before {self.cutoff.parent_column}"
        elif self.summaries and any(dtype.kind == "M" for dtype in other_dtypes):
            text += ", without a time cutoff"
        return text


def find_lookup_rows(side: pd.DataFrame, key: Key, codes: KeyCodes) -> pd.DataFrame | None:
    """Return the side table with one row per key, or None if it must be aggregated.

    A few exactly repeated rows are an error in the file. Many are events, which are counted.
    """
    if side.columns.isin(key.values()).all() or not codes.is_nearly_unique:
        return None
    if codes.distinct_fraction == 1:
        return side
    is_kept = ~side.duplicated().to_numpy() & (codes.side >= 0)
    return side[is_kept].reset_index(drop=True) if np.sum(is_kept) == codes.distinct_count else None
