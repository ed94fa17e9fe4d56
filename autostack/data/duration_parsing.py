"""Parsing of durations and times of day, to seconds: `2h 50m`, `PT90S`, `9:30`, `05:30 PM`."""

import re
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from autostack.core import Array, record
from autostack.data import strings
from autostack.data.strings import Texts

DAY_SECONDS = 86_400
_CLOCK = r"[-+]?\d+:[0-5]?\d:(?:[0-5]\d|60)(?:\.\d+)?"
_HALF_DAY = "[ \u202f]?[ap]\\.?m\\.?$"
_CLOCK_REWRITES = (
    (r"^(?:1899-12-3[01]|19[07]0-01-01)[ t]", ""),  # the date of an Excel or SQL time
    (r"(:\d\d(?:\.\d+)?) ?(?:z|utc|[-+]\d\d(?::\d\d)?)$", r"\1"),  # a time zone
    (r"^\+?(\d+)[-. ](\d\d:\d\d:\d\d)", r"\1d \2"),  # the days of .NET, Oracle and Slurm
    (f"^(\\d\\d?)({_HALF_DAY})", r"\1:00\2"),  # `5 pm`
    (f"^(\\d\\d?)(?:h(\\d\\d)$|\\.(\\d\\d{_HALF_DAY}))", r"\1:\2\3"),  # `17h30` and `5.30 pm`
    (rf"(:\d\d(?:\.\d+)?){_HALF_DAY}", r"\1"),  # AM or PM
)
_QUANTITY = r"(\d+(?:\.\d+)?) ?([a-z]+)"
_PHRASE = re.compile(f"-?(?:{_QUANTITY},? ?)+(?:{_CLOCK})?")
_ISO = re.compile(r"(-?)p((?:[\d.]+[ymwd])*)(?:t((?:[\d.]+[hms])+))?")
_UNIT_DAYS = dict.fromkeys(["y", "yr", "year"], 365.25) | dict.fromkeys(["w", "wk", "week"], 7)
_UNIT_DAYS |= dict.fromkeys(["mo", "mon", "month"], 365.25 / 12) | {"d": 1}


@record("duration_format")
class DurationFormat:
    """How the training table wrote a column of durations or times."""

    is_time_of_day: bool = False  # if so, a number below 1 is an Excel time
    has_minutes_first: bool = False  # whether `3:05` is minutes, as `45:30` is beside `1:02:03`
    has_months: bool = False  # whether `6m` is months, as it is beside `1y`


def looks_like_durations(sample: Texts) -> bool:
    """Return whether most of `sample_digit_texts` are durations or times of day."""
    return bool(np.isfinite(_parse_texts(sample[:40], DurationFormat())).mean() > 0.5)


def parse_durations(
    column: pd.Series, stored: DurationFormat | None = None
) -> tuple[Array, DurationFormat]:
    """Parse a column to seconds or NaN, and return it with the `stored` or the inferred format."""
    if column.dtype.kind == "m":
        seconds = column.dt.total_seconds().to_numpy(float, na_value=np.nan)
        return seconds, stored or DurationFormat()
    indices, texts = strings.encode_distinct(strings.to_raw_texts(column))
    stored = stored or _infer_format(texts)
    seconds = _parse_texts(texts, stored)
    is_number = strings.match_regex(texts, r"^0(\.\d+)?$" if stored.is_time_of_day else "^0$")
    seconds[is_number] = np.round(texts.filter(is_number).cast("float64").to_numpy() * DAY_SECONDS)
    return np.append(seconds, np.nan)[indices], stored


def _infer_format(texts: Texts) -> DurationFormat:
    def count_matches(pattern: str) -> int:
        return int(strings.match_regex(texts, pattern).sum())

    has_long_minutes = count_matches(r"^(2[5-9]|[3-5]\d):\d\d$") and count_matches(r"^\d:\d\d:")
    if has_long_minutes or count_matches(r"^\d+:\d\d\.\d+$"):
        return DurationFormat(has_minutes_first=True)
    if count_matches(r"(?i)\d ?[yw]") and not count_matches(r"(?i)\d ?(h|min|s|:)"):
        return DurationFormat(has_months=True)
    time_count = count_matches(rf"(?i)^([01]?\d|2[0-4])[:h]\d\d([^m]|$)|\d{_HALF_DAY}")
    return DurationFormat(is_time_of_day=time_count > 0.95 * count_matches(r"\d"))


def _parse_texts(texts: Texts, stored: DurationFormat) -> Array:
    """Return the seconds of trimmed texts, or NaN. pandas parses those that name their units."""
    texts = pc.utf8_lower(texts)
    is_irregular = strings.match_regex(texts, "[a-z]|.[-+]|[. ].*:")
    is_twelve_hour = is_irregular.any() and strings.match_regex(texts, f"\\d{_HALF_DAY}")
    is_afternoon = strings.to_mask(pc.match_substring(texts, "p"))
    for pattern, replacement in _CLOCK_REWRITES if is_irregular.any() else ():
        texts = pc.replace_substring_regex(texts, pattern, replacement)
    padding = r"\10:\2" if stored.has_minutes_first else r"\1\2:00"
    texts = pc.replace_substring_regex(texts, r"^(-?)(\d+:\d\d(?:\.\d+)?)$", padding)
    texts = pc.replace_substring_regex(texts, r"^(-?)(\d+:\d\d\.\d+):00$", r"\10:\2")  # a lap time
    is_clock = strings.match_regex(texts, f"^{_CLOCK}$")
    clocks, seconds = texts.filter(is_clock), np.full(len(texts), np.nan)
    fields = np.reshape(pc.list_flatten(pc.split_pattern(clocks, ":")).cast("float64"), (-1, 3))
    seconds[is_clock] = np.copysign(np.abs(fields) @ [3600, 60, 1], fields[:, 0])
    if (is_phrase := is_irregular & ~is_clock).any():
        originals = texts.filter(is_phrase).to_pylist()
        phrases: Any = [_normalize_phrase(text, stored) for text in originals]
        seconds[is_phrase] = pd.to_timedelta(phrases, errors="coerce").total_seconds()
    half_day = DAY_SECONDS / 2
    return np.where(is_twelve_hour, seconds % half_day + half_day * is_afternoon, seconds)


def _normalize_phrase(text: str, stored: DurationFormat) -> str | None:
    """Spell the units as pandas does. It would misread the ISO durations `P1M` and `PT1.5H`."""
    if iso := _ISO.fullmatch(text):
        text = iso[1] + iso[2].replace("m", "mo") + (iso[3] or "")
    elif stored.has_months and not re.search(r"\d ?[hs]", text):
        text = re.sub(r"m(?![a-z])", "mo", text)

    def format_quantity(match: re.Match[str]) -> str:
        unit = match[2].removesuffix("s") if len(match[2]) > 2 else match[2]
        days = _UNIT_DAYS.get(unit)
        return f"{float(match[1]) * days:f}D " if days else f"{match[1]}{unit} "

    text = text.replace(" and ", " ")
    is_phrase = len(text) < 100 and _PHRASE.fullmatch(text)
    return re.sub(_QUANTITY, format_quantity, text) if is_phrase else None
