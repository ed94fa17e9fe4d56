"""Parsing of dates and timestamps, to seconds since 1970 in UTC.

A text is split into its day, time and zone. `strptime` then parses the distinct days.
"""

import calendar
import re
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from email.utils import parsedate_tz
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from autostack.core import Array, get_strided_rows, record
from autostack.data import file_formats, strings
from autostack.data.duration_parsing import DAY_SECONDS
from autostack.data.strings import Texts
from autostack.errors import InputError

CALENDAR_PARTS = ("year", "month", "day", "weekday", "day_of_year", "hour")
_ISO = "%Y-%m-%d"
# A day, then optionally a time, a fraction, AM or PM, a zone, a comment, and the year of `ctime`.
_TIMESTAMP = (
    r"^(?P<day>.+?)(?:(?:T|,? +(?:at )?|[:_-])(?P<hour>[01]?\d|2[0-4])[:.](?P<minute>[0-5]\d)"
    r"(?:[:.](?P<second>[0-5]\d|60)(?:[.,:](?P<fraction>\d+))?)?"
    r"[ \x{202f}]?(?:(?P<half>[AaPp])\.?[Mm]\.?)? ?"
    r"(?P<zone>(?:UTC|GMT)?[-+]\d\d?(?::?\d\d)?|[A-Z]{1,4})?"
    r"(?: \([A-Za-z ]+\))?(?P<year> \d{4})?)?$"
)
_TIMESTAMP_REWRITES = (
    (r"^\[(.*)\]$|^(.*)\[[\w/]+\]$|^(.* [-+]\d{4}) [A-Z]+$", r"\1\2\3"),  # Apache, Java and Go
    (r"(?:^((?:19|20)\d{6})|(\d)T)(\d\d)(\d\d)(\d\d)", r"\1\2T\3:\4:\5"),  # compact ISO
    (r"(\dT\d\d)(\d\d)", r"\1:\2"),
    (r"^([A-Z][a-z][a-z] +\d\d?) (\d\d:\d\d:\d\d)$", r"\1 {year} \2"),  # syslog has no year
)
# Their abbreviations are converted, as are those of RFC 2822. Others, such as IST, are ambiguous.
_ZONES = ["Europe/" + city for city in ("Paris", "London", "Lisbon", "Athens", "Moscow")]
_ZONES += ["Asia/Tokyo", "Asia/Seoul", "Asia/Hong_Kong", "Australia/Sydney", "Pacific/Auckland"]
_NUMERIC_DAY = re.compile(r"\d+([-/.]) ?\d+\1 ?\d+\.?|\d+[-/]\d+|\d+年\d+月\d+日", re.ASCII)
_SHORT_DAY = re.compile(r"(\d\d)([-/.])(\d\d)\2(\d\d)\b", re.ASCII)
_COMPACT_DAY = re.compile(r"((?:19|20)\d\d)(\d\d)(\d\d)(?:\.0)?", re.ASCII)
_EXCEL_SERIAL = re.compile(r"[1-7]\d{4}(\.\d+)?", re.ASCII)
_EXCEL_EPOCH_DAYS = 25_569  # the serial number of 1970-01-01
_WEEKDAY_OR_ORDINAL = re.compile(
    r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? |(?<=\d)(st|nd|rd|th)\b( of)?"
)
_MONTHS = {name: name[:3] for name in ["sept", *(month.name.lower() for month in calendar.Month)]}
_DAY_FORMATS = ["%Y/%m/%d", "%Y/%b/%d", "%Y/%m", "%m/%Y", "%b/%Y"]
_DAY_FORMATS += [f"{day}/{year}" for day in ("%d/%m", "%d/%b", "%b/%d") for year in ("%Y", "%y")]
# A day's *shape* tells its fields apart only by length: `%Y` has four digits, and `n` has fewer.
_FORMATS_BY_SHAPE = {re.sub("%[dmy]", "n", day_format): day_format for day_format in _DAY_FORMATS}
_ORDERED_FORMAT = re.compile(r"%[dm]\W%[dm]\W%[Yy]")
_FIELD_PATTERNS = {"%d": r"\d\d?", "%m": "(?:0?[1-9]|1[0-2])", "%Y": r"(?:\d\d|[12]\d{3})"}
_OPTIONAL_TIME = r"(?:[T ]\d\d?:\d\d(?::\d\d(?:\.\d{1,6})?)?(?: [AP]M)?(?:Z|[-+]\d\d:\d\d)?)?"
_YEAR_SECONDS = 365.25 * DAY_SECONDS


@record("date_format")
class DateFormat:
    """How the training table wrote a date column."""

    day_format: str = _ISO  # in the syntax of `strptime`
    time_zone: str = "UTC"  # of a value that states none; "" if training had several UTC offsets
    origin: float | None = None  # a two-digit year is the one nearest to this time


class _TimestampParts(NamedTuple):
    days: Texts
    times: Array  # seconds since midnight
    offsets: Array  # seconds from UTC; NaN if the zone is absent or unknown
    zones: Texts


def looks_like_dates(sample: Texts) -> bool:
    """Return whether most of `sample_digit_texts` are dates. Plain numbers do not count."""
    sample = pc.replace_substring_regex(sample[:40], r"^\d+(\.\d*)?$", "-")
    days = _split_timestamps(sample).days.fill_null("").to_pylist()
    return bool(np.isfinite(np.fmax(*_parse_days(days, DateFormat()))).mean() > 0.5)


def infer_dates(column: pd.Series, day_format: str = "") -> tuple[Array, DateFormat]:
    """Parse a training column and infer its format, given the user's `day_format` if any."""
    column = file_formats.set_options(column, date_order=_get_order(day_format) or None)
    sample = column.iloc[get_strided_rows(len(column), strings.SAMPLE_SIZE)]
    if not (day_format or file_formats.get_option(column, "date_order")):
        day_format = _detect_year_first(sample)
    initial = DateFormat(day_format or _ISO, _infer_zone(sample))
    seconds, inferred = parse_dates(column, initial, is_training=True)
    return seconds, replace(inferred, day_format=day_format or inferred.day_format)


def _detect_year_first(column: pd.Series) -> str:
    """Return the format of dates like `23-01-16` if their last field varies as a day does."""
    texts = strings.to_texts(column).drop_null().to_pylist()
    matches = list(filter(None, map(_SHORT_DAY.match, texts)))
    first, middle, last = ({int(match[group]) for match in matches} for group in (1, 3, 4))
    if not (len(last) > len(first) and min(last) >= 1 and 28 < max(last) <= 31):
        return ""
    # The years up to 2031 vary in that way too, as in `03/25/30` and `03/01/30`.
    has_months = np.mean([int(match[3]) <= 12 for match in matches]) > 0.9
    has_month_starts = first == {1} or (middle == {1} and len(first) > 1 and max(first) <= 12)
    # Days of several months would include one of the first week, or only the months' ends.
    is_range = len(middle) > 3 and 7 < min(last) < 28 and len(last) > max(last) - min(last)
    is_year_first = has_months and not (has_month_starts or is_range)
    return matches[0][2].join(["%y", "%m", "%d"]) if is_year_first else ""


def _infer_zone(column: pd.Series) -> str:
    if column.dtype.kind == "M":
        return getattr(pa.array(column).type, "tz", None) or "UTC"
    offsets = _split_timestamps(strings.sample_digit_texts(strings.to_raw_texts(column))).offsets
    if np.isnan(offsets).any() or not offsets.any():
        return "UTC"
    sign = "-" if offsets[0] < 0 else "+"
    return "" if np.ptp(offsets) else f"{sign}{pd.Timestamp(abs(offsets[0]), unit='s'):%H:%M}"


def parse_dates(
    column: pd.Series, stored: DateFormat, *, is_training: bool = False
) -> tuple[Array, DateFormat]:
    """Parse a column to seconds or NaN, and return it with the format that it has."""
    if column.dtype.kind == "M":
        instants = pa.array(column)
    elif (instants := _cast_iso(texts := strings.to_raw_texts(column), stored)) is None:
        indices, texts = strings.encode_distinct(texts)
        seconds, stored = _parse_texts(column, texts, stored, is_training)
        return np.append(seconds, np.nan)[indices], stored
    seconds = _to_seconds(instants.to_numpy(zero_copy_only=False))
    is_aware = getattr(instants.type, "tz", None)
    return seconds if is_aware else _convert_to_utc(column, seconds, stored.time_zone), stored


def _cast_iso(texts: Texts, stored: DateFormat) -> Any:
    """Return Arrow timestamps if all texts are in ISO 8601, which is the fast path; else None."""
    sample = texts[: strings.SAMPLE_SIZE].to_pylist()
    may_be_iso = any(text and text[4:5] == "-" for text in sample)
    zones = (None, "UTC") if may_be_iso and not stored.day_format.startswith("%Y-%d") else ()
    casts = (strings.try_cast(texts, pa.timestamp("us", zone)) for zone in zones)
    return next((instants for instants in casts if instants is not None), None)


def _parse_texts(
    column: pd.Series, texts: Texts, stored: DateFormat, is_training: bool
) -> tuple[Array, DateFormat]:
    days, times, offsets, zones = _split_timestamps(texts, stored.origin)
    is_unknown_zone = np.isnan(offsets) & strings.match_regex(zones, ".")
    if is_unknown_zone.any() and np.isfinite(offsets).any():
        value = strings.cite_value(column, texts[is_unknown_zone.argmax()].as_py())
        cause = f"Column {column.name!r} has {value}, whose time zone is unknown, and other zones"
        raise InputError(f"{cause}. Replace the abbreviation with a UTC offset, such as +05:30.")
    indices, days = strings.dictionary_encode(days)
    day_first, month_first = _parse_days(days.to_pylist(), stored)
    has_points = strings.to_mask(pc.match_substring(days, "."))
    # Days are numbered in order of appearance, so this finds the first text of each.
    examples = texts.take(np.maximum.accumulate(indices).searchsorted(np.arange(len(days))))
    orders = np.full(len(days), "", "U3")
    # An order holds for one notation only, and by default points imply day-first dates.
    for uses_points in set(has_points):
        rows = has_points == uses_points
        order = _get_order(stored.day_format) if uses_points == ("." in stored.day_format) else ""
        defaults = np.full(rows.sum(), order or ("dmy" if uses_points else ""))
        validity = {"dmy": np.isfinite(day_first[rows]), "mdy": np.isfinite(month_first[rows])}
        is_ambiguous = np.abs(day_first - month_first)[rows] > 0
        readings = file_formats.Readings(
            "date_order", validity, is_ambiguous, defaults, is_training
        )
        orders[rows] = file_formats.resolve_conventions(column, examples.filter(rows), readings)
    is_month_first = np.isfinite(month_first) & (np.isnan(day_first) | (orders == "mdy"))
    seconds = np.append(np.where(is_month_first, month_first, day_first), np.nan)[indices] + times
    naive = _convert_to_utc(column, np.where(np.isnan(offsets), seconds, np.nan), stored.time_zone)
    if (is_ordered := (day_first != month_first) & (orders != "")).any():
        day_format = "%m/%d/%Y" if is_month_first[is_ordered].mean() > 0.5 else "%d/%m/%Y"
        separator = "." if has_points.mean() > 0.5 else "/"
        stored = replace(stored, day_format=day_format.replace("/", separator))
    return np.where(np.isnan(offsets), naive, seconds - offsets), stored


def list_independent_patterns(stored: DateFormat) -> list[str]:
    """Return patterns of common timestamps that cannot prove another order than `stored` has."""
    days = [r"[12]\d{3}-\d\d-\d\d"]
    if match := re.fullmatch(r"(%d|%m)([./])(%d|%m)\2(%Y)", stored.day_format):
        separator = r"\." if match[2] == "." else "[-/]"
        days.append(separator.join(_FIELD_PATTERNS[field] for field in match.group(1, 3, 4)))
    return [day + _OPTIONAL_TIME for day in days]


def to_local_seconds(seconds: Array, time_zone: str) -> Array:
    """Convert UTC to the wall-clock time of a `DateFormat.time_zone`."""
    if time_zone in ("UTC", ""):
        return seconds
    times = _to_datetimes(seconds)
    local_times = times.tz_localize("UTC").tz_convert(time_zone).tz_localize(None)
    return np.asarray(seconds + (local_times - times).total_seconds())


def _to_datetimes(seconds: Array) -> pd.DatetimeIndex:
    """Convert to the nearest time that has zone rules, which a date such as 9999-12-31 lacks."""
    return pd.to_datetime(np.floor(seconds).clip(-9e9, 9e9), unit="s")


def compute_calendar_parts(seconds: Array) -> Array:
    """Return a column for each of `CALENDAR_PARTS`. pandas' `.dt` is too slow for single rows."""
    is_missing = np.isnan(seconds)
    days = (np.where(is_missing, 0, seconds) // DAY_SECONDS).astype(np.int64).astype("M8[D]")
    months, years = days.astype("M8[M]"), days.astype("M8[Y]")
    counts = [years, months - years, days - months, days, days - years]
    hours = seconds % DAY_SECONDS / 3600
    parts = np.column_stack([*(count.astype(np.int64) for count in counts), hours])
    parts[:, 3] = (parts[:, 3] + 3) % 7  # 1970 began on a Thursday
    parts[is_missing] = np.nan
    return parts


def _get_order(day_format: str) -> str:
    return ("dmy" if day_format[1] == "d" else "mdy") if _ORDERED_FORMAT.match(day_format) else ""


def _split_timestamps(texts: Texts, origin: float | None = None) -> _TimestampParts:
    if strings.match_regex(texts, "|".join(pattern for pattern, _ in _TIMESTAMP_REWRITES)).any():
        year = 2000 if origin is None else pd.Timestamp(origin, unit="s").year
        for pattern, template in _TIMESTAMP_REWRITES:
            texts = pc.replace_substring_regex(texts, pattern, template.format(year=year))
    parts = pc.extract_regex(texts.cast(pa.string()), _TIMESTAMP)
    day, hour, minute, second, fraction, half, zone, year = parts.flatten()
    hours, minutes, seconds, fractions = (
        np.asarray(pc.utf8_replace_slice(digits, 0, 0, prefix).cast(pa.float64()))
        for prefix, digits in [("0", hour), ("0", minute), ("0", second), ("0.", fraction)]
    )
    is_am, is_pm = (strings.to_mask(pc.starts_with(pc.ascii_lower(half), char)) for char in "ap")
    hours = np.where(is_am | is_pm, hours % 12 + 12 * is_pm, hours)
    zone_indices, zones = strings.dictionary_encode(zone)
    offsets = np.array([*map(_parse_offset, zones.to_pylist()), np.nan])[zone_indices]
    days = pc.binary_join_element_wise(day, year, "")
    return _TimestampParts(days, 3600 * hours + 60 * minutes + seconds + fractions, offsets, zone)


@cache
def _parse_offset(zone: str) -> float:
    """Return the seconds of `+05:30` or of an abbreviation such as `EST`; NaN if it is unknown."""
    if match := re.search(r"([-+])(\d\d?):?(\d\d)?$", zone):
        zone = f"{match[1]}{match[2]:0>2}{match[3] or '00'}"
    offset = (parsedate_tz(f"1 Jan 2000 00:00 {zone}") or [None])[-1]
    if offset or match or zone in ("Z", "UT", "UTC", "GMT"):
        return offset or 0
    if not zone:
        return np.nan
    times = (pd.Timestamp(day, tz=name) for name in _ZONES for day in ("2020-01", "2020-07"))
    offsets = (time.utcoffset() for time in times if time.tzname() == zone)
    return next((offset.total_seconds() for offset in offsets if offset is not None), np.nan)


def _parse_days(days: list[str], stored: DateFormat) -> Array:
    """Return the day-first and the month-first reading of each day, shape (2, days)."""
    custom = re.sub(r"[ T:_-]%[HI][:.].*|T%H%M.*", "", stored.day_format)  # without the time
    custom = "" if custom == _ISO or _ORDERED_FORMAT.fullmatch(custom) else custom
    results = np.reshape([_parse_day(day, custom) for day in days], (-1, 3)).T
    readings, has_short_year = results[:2], results[2] > 0
    if has_short_year.any():
        readings[:, has_short_year] = _shift_century(readings[:, has_short_year], stored.origin)
    return readings


def _parse_day(day: str, custom_format: str) -> tuple[float, float, bool]:
    """Return the day-first and the month-first reading, and whether the year has two digits."""
    if not np.isnan(seconds := _parse_format(day, custom_format)):
        return seconds, seconds, "%y" in custom_format
    day = _WEEKDAY_OR_ORDINAL.sub("", day.lower())
    if _EXCEL_SERIAL.fullmatch(day):
        seconds = round((float(day) - _EXCEL_EPOCH_DAYS) * DAY_SECONDS)
        return seconds, seconds, False
    if match := _COMPACT_DAY.fullmatch(day):
        day = "-".join(match.groups())
    elif match := re.fullmatch(r"(\d{4})[- ]?q([1-4])", day):
        day = f"{match[1]}-{3 * int(match[2]) - 2}"
    fields = [_MONTHS.get(field, field) for field in re.findall("[0-9]+|[a-z]+", day)]
    shape = "/".join("%b" if f.isalpha() else "%Y" if len(f) == 4 else "n" for f in fields)
    is_day = "%b" in shape or _NUMERIC_DAY.fullmatch(day)
    day, day_format = "/".join(fields), _FORMATS_BY_SHAPE.get(shape, "") if is_day else ""
    day_first = month_first = _parse_format(day, day_format)
    if day_format.startswith("%d/%m"):
        month_first = _parse_format(day, day_format.replace("%d/%m", "%m/%d"))
    return day_first, month_first, "%y" in day_format


def _parse_format(day: str, day_format: str) -> float:
    if day_format:
        with suppress(ValueError, re.PatternError):
            time = datetime.strptime(day, day_format)
            return time.replace(tzinfo=time.tzinfo or UTC).timestamp()
    return np.nan


def _shift_century(seconds: Array, origin: float | None) -> Array:
    """Move dates to the century nearest `origin`: by default their circular mean, in 1945-2045."""
    century = 100 * _YEAR_SECONDS
    if origin is None:
        phase = np.angle(np.nansum(np.exp(2j * np.pi * seconds / century))) / (2 * np.pi)
        origin = ((phase + 0.25) % 1 - 0.25) * century
    days = (np.nan_to_num(seconds) // DAY_SECONDS).astype(np.int64).astype("M8[D]")
    months, years = days.astype("M8[M]"), days.astype("M8[Y]").astype(np.int64)
    shifted = months + 1200 * np.round((origin / _YEAR_SECONDS - years) / 100).astype("m8[M]")
    return np.asarray(seconds + _to_seconds(shifted) - _to_seconds(months))


def _convert_to_utc(column: pd.Series, seconds: Array, time_zone: str) -> Array:
    """Convert wall-clock times in the time zone of training to UTC."""
    if time_zone == "UTC" or np.isnan(seconds).all():
        return seconds
    if not time_zone:
        cause = f"Column {column.name!r} had several UTC offsets in training"
        raise InputError(f"{cause}, so each of its times needs an offset, such as +01:00 or Z.")
    times = _to_datetimes(seconds)
    instants = times.tz_localize(time_zone, np.ones(len(times), bool), "shift_forward")
    return np.asarray(seconds + (instants.tz_convert(None) - times).total_seconds())


def _to_seconds(instants: Any) -> Array:
    return np.asarray((instants.astype("M8[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "s"))
