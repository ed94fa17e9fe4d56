"""Inference of a column's type (its *kind*) from its name and values, and fitting its encoder."""

import re
from collections import Counter

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from autostack.core import Array
from autostack.data import encoders, number_parsing, strings
from autostack.data.categories import CategoricalEncoder, fit_categorical
from autostack.data.column_names import is_id_name, split_words
from autostack.data.encoders import ColumnEncoder, NumericEncoder, UnusedColumn
from autostack.data.number_parsing import DETECTION_LIMIT
from autostack.data.strings import SAMPLE_SIZE, Texts
from autostack.data.text_encoder import UNSPACED_SCRIPTS, fit_text
from autostack.data.value_parsing import ParsedColumn, detect_kinds, parse_column
from autostack.errors import InputError

_PARSED_KINDS = ("number", "code", "date", "time", "duration")
KINDS = (*_PARSED_KINDS, "category", "boolean", "vector", "compound", "text", "id", "ignored")
_MIN_ID_COUNT, _MIN_ID_FRACTION = 30, 0.9  # distinct values, and those per row
_MIN_CODE_COUNT = 20
_SEPARATORS = "/_-|:. "
_MAX_PART_COUNT, _MAX_PART_LEVELS = 5, 100
_INDEX_WORDS = {"key", "index", "row", "rownames", "unnamed"}
_SERIAL_NAME = re.compile(r".+(#|[\s_](no|nr|num|number)\.?)", re.IGNORECASE)  # `Order No.`
_RECORD_WORDS = {"account", "booking", "invoice", "order", "policy", "receipt", "ref", "ticket"}
_CODE_WORDS = {"id", "key", "code", "zip", "zipcode", "postcode", "sku"}
_DATE_WORDS = {"date", "day", "datetime", "timestamp"}
_TIME_WORDS = {"time", "step", "period", "hour", "day", "week", "month", "year", "age"}


def infer_encoder(name: str, column: pd.Series) -> ColumnEncoder:
    """Infer the column's kind, and fit its encoder."""
    is_text = isinstance(column.dtype, pd.StringDtype)  # other vectors are slow to convert to text
    kinds = detect_kinds(column) if is_text else []
    if not kinds and (size := get_vector_size(column, min_size=2)):
        return encoders.VectorEncoder(name, size)
    if not (is_text or column.dtype.kind == "b" or isinstance(column.dtype, pd.CategoricalDtype)):
        kinds = detect_kinds(column)
    if not kinds or not _is_mostly_parsed(parsed := parse_column(column, kinds)):
        return _infer_string_encoder(name, column)
    if parsed.kind == "number":
        return _infer_numeric_encoder(name, column, parsed)
    if np.isnan(parsed.values).all() or np.ptp(parsed.values) == 0:
        return UnusedColumn(name, "constant")
    is_time = parsed.kind == "duration" and parsed.value_format.is_time_of_day
    return _fit_parsed(name, column, parsed._replace(kind="time") if is_time else parsed)


def fit_encoder(name: str, column: pd.Series, user_kind: str) -> ColumnEncoder:
    """Fit the encoder of the kind that the user set."""
    kind, _, argument = user_kind.partition(":")
    encoder: ColumnEncoder | None = None
    match kind:
        case "category":
            encoder = fit_categorical(name, strings.count_texts(strings.to_raw_texts(column)))
        case "text":
            encoder = fit_text(name, column) or UnusedColumn(name, "id")
        case "boolean":
            encoder = encoders.BooleanEncoder(name)
        case "vector" if size := get_vector_size(column):
            encoder = encoders.VectorEncoder(name, size)
        case "compound":
            encoder = _fit_compound(name, column, argument or _SEPARATORS, min_part_count=1)
        case "id" | "ignored":
            encoder = UnusedColumn(name, kind)
        case _ if kind in _PARSED_KINDS:
            parsed = parse_column(column, [user_kind])
            if not (parsed.unparsed and np.isnan(parsed.values).all()):
                encoder = _fit_parsed(name, column, parsed)
    if encoder is None:
        example = "".join(strings.to_texts(column).drop_null()[:1].to_pylist())[:60]
        raise InputError(f"Column {name!r} cannot be read as a {kind}: it has {example!r}.")
    return encoder


def _fit_parsed(name: str, column: pd.Series, parsed: ParsedColumn) -> ColumnEncoder:
    if parsed.kind == "date":
        return encoders.fit_datetime(name, parsed)
    encoder = encoders.fit_numeric(name, parsed, np.unique(parsed.values))
    if _merges_codes(encoder, column, parsed.values):
        return fit_encoder(name, column, "category")
    return encoder


def _merges_codes(encoder: NumericEncoder, column: pd.Series, values: Array) -> bool:
    """Return whether distinct codes are equal in float32. Those of up to 7 digits never are."""
    if encoder.kind != "code" or not (is_large := np.abs(values) >= 1e7).any():
        return False
    codes = column[is_large].drop_duplicates()
    return len(np.unique(encoder.encode(codes)[:, 0].astype(np.float32))) < len(codes)


def get_vector_size(column: pd.Series, min_size: int = 1) -> int:
    """Return the length that nearly all sampled values have as numeric vectors, or else 0."""
    sizes: Counter[int] = Counter()
    for value in column.array[: 10 * SAMPLE_SIZE] if column.dtype.kind == "O" else ():
        if size := len(encoders.parse_vector(value)):
            sizes[size] += 1
        elif not strings.is_missing(str(value).strip()):
            sizes[0] += 1
        if sizes[0] > 3 or sizes.total() == 30:
            break
    size, count = max(sizes.items(), key=lambda item: item[1], default=(0, 0))
    if size < min_size or count < 0.9 * sizes.total():
        return 0
    is_scalar = isinstance(value, str) and detect_kinds(column)  # such as `(2,000.00)`
    return 0 if is_scalar else size


def _is_mostly_parsed(parsed: ParsedColumn) -> bool:
    """Return whether the unparsed texts are exceptions, and the column is not one of codes."""
    has_long_unit = parsed.kind == "number" and len(parsed.value_format.unit) > 3
    if has_long_unit and np.isfinite(parsed.values).sum() < encoders.MIN_PLAINTEXT_ROWS:
        return False  # such as `12 Downing st`, which the saved unit would reveal
    if not parsed.unparsed:
        return True
    values = parsed.values[~np.isnan(parsed.values)]
    distinct_count = len(pd.unique(values))
    texts = [text for text in parsed.unparsed if not re.search(DETECTION_LIMIT, text)]
    code_counts = [parsed.unparsed[text] for text in texts if strings.has_digit(text)]
    has_codes = len(code_counts) >= 5 and sum(code_counts) > 0.02 * len(values)  # `V45` and `250`
    if has_codes and parsed.kind == "number" and 3 * distinct_count < len(values):
        return False
    is_single_row = sum(parsed.unparsed.values()) == 1 and len(values) >= _MIN_ID_COUNT
    return is_single_row or max(len(texts), 1) <= distinct_count / 5


def _infer_numeric_encoder(name: str, column: pd.Series, parsed: ParsedColumn) -> ColumnEncoder:
    levels, kind = np.unique(parsed.values), "number"
    finite = levels[np.isfinite(levels)]
    if len(finite) and not parsed.value_format.unit and not number_parsing.has_fractions(finite):
        kind = _infer_integer_kind(name, finite, int(np.isfinite(parsed.values).sum()))
        # Repeated integers beyond float64 are hashes, unless they are round, as nanoseconds are.
        if kind == "number" and np.abs(finite).max() >= 2**53 and 2 * len(finite) < len(column):
            sample = strings.to_texts(column.iloc[:SAMPLE_SIZE])
            kind = "code" if strings.match_regex(sample, r"^[^eE]*[1-9]([.,]0)?$").any() else kind
    if len(levels) > 1 and split_words(name) & _DATE_WORDS:  # Excel serial numbers, or `20240131`
        extremes = pd.Series([*finite[:SAMPLE_SIZE], *finite[-1:]])
        # Smaller numbers are more often the day counts of R or SAS.
        if len(finite) and finite[0] > 25_000 and not parse_column(extremes, ["date"]).unparsed:
            return fit_encoder(name, column, "date")
    if len(levels) <= 100 and number_parsing.has_numeric_aliases(column):
        return fit_encoder(name, column, "category")
    encoder = encoders.fit_numeric(name, parsed._replace(kind=kind), levels)
    if _merges_codes(encoder, column, parsed.values):
        return _infer_string_encoder(name, column)
    if len(levels) < 2 or kind == "id":
        return UnusedColumn(name, "id" if kind == "id" else "constant")
    return encoder


def _infer_integer_kind(name: str, levels: Array, row_count: int) -> str:
    """A count that never repeats is still a count, so an ID needs its name or a dense range."""
    words = split_words(name)
    if _are_ids(len(levels), row_count):
        density = len(levels) / (levels[-1] / 2 - levels[0] / 2 + 0.5) / 2
        is_measurement = len(name) == 1 or words & _TIME_WORDS
        is_row_number = 0 <= levels[0] <= 1 and density >= _MIN_ID_FRACTION and not is_measurement
        is_serial = not is_measurement and _SERIAL_NAME.fullmatch(name)
        has_hint = words & _INDEX_WORDS or is_id_name(name) or is_serial
        is_certain = "id" in words or (is_serial and words & _RECORD_WORDS)
        is_named = is_certain or (density > 0.2 and has_hint)
        return "id" if is_row_number or is_named else "number"
    # Amounts that are large and yet repeat are round ones.
    has_repeats = _MIN_CODE_COUNT <= len(levels) <= row_count / 3
    is_large = has_repeats and levels[0] >= 0 and 10_000 <= np.median(levels) < 10_000_000
    looks_like_code = is_large and (levels % 5 == 0).mean() < 0.4
    return "code" if looks_like_code or words & _CODE_WORDS else "number"


def _infer_string_encoder(name: str, column: pd.Series) -> ColumnEncoder:
    sample = texts = strings.to_raw_texts(column)
    if len(texts) > 200_000 and len(texts[:SAMPLE_SIZE].unique()) == SAMPLE_SIZE:
        sample = texts.filter(np.random.default_rng(0).random(len(texts), np.float32) < 0.02)
        sample = sample if len(sample.unique()) > 0.9995 * len(sample) else texts  # no repeats
    raw_levels, counts = sample.fill_null("").value_counts().flatten()
    cleaned = strings.clean_texts(raw_levels)
    levels = cleaned.drop_null().unique()
    row_count = pc.sum(counts.filter(cleaned.is_valid())).as_py()
    if len(levels) + bool(cleaned.null_count) < 2:
        return UnusedColumn(name, "constant")
    if all(text.as_py().lower() in strings.BOOLEANS for text in levels):
        return encoders.BooleanEncoder(name)
    if len(levels) >= _MIN_CODE_COUNT and not isinstance(column.dtype, pd.CategoricalDtype):
        unspaced_counts = pc.count_substring_regex(levels[:SAMPLE_SIZE], f"[{UNSPACED_SCRIPTS}]")
        word_count = 1 + np.mean(pc.count_substring(levels, " ").to_numpy())
        word_count += np.mean(unspaced_counts.to_numpy()) / 2
        if word_count >= 3 and len(levels) >= max(_MIN_ID_COUNT, row_count / 10):
            return fit_encoder(name, column, "text")
        has_separator = strings.match_regex(
            levels[:SAMPLE_SIZE], f"[{re.escape(_SEPARATORS)}]"
        ).any()
        if has_separator and (compound := _fit_compound(name, column, _SEPARATORS, 2)):
            return compound
        if _are_ids(len(levels), row_count):
            return fit_encoder(name, column, "text" if word_count > 1.5 else "id")
    pairs = zip(raw_levels.to_pylist(), counts.to_pylist(), strict=True)
    category = fit_categorical(name, dict(pairs))
    return category if len(category.levels) > 1 else UnusedColumn(name, "constant")


def _are_ids(distinct_count: int, row_count: int) -> bool:
    return distinct_count >= max(_MIN_ID_COUNT, _MIN_ID_FRACTION * row_count)


def _fit_compound(
    name: str, column: pd.Series, separators: str, min_part_count: int
) -> encoders.CompoundEncoder | None:
    """Return None unless a separator splits nearly all texts alike, into enough useful parts."""
    texts = strings.to_texts(column)
    present = texts.drop_null()
    for separator in separators if len(present) else ():
        count = int(np.median(pc.count_substring(present[:SAMPLE_SIZE], separator).to_numpy()))
        if not 0 < count < _MAX_PART_COUNT:
            continue
        matching = present.filter(pc.equal(pc.count_substring(present, separator), count))
        if len(matching) < 0.98 * len(present):
            continue
        split = pc.split_pattern(matching, separator)
        parts = tuple(_fit_part(name, pc.list_element(split, index)) for index in range(count + 1))
        is_phrase = separator == " " and not any(isinstance(p, NumericEncoder) for p in parts)
        if sum(map(bool, parts)) >= min_part_count and not (is_phrase and min_part_count > 1):
            is_id = _are_ids(len(present.unique()), len(present))
            whole = None if is_id else fit_categorical(name, strings.count_texts(texts))
            return encoders.CompoundEncoder(name, separator, parts, whole)
    return None


def _fit_part(name: str, texts: Texts) -> NumericEncoder | CategoricalEncoder | None:
    levels = texts.unique()
    if len(levels) < 2 or _are_ids(len(levels), len(texts)):
        return None
    if (numbers := strings.try_cast(levels, "float64")) is not None:
        parsed = ParsedColumn("code", np.unique(numbers), number_parsing.NumberFormat(), {})
        return encoders.fit_numeric(name, parsed, parsed.values)
    is_small = len(levels) <= _MAX_PART_LEVELS
    return fit_categorical(name, strings.count_texts(texts)) if is_small else None
