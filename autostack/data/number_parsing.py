"""Parsing of formatted numbers: `1.234,5`, `($1,200)`, `12 kg`, `1.2M`."""

import re
from collections import Counter
from dataclasses import replace
from decimal import Decimal
from numbers import Real
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api.types import infer_dtype

from autostack.core import Array, record
from autostack.data import file_formats, strings
from autostack.data.file_formats import get_option
from autostack.data.strings import Texts
from autostack.errors import InputError

DETECTION_LIMIT = r"^[<>≤≥]=? ?[-$€£]?[.,]?\d|^\d+\+$"
_MAGNITUDES = {"k": 1e3, "K": 1e3, "m": 1e6, "M": 1e6, "b": 1e9, "B": 1e9, "bn": 1e9}
_SCALE_UNITS = ("%", "k", "K", "M", "B", "bn")  # a bare number may or may not be on this scale
_SYMBOLS = "$€£¥₹₩₽₺₪฿"
_CURRENCY = f"(?:[A-Z]{{0,2}}[{_SYMBOLS}]|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|BRL|kr)"
_UNIT = f"[A-Za-z%°µ{_SYMBOLS}][A-Za-z/²³]{{0,9}}(?: [a-z]{{1,5}})?"
_ACCOUNTING_ZERO = f"^({_CURRENCY})[ \u00a0]*-$|^-[ \u00a0]*({_CURRENCY})$"  # as Excel writes 0
_GROUPING = " '\u2019\u00a0\u202f"
_PADDING = f"-+()\u2212{_GROUPING}"
_DIGITS = rf"\.?\d(?:[{_GROUPING}]?\d|\.)*(?:[eE][-+]?\d+)?"


def _build_pattern(decimal: str, thousands: str) -> str:
    lakhs = r"|[1-9]\d?(?:,\d\d)+,\d{3}" if thousands == "," else ""
    integer = rf"\d+|[1-9]\d{{0,2}}(?:[{thousands}{_GROUPING}]\d{{3}})+{lakhs}"
    digits, space = rf"(?:(?:{integer})(?:[{decimal}]\d*)?|[{decimal}]\d+)", "[ \u00a0\u202f]?"
    scientific = rf"{digits}(?:[eE][-+]?\d+)?"
    money = f"{_CURRENCY}{space}[-(\u2212]?{scientific}(?:{space}(?:{'|'.join(_MAGNITUDES)}))?"
    forms = [scientific, money, f"{digits}{space}{_UNIT}", "(?i:inf|infinity)"]
    return f"^[-+(\u2212]?(?:{'|'.join(forms)})[-)]?$"


_PATTERNS = {".": _build_pattern(".", ","), ",": _build_pattern(",", ".")}  # by decimal separator


class _Affix(NamedTuple):
    sign: int
    currency: str
    suffix: str


@record("number_format")
class NumberFormat:
    """How the training table wrote a numeric column."""

    point_is_decimal: bool = True  # in `1.234`
    comma_is_decimal: bool = False  # in `1,234`
    unit: str = ""
    is_dash_zero: bool = True  # in `$-`; a model of format 1 learned it as missing
    separators: str = ""  # those of "." and "," that occurred
    has_magnitudes: bool = False  # whether `K` and `M` are multipliers, and not units
    is_mixed: bool = False  # whether both decimal separators occurred


def looks_numeric(texts: Texts) -> bool:
    """Return whether most sampled texts with a digit are numbers or limits such as `<20`."""
    sample = strings.sample_digit_texts(texts)
    if len(sample) and strings.try_cast(sample, pa.float64()) is not None:
        return True
    pattern = "|".join([*_PATTERNS.values(), DETECTION_LIMIT])
    return bool(len(sample) and strings.match_regex(sample, pattern).mean() > 0.6)


def are_amounts(texts: set[str]) -> bool:
    """Return whether all texts are numbers without a unit of letters, unlike the class `2B`."""
    array = pa.array(texts, pa.large_string())
    is_number = strings.match_regex(array, "|".join(_PATTERNS.values()))
    return bool((is_number & ~strings.match_regex(array, r"[^eE\PL]|[eE]$")).all())


def detect_file_decimal(frame: pd.DataFrame, delimiter: str) -> str | None:
    """Return the decimal separator that a file's first rows prove, unless they disagree."""
    columns = frame.iloc[: strings.SAMPLE_SIZE, :100].to_numpy(object).T
    values = [[value for value in column if isinstance(value, str)] for column in columns]
    samples = (pa.array(texts, pa.large_string()) for texts in values if "," in "".join(texts))
    if delimiter == "," and not any(map(looks_numeric, samples)):
        return "."
    samples = (pa.array(texts, pa.large_string()) for texts in values)
    numeric = pa.chunked_array(list(filter(looks_numeric, samples)), pa.large_string())
    point, comma = _match_numbers(strings.clean_texts(numeric.unique())).values()
    point_count, comma_count = np.sum(point & ~comma), np.sum(comma & ~point)
    if min(point_count, comma_count) or point_count + comma_count < (1 if delimiter == ";" else 2):
        return None
    return "," if comma_count else "."


def has_numeric_aliases(column: pd.Series) -> bool:
    """Return whether frequent texts differ but are equal as numbers, like `3.1` and `3.10`."""
    sample = None if strings.is_numeric(column) else strings.to_raw_texts(column.iloc[:5_000])
    if sample is None or not strings.match_regex(sample, r"^0\d|[.,]\d+0$").any():
        return False
    counts = strings.count_texts(sample)
    frequent = (text.replace(",", ".") for text, count in counts.items() if count >= 5)
    plain = (text for text in frequent if re.fullmatch(r"\d+(\.\d+)?", text, re.ASCII))
    texts = {re.sub(r"\.0+$", "", text) for text in plain}
    return len(counts) <= 100 and len(set(map(strings.parse_value, texts))) < len(texts)


def parse_numbers(
    column: pd.Series, stored: NumberFormat | None = None, *, check_unit: bool = False
) -> tuple[Array, NumberFormat]:
    """Parse a column to float64, and return it with the `stored` or else the inferred format.

    An unparsable value becomes NaN. So does one in another unit, unless `check_unit` is set.
    """
    column = column.dt.total_seconds() if column.dtype.kind == "m" else column
    preferred = file_formats.get_preferred(column, "decimal")
    has_comma_decimal = (preferred or get_option(column, "file_decimal")) == ","
    number_format = stored or NumberFormat(not has_comma_decimal, has_comma_decimal)
    accepts_bare = number_format.unit not in _SCALE_UNITS
    if accepts_bare and strings.is_numeric(column):
        return column.to_numpy(float, na_value=np.nan), number_format
    if accepts_bare and infer_dtype(column) != "string":  # a float has no ambiguous separator
        objects = column.astype(object)
        is_real = np.array([isinstance(value, Real | Decimal) for value in objects], bool)
        is_typed = objects.notna() & is_real
        if is_typed.any():
            values, parsed = parse_numbers(objects.mask(is_typed), stored, check_unit=check_unit)
            return np.where(is_typed, objects.where(is_typed).astype(float), values), parsed
    texts = strings.to_raw_texts(column)
    for decimal in ".," if accepts_bare else ():
        is_expected = decimal == (preferred or _get_default_decimal(column, decimal, stored))
        if is_expected and (plain := _cast_plain(texts, decimal)) is not None:
            if has_fractions(plain[:10_000]):
                file_formats.track_convention(column, "decimal", decimal)
                inferred = NumberFormat(decimal == ".", decimal == ",", separators=decimal)
                number_format = stored or inferred
            return plain, number_format
    return _parse_formatted(column, texts, stored, check_unit)


def _cast_plain(texts: Texts, decimal: str) -> Array | None:
    """Return floats if no number has grouping, a unit or another separator: the fast path."""
    if decimal == ",":
        if pc.any(pc.match_substring(texts, ".")).as_py():
            return None
        texts = pc.replace_substring(texts, ",", ".")
    numbers = strings.try_cast(texts, pa.float64())
    return None if numbers is None else np.asarray(numbers)


def list_independent_patterns(stored: NumberFormat) -> list[str]:
    """Return patterns of numbers that cannot prove another decimal separator than `stored` has."""
    if stored.point_is_decimal == stored.comma_is_decimal:  # `1.234` and `1,234` imply both
        return []
    return [_PATTERNS["." if stored.point_is_decimal else ","]]


def has_fractions(values: Array) -> bool:
    return bool((np.floor(values) < values).any())


def _match_numbers(texts: Texts) -> dict[str, Array]:
    """Return, for each decimal separator, whether each text is a number with it."""
    return {decimal: strings.match_regex(texts, pattern) for decimal, pattern in _PATTERNS.items()}


def _get_default_decimal(column: pd.Series, char: str, stored: NumberFormat | None) -> str:
    """Return the decimal separator of an ambiguous number that contains `char`; "" if unknown."""
    file_decimal, delimiter = get_option(column, "file_decimal"), get_option(column, "delimiter")
    if stored and (char in stored.separators or delimiter is None):
        is_comma = stored.comma_is_decimal if char == "," else not stored.point_is_decimal
        decimal = "," if is_comma else "."
        return decimal if file_decimal in (None, decimal) else ""
    # Semicolons accompany decimal commas, and a workbook's text may be in any locale.
    is_point = delimiter == "," or (char == "." and delimiter not in (";", ""))
    return file_decimal or ("." if is_point else "")


def _normalize_separators(
    column: pd.Series, texts: Texts, stored: NumberFormat | None
) -> tuple[Texts, NumberFormat]:
    """Return the numbers with a decimal point and no grouping, or null, and their separators."""
    validity = _match_numbers(texts)
    point, comma = validity.values()
    texts = pc.if_else(point | comma, texts, None)
    has = {char: strings.to_mask(pc.match_substring(texts, char)) for char in ".,"}
    point_default, comma_default = (_get_default_decimal(column, char, stored) for char in ".,")
    if not comma_default:
        # `987` beside `1,230`: decimals would be padded with zeros in every value or in none.
        hint = r"[$£]|,\d\d0$" if (point & comma & ~has[","]).any() else "[$£]"
        is_grouped = strings.match_regex(texts.filter(point & has[","]), hint).any()
        comma_default = "." if is_grouped else ""
    defaults = np.where(has[","], comma_default, point_default)
    is_ambiguous = point & comma & (has["."] | has[","])
    readings = file_formats.Readings("decimal", validity, is_ambiguous, defaults, stored is None)
    allow_mixed = stored is None or stored.is_mixed
    decimals = file_formats.resolve_conventions(column, texts, readings, allow_mixed=allow_mixed)
    uses_comma = comma & (~point | (decimals == ","))
    for rows, old, new in [(uses_comma, ".", ""), (uses_comma, ",", "."), (~uses_comma, ",", "")]:
        if (rows & has[old]).any():
            texts = pc.if_else(rows, pc.replace_substring(texts, old, new), texts)
    has_comma_decimal = bool(2 * uses_comma.sum() > np.sum(point | comma))
    return texts, NumberFormat(
        point_is_decimal=not has_comma_decimal,
        comma_is_decimal=has_comma_decimal,
        separators="".join(char for char in has if has[char].any()),
        is_mixed=bool((point & ~comma).any() and (comma & ~point).any()),
    )


def _parse_formatted(
    column: pd.Series, raw_texts: Texts, stored: NumberFormat | None, check_unit: bool
) -> tuple[Array, NumberFormat]:
    """Parse each distinct text once. The arguments and the result are as in `parse_numbers`."""
    indices, texts = strings.encode_distinct(raw_texts)
    if stored is None or stored.is_dash_zero:
        texts = pc.replace_substring_regex(texts, _ACCOUNTING_ZERO, r"\10\2")
    numbers, inferred = _normalize_separators(column, texts, stored)
    is_number = strings.to_mask(numbers.is_valid())
    magnitudes, affix_indices, affixes = _split_affixes(numbers.drop_null())
    number_format = stored or _infer_unit(inferred, affixes, np.bincount(affix_indices))
    factors = np.array([_get_factor(affix, number_format) for affix in affixes])
    values = np.full(len(texts) + 1, np.nan)  # the last is for index -1
    values[:-1][is_number] = np.where(magnitudes == 0, 0, magnitudes * factors[affix_indices])
    for text in texts.filter(is_number & np.isnan(values[:-1])).to_pylist() if check_unit else ():
        if number_format.unit or "%" in text:
            unit = f"the unit {number_format.unit!r}" if number_format.unit else "no unit"
            value = strings.cite_value(column, text)
            raise InputError(f"Column {column.name!r} had {unit} in training, but has {value}.")
    return values[indices], number_format


def _split_affixes(texts: Texts) -> tuple[Array, Array, list[_Affix]]:
    """Return each number's absolute value, the index of its affix, and the distinct affixes."""
    indices, templates = strings.dictionary_encode(pc.replace_substring_regex(texts, _DIGITS, "#"))
    affixes = []
    for template in templates.to_pylist():
        prefix, has_digits, suffix = (part.strip(_PADDING) for part in template.partition("#"))
        sign = -1 if re.search("^[^#]*[-(\u2212]|-$", template) else 1
        singular = suffix.removesuffix("s") if len(suffix) > 2 else suffix
        affixes.append(_Affix(sign, prefix if has_digits else "", singular))  # `inf` has none
    digits = pc.utf8_trim(texts, "".join(set("".join(templates.to_pylist()))))
    digits = pc.replace_substring_regex(digits, f"[{_GROUPING}]", "")
    magnitudes = pc.if_else(pc.equal(digits, ""), "inf", digits).cast(pa.float64())
    return magnitudes.to_numpy(), indices, affixes


def _infer_unit(number_format: NumberFormat, affixes: list[_Affix], counts: Array) -> NumberFormat:
    """Add the most frequent unit to a format. One suffix alone, as in `300K`, is a unit."""
    suffixes = {affix.suffix for affix in affixes}
    is_scaled = suffixes <= {"", *_MAGNITUDES} and not suffixes.isdisjoint("kKM")
    has_magnitudes = is_scaled and len(suffixes) > 1
    units: Counter[str] = Counter()
    for (_, currency, suffix), count in zip(affixes, counts, strict=True):
        units[currency or ("" if has_magnitudes else suffix)] += count
    unit = max(sorted(units), key=units.__getitem__, default="")
    return replace(number_format, unit=unit, has_magnitudes=has_magnitudes)


def _get_factor(affix: _Affix, number_format: NumberFormat) -> float:
    """Return the factor that converts to the column's unit, or NaN if `affix` has another unit."""
    sign, currency, suffix = affix
    expected = number_format.unit
    if suffix in _SCALE_UNITS[1:] and expected in _SCALE_UNITS[1:] and not currency:
        return sign * _MAGNITUDES[suffix] / _MAGNITUDES[expected]
    is_multiplier = suffix in _MAGNITUDES and (currency or number_format.has_magnitudes)
    unit = currency or ("" if is_multiplier else suffix)
    is_bare = not unit and expected not in _SCALE_UNITS
    if unit == expected or is_bare or (not expected and re.fullmatch(_CURRENCY, unit)):
        return sign * (_MAGNITUDES[suffix] if is_multiplier else 1)
    return np.nan
