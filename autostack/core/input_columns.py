"""The columns of the dataframe that a user's scikit-learn estimator receives.

A feature matrix is sorted by column name, holds only float32, and has no names. An `InputColumn`
converts one of its columns back to the user's name, unit and category values.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from autostack.core.records import Array, record

if TYPE_CHECKING:
    import pandas as pd


@record("input_column")
class InputColumn:
    """One column of an estimator's `X`: by default `offset + scale * value`.

    Attributes:
        name: Its name in the dataframe.
        index: Its index in the feature matrix, or None for a constant column of `offset`.
        source: The name of the user's column that it is computed from, or None for another input,
            such as a lower layer's prediction. It differs from `name` in a derived column.
        offset: Added to the scaled value.
        scale: Multiplies the value.
        fill_value: Replaces NaN before any other conversion. None keeps NaN.
        levels: For a categorical column, the string of each code; "" means missing.
        dtype: Its pandas dtype: "str" or "category" if there are `levels`, and otherwise numeric.
    """

    name: str
    index: int | None
    source: str | None = None
    offset: float = 0.0
    scale: float = 1.0
    fill_value: float | None = None
    levels: tuple[str, ...] = ()
    dtype: str = "float64"

    @property
    def is_original(self) -> bool:
        """Whether it stands for a column of the user's table, at that column's position."""
        return self.name == self.source

    def read_values(self, values: Array) -> Any:
        """Compute the column.

        Args:
            values: The feature matrix's values. Shape (rows, columns).

        Returns:
            A NumPy or pandas array. Shape (rows,).
        """
        import pandas as pd  # slow to import, and a worker needs it only for an estimator

        column = np.zeros(len(values)) if self.index is None else values[:, self.index]
        if self.fill_value is not None:
            column = np.where(np.isnan(column), self.fill_value, column)
        if not self.levels:
            return (self.offset + self.scale * column.astype(float)).astype(self.dtype)
        levels = pd.Series([level or None for level in self.levels], dtype=self.dtype).array
        return levels.take(np.nan_to_num(column, nan=-1).astype(np.intp), allow_fill=True)


def build_frame(columns: Sequence[InputColumn], values: Array) -> pd.DataFrame:
    """Build an estimator's `X`.

    Args:
        columns: Its columns, which have distinct names.
        values: The feature matrix's values. Shape (rows, columns).

    Returns:
        A new dataframe.
    """
    import pandas as pd

    return pd.DataFrame({column.name: column.read_values(values) for column in columns})
