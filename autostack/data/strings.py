"""Conversion of a column of any dtype to text, and the text operations that all parsers share."""

import ast
import hashlib
import re
import unicodedata
import warnings
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import product
from typing import Any, cast

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api.types import infer_dtype

from autostack.core import Array
from autostack.core.threads import get_core_count
from autostack.data import limits

type Texts = Any  # an Arrow array of strings, which has no type stubs
type LogCallback = Callable[[str], None]

BOOLEAN_TOKENS = (("false", "true"), ("no", "yes"), ("n", "y"), ("0", "1"))
BOOLEAN_VALUES = {token: value for pair in BOOLEAN_TOKENS for value, token in enumerate(pair)}
BOOLEANS = {"false": False, "true": True}
ASCII_PUNCTUATION = str.maketrans("\u2018\u2019\u201c\u201d\u2013\u2014", "''\"\"--")
HASH_PREFIX = "\N{FULLWIDTH NUMBER SIGN}"  # in no category, since NFKC normalization replaces it
MIDNIGHT = " 00:00:00"  # in the text of a timestamp or timedelta, but not in its CSV
SAMPLE_SIZE = 200  # values that rule out a type before the whole column is parsed
# The tokens that pandas reads as missing, so that a file and its dataframe agree, and Excel errors.
MISSING_TOKENS = {"", "na", "n/a", "nan", "-nan", "null", "none", "<na>", "nat", "#n/a", "#na"}
MISSING_TOKENS |= {"#div/0!", "#value!", "#ref!", "#num!", "#null!", "#name?"}
_CASINGS = (product(*zip(token, token.upper(), strict=True)) for token in MISSING_TOKENS)
_MISSING_TEXTS = pa.array({"".join(text) for texts in _CASINGS for text in texts}, "large_string")
_NULL, _EMPTY = pa.scalar(None, pa.large_string()), pa.scalar("", pa.large_string())
_PLACEHOLDER = re.compile(r"(?i)[-?*._\u2013\u2014]+|\\N|[-+]?inf(inity)?")
_MIN_ROWS_FOR_THREADS = 100_000
_INTEGER = re.compile(r"[-+]?\d{1,30}(\.0*)?", re.ASCII)
_NUMBER = re.compile(r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)", re.ASCII | re.IGNORECASE)


def to_raw_texts(column: pd.Series) -> Texts:
    """Convert a column to Arrow strings, without trimming them or detecting missing tokens."""
    if not isinstance(column.dtype, pd.CategoricalDtype) and infer_dtype(column) == "string":
        texts = pa.array(column.array, pa.large_string(), from_pandas=True)
    else:
        indices, distinct = factorize_text(column)
        texts = pa.array(distinct, pa.large_string()).take(indices % len(distinct))
    check_value_sizes(texts, f"Column {column.name!r}")
    return texts


def check_value_sizes(texts: Texts, subject: str = "it") -> None:
    """Raise `InputError` if a text exceeds the size limit. The message starts with `subject`."""
    if texts.get_total_buffer_size() > limits.VALUE_BYTES.maximum:
        limits.check_size(pc.max(pc.binary_length(texts)).as_py() or 0, limits.VALUE_BYTES, subject)


def clean_texts(texts: Texts) -> Texts:
    """Trim whitespace, and replace missing-value tokens with null."""
    texts = pc.utf8_trim_whitespace(texts)
    return pc.if_else(pc.is_in(texts, _MISSING_TEXTS), _NULL, texts)


def to_texts(column: pd.Series) -> Texts:
    """Convert a column to trimmed Arrow strings, with null for a missing value."""
    return clean_texts(to_raw_texts(column))


def dictionary_encode(texts: Texts) -> tuple[Array, Texts]:
    """Return each row's index into the distinct texts, or -1 for null, and those texts."""
    encoded = texts.dictionary_encode()
    encoded = encoded.combine_chunks() if isinstance(encoded, pa.ChunkedArray) else encoded
    indices = encoded.indices.fill_null(-1) if encoded.null_count else encoded.indices
    return indices.to_numpy(), encoded.dictionary


def encode_distinct(raw_texts: Texts) -> tuple[Array, Texts]:
    """Like `dictionary_encode`, but clean the distinct texts and convert full-width digits."""
    indices, texts = dictionary_encode(raw_texts)
    if not to_mask(pc.string_is_ascii(texts)).all():
        is_full_width = match_regex(texts, "[\uff10-\uff19]")
        texts = pc.if_else(is_full_width, pc.utf8_normalize(texts, "NFKC"), texts)
    return indices, clean_texts(texts)


def count_texts(texts: Texts) -> dict[str, int]:
    """Return the row count of each distinct text. Null counts as an empty string."""
    distinct, counts = texts.fill_null("").value_counts().flatten()
    return dict(zip(distinct.to_pylist(), counts.to_pylist(), strict=True))


def sort_by_frequency(counts: dict[str, int]) -> tuple[str, ...]:
    return tuple(sorted(counts, key=lambda text: (-counts[text], text)))


def sample_digit_texts(texts: Texts) -> Texts:
    """Return some trimmed texts with a digit, which show whether a column has numbers or dates."""
    sample = texts[:SAMPLE_SIZE]
    has_digits = match_regex(sample, r"\d")
    if has_digits.sum() < 5 and len(sample.unique()) < 10:  # placeholders may fill the first rows
        has_digits = match_regex(sample := texts.unique(), r"\d")
    return clean_texts(sample.filter(has_digits)[:SAMPLE_SIZE]).drop_null()


def try_cast(texts: Texts, arrow_type: Any) -> Any:
    """Cast raw texts to an Arrow type, or return None if a value that is not missing fails."""
    for prepare in (_mask_empty, clean_texts):
        with suppress(pa.ArrowInvalid):
            if len(texts) > 10 * SAMPLE_SIZE:  # each failure is slow
                prepare(texts[:SAMPLE_SIZE]).cast(arrow_type)
            return prepare(texts).cast(arrow_type)
    return None


def _mask_empty(texts: Texts) -> Texts:
    is_empty = pc.equal(texts, _EMPTY)
    return pc.if_else(is_empty, _NULL, texts) if pc.any(is_empty).as_py() else texts


def to_mask(booleans: Any) -> Array:
    """Convert Arrow booleans to NumPy, with False for null."""
    return np.asarray(booleans.fill_null(fill_value=False) if booleans.null_count else booleans)


def match_regex(texts: Texts, pattern: str) -> Array:
    """Return whether each text contains a match of an RE2 pattern."""
    return to_mask(pc.match_substring_regex(texts, pattern))


def map_columns[In, Out](
    function: Callable[[In], Out], columns: Iterable[In], row_count: int
) -> list[Out]:
    """Apply `function` to each column; in threads for a long table, as Arrow releases the GIL."""
    if row_count < _MIN_ROWS_FOR_THREADS:
        return list(map(function, columns))
    # Libraries that swap the warning filters in two threads at once would leave them changed.
    with warnings.catch_warnings(), ThreadPoolExecutor(get_core_count()) as executor:
        return list(executor.map(function, columns))


def factorize(column: pd.Series) -> tuple[Array, Any]:
    """Call `pd.factorize`, on the string form of unhashable values such as lists."""
    try:
        return pd.factorize(column)
    except TypeError, NotImplementedError:
        return pd.factorize(column.astype(object).map(str, na_action="ignore"))


def factorize_text(column: pd.Series, *, allow_unused: bool = False) -> tuple[Array, list[str]]:
    """Return each row's index into a list of texts. The last, at index -1, is "" for missing.

    With `allow_unused`, the list may have texts that are in no row, which is faster.
    """
    dtype = column.dtype
    max_count = len(column) // 10 if allow_unused else 0  # each unused text costs time too
    if isinstance(dtype, pd.CategoricalDtype) and len(dtype.categories) < max_count:
        indices, distinct = cast(pd.Categorical, column.array).codes, dtype.categories
    else:
        indices, distinct = factorize(column)
    return indices, [*map(format_value, map(restore_integer, distinct.tolist())), ""]


def restore_integer(value: object) -> object:
    """Convert `3.0` to `3`: an integer column becomes float when it gains a missing value."""
    is_integer = type(value) is float and value.is_integer() and abs(value) <= 2**53
    return int(cast(float, value)) if is_integer else value


def format_value(value: object) -> str:
    """Return a value as trimmed NFC text. macOS stores accents as separate characters."""
    return unicodedata.normalize("NFC", str(value).strip())


def decode_bytes_literal(text: str) -> str:
    """Return `good` for `b'good'`, which is the text of a bytes value; other text is unchanged."""
    if text.startswith(("b'", 'b"')) and text[-1] == text[1] and text.count(text[1]) == 2:
        with suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
            return str(ast.literal_eval(text).decode())
    return text


def is_missing(text: str) -> bool:
    return text.lower() in MISSING_TOKENS


def is_placeholder(text: str) -> bool:
    """Return whether a text means missing beside numbers or yes and no: `NA`, `?`, `-` or `inf`."""
    text = decode_bytes_literal(text.strip())
    return is_missing(text) or bool(_PLACEHOLDER.fullmatch(text))


def parse_float(text: str) -> float | None:
    return float(text) if _NUMBER.fullmatch(text) else None


def parse_value(text: str) -> bool | int | float | str:
    """Parse a plain number or boolean, so that `1`, `1.0` and `01` are equal."""
    if _INTEGER.fullmatch(text):
        return int(text.partition(".")[0])
    number = parse_float(text)
    return BOOLEANS.get(text.lower(), text) if number is None else number


def is_numeric(column: pd.Series) -> bool:
    return column.dtype.kind in "iufb"


def count_unparsed(column: pd.Series, values: Array) -> dict[str, int]:
    """Return the row count of each text that is not missing, but is NaN in the parsed `values`."""
    is_nan = np.isnan(values)
    if is_nan.any():
        is_nan &= ~np.asarray(column.array.isna())
    return count_texts(to_texts(column[is_nan]).drop_null()) if is_nan.any() else {}


def cite_value(column: pd.Series, text: str) -> str:
    """Format a value and the number of its first row for a message."""
    texts = pc.utf8_normalize(to_texts(column), "NFKC")  # `text` may be from `encode_distinct`
    index = pc.index(texts, pc.utf8_normalize(text, "NFKC").as_py()).as_py()
    return f"{text[:60]!r} in row {column.attrs.get('autostack.row_offset', 0) + index + 1:,}"


def hash_text(text: str) -> str:
    """Return `HASH_PREFIX` and a 64-bit hash of `text`, to store in place of a rare value."""
    return HASH_PREFIX + hashlib.blake2b(text.encode(errors="replace"), digest_size=8).hexdigest()


def has_digit(text: str) -> bool:
    return any(map(str.isdigit, text))
