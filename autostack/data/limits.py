"""Limits on the size of a table. Each is checked before the memory that it guards is allocated."""

from typing import NamedTuple

from autostack.core.problem import MAX_CLASS_COUNT
from autostack.errors import InputError


class Limit(NamedTuple):
    """The maximum of a quantity, and its name in error messages."""

    maximum: int
    quantity: str


COLUMNS = Limit(100_000, "columns")
VALUES = Limit(1_000_000_000, "values")
CLASSES = Limit(MAX_CLASS_COUNT, "classes")
VALUE_BYTES = Limit(1_000_000, "bytes in one value")
LINE_BYTES = Limit(16_000_000, "bytes in one line")
UNCOMPRESSED_BYTES = Limit(4_000_000_000, "uncompressed bytes")
SHEET_CELLS = Limit(100_000_000, "cells in one sheet")


def check_size(count: int, limit: Limit, subject: str = "it") -> None:
    """Raise `InputError` if `count` exceeds `limit`. The message starts with `subject`."""
    if count > limit.maximum:
        cause = f"{subject} has too many {limit.quantity}"
        raise InputError(f"{cause}: the limit is {limit.maximum:,}.")
