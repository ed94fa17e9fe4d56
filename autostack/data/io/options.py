"""A table file's path and parsing options."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real

from autostack.errors import InputError


@dataclass(frozen=True)
class File:
    """The path of a table, with options for what its content leaves ambiguous.

    Attributes:
        delimiter: The character between fields.
        encoding: The name of a Python codec, such as `cp1251`.
        decimal: The decimal separator, `.` or `,`.
        header_line: The line, or the sheet's row, that holds the column names, counted from 1.
        sheet: A sheet's name, or its number counted from 1.
        date_order: `dmy` or `mdy`, for ambiguous dates such as `01/02/2024`.
        header: False if there are no column names. The columns are then "0", "1" and so on.
        na_values: One or more additional values that denote a missing value.
        quoting: True if a quoted field may always span lines, False if quotes are literal text.
    """

    path: str | os.PathLike[str]
    delimiter: str | None = None
    encoding: str | None = None
    decimal: str | None = None
    header_line: int | None = None
    sheet: str | int | None = None
    date_order: str | None = None
    header: bool = True
    na_values: Sequence[str] = ()
    quoting: bool | None = None

    def __post_init__(self) -> None:
        is_scalar = isinstance(self.na_values, str | Real)
        na_values = [self.na_values] if is_scalar else self.na_values or ()
        object.__setattr__(self, "na_values", tuple(map(str, na_values)))
        if self.delimiter in ("tab", r"\t"):  # a tab is hard to type in a shell
            object.__setattr__(self, "delimiter", "\t")
        if self.delimiter is not None and len(self.delimiter.encode()) != 1:
            raise InputError(f"delimiter must be one ASCII character, not {self.delimiter!r}.")
        if self.decimal not in (None, ".", ","):
            raise InputError(f"decimal must be '.' or ',', not {self.decimal!r}.")
        if self.date_order not in (None, "dmy", "mdy"):
            raise InputError(f"date_order must be 'dmy' or 'mdy', not {self.date_order!r}.")
        if self.header_line is not None and self.header_line < 1:
            raise InputError(f"header_line must be 1 or more; got {self.header_line}.")

    def __fspath__(self) -> str:
        return os.fspath(self.path)
