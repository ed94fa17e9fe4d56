"""The rule for values with two readings, such as `1,234` and `01/02/2024`.

A *convention* is a decimal separator or a date order. A value *proves* a convention if it is valid
under that one only, as `13/01/2024` is. A file's options reach its columns in their `attrs`.
"""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from autostack.core import Array
from autostack.data import strings
from autostack.data.strings import Texts
from autostack.errors import InputError, logger

_PREFIX = "autostack."
# A column is mixed if one convention has more than this ratio of the other's proofs.
_MAX_OUTLIER_RATIO, _MAX_ALLOWED_MIXED_RATIO = 0.05, 0.5
_MIN_FILE_PROOFS, _MIN_FRAME_PROOFS = 2, 5  # to override training; a file has a single writer
_SUBJECTS = {"decimal": "decimal separator", "date_order": "day/month order"}
_KINDS = {"decimal": "'number:,' or 'number:.'", "date_order": "'date:%d/%m/%Y' or 'date:%m/%d/%Y'"}


class Readings(NamedTuple):
    """How a column's distinct texts can be read. Each array has one element for each text."""

    option_name: str  # the `File` option that sets the convention
    validity: dict[str, Array]  # whether it is valid, for each of the two conventions
    is_ambiguous: Array  # whether it has two different readings
    defaults: Array  # the convention that training or the file type implies, or ""
    is_training: bool


class ChunkConventions(dict[Any, str]):
    """Each column's convention in the earlier chunks of a file. Copies of `attrs` share it."""

    def __deepcopy__(self, memo: object) -> Self:
        return self


def get_option(table: pd.DataFrame | pd.Series, name: str) -> Any:
    """Return an option of the file that a dataframe or column was read from, or None."""
    return table.attrs.get(_PREFIX + name)


def set_options[Table: (pd.DataFrame, pd.Series)](table: Table, **options: object) -> Table:
    """Return a shallow copy of `table` that has those of `options` which are not None."""
    table = table.copy(deep=False)
    table.attrs |= {_PREFIX + name: value for name, value in options.items() if value is not None}
    return table


def mask_values(column: pd.Series, na_values: Sequence[str]) -> pd.Series:
    """Replace the values in `na_values` with missing ones.

    `999` also matches `999.0` and `999,0`, but not `999,000` unless the file has decimal commas.
    """
    if not na_values:
        return column
    decimal = get_option(column, "decimal") or get_option(column, "file_decimal")

    def get_key(text: str) -> str:
        return text if is_whole_thousands(text, decimal) else normalize_na_value(text)

    missing_keys = set(map(get_key, na_values))
    indices, texts = strings.factorize_text(column)
    is_missing = np.array([get_key(text) in missing_keys for text in texts])[indices]
    keeps_digits = column.dtype.kind in "iu" and is_missing.any()  # NaN would make it float
    return (column.convert_dtypes() if keeps_digits else column).mask(is_missing)


def is_whole_thousands(text: str, decimal: str | None = None) -> bool:
    """Return whether `text` is a number such as `999,000`, whose zeros are not decimals."""
    return bool(re.fullmatch(rf"-?[1-9]\d{{0,2}}[{'.' if decimal == ',' else ','}]000", text))


def normalize_na_value(text: str) -> str:
    text = strings.format_value(text).replace(",", ".")
    return re.sub(r"(?<=\d)\.0+$", "", text).removesuffix(strings.MIDNIGHT)


def get_preferred(column: pd.Series, option_name: str) -> Any:
    """Return the convention that the user set, or else that of the file's earlier chunks."""
    return get_option(column, option_name) or (get_option(column, "chunks") or {}).get(column.name)


def track_convention(column: pd.Series, option_name: str, convention: str) -> None:
    """Record the convention of a chunk, and check that the earlier chunks had the same."""
    chunks = None if get_option(column, option_name) else get_option(column, "chunks")
    if chunks is not None and chunks.setdefault(column.name, convention) != convention:
        cause = f"The {_SUBJECTS[option_name]} of {column.name!r} differs from earlier rows."
        raise InputError(f"{cause} {_suggest_option(option_name)}")


def resolve_conventions(
    column: pd.Series, texts: Texts, readings: Readings, *, allow_mixed: bool = False
) -> Array:
    """Return the convention by which to read each of a column's distinct `texts`, if ambiguous.

    It is the file's option or else the default, unless enough values prove the other convention.
    With `allow_mixed`, proofs of both are an error only if they leave a value in doubt.
    """
    name, validity, is_ambiguous, defaults, is_training = readings
    has_one_reading = np.logical_xor(*validity.values())
    proofs = {convention: is_valid & has_one_reading for convention, is_valid in validity.items()}
    minority, majority = sorted(proofs, key=lambda convention: proofs[convention].sum())
    minority_count, majority_count = int(proofs[minority].sum()), int(proofs[majority].sum())
    option, is_file = get_option(column, name), get_option(column, "delimiter") is not None

    def report_value(mask: Array, cause: str, *, is_error: bool) -> None:
        value = strings.cite_value(column, texts[mask.argmax()].as_py())
        message = f"Column {column.name!r} has {value}, {cause} {_SUBJECTS[name]}."
        if is_error:
            raise InputError(f"{message} {_suggest_option(name)}")
        logger.warning("%s It does not change how the other values are read.", message)

    if minority_count and not option and (is_ambiguous.any() or not allow_mixed):
        example = strings.cite_value(column, texts[proofs[majority].argmax()].as_py())
        max_ratio = _MAX_ALLOWED_MIXED_RATIO if allow_mixed else _MAX_OUTLIER_RATIO
        is_mixed = minority_count > max_ratio * majority_count
        report_value(proofs[minority], f"and {example} with another", is_error=is_mixed)
    preferred = get_preferred(column, name)
    conventions = np.full(len(texts), preferred) if preferred else defaults
    min_count = _MIN_FILE_PROOFS if is_file else _MIN_FRAME_PROOFS
    min_count = 1 if is_training and not option else min_count
    if majority_count >= min_count and not (option and minority_count):
        conventions = np.full(len(texts), majority)
    elif majority_count:
        if majority_count > 1:  # one value never decides another
            conventions = np.where(conventions == "", majority, conventions)
        if (is_ambiguous & ~np.isin(conventions, [majority, ""])).any():
            is_error = not option and (is_file or majority_count > 1)
            report_value(proofs[majority], "which contradicts the expected", is_error=is_error)
    if (is_undecided := is_ambiguous & (conventions == "")).any():
        report_value(is_undecided, "and too few values show its", is_error=True)
    if is_ambiguous.any():
        track_convention(column, name, str(conventions[is_ambiguous][0]))
    elif majority_count:
        track_convention(column, name, majority)
    return conventions


def _suggest_option(name: str) -> str:
    option = f"the file's {name} (--{name.replace('_', '-')})"
    conversion = "write the dates as ISO 8601" if name == "date_order" else "convert the column"
    return f"Set {option}, {conversion}, or fit with the kind {_KINDS[name]} (column_kinds)."
