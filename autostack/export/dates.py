"""The features of a date column, computed in a graph from the seconds since 1970 in UTC."""

import numpy as np

from autostack.core import Array
from autostack.data.date_parsing import to_local_seconds
from autostack.data.duration_parsing import DAY_SECONDS
from autostack.data.encoders import DatetimeEncoder
from autostack.export.graph import Tensor, concatenate
from autostack.export.lookups import search_sorted

_CYCLE_YEARS = 400  # after which the Gregorian calendar repeats
_MONTH_START_DAYS = np.arange(12 * _CYCLE_YEARS + 1).astype("M8[M]").astype("M8[D]").astype(float)
_ZONE_RULE_SECONDS = 9e9  # `to_local_seconds` has a constant offset outside of ± this time


def encode_dates(encoder: DatetimeEncoder, seconds: Tensor) -> Tensor:
    """Apply `DatetimeEncoder.encode` to float64 seconds of shape (rows, 1)."""
    seconds = seconds.mask_infinity()
    transitions, offsets = _find_zone_transitions(encoder.value_format.time_zone)
    periods = search_sorted(seconds.apply("Floor"), [transitions])
    parts = _compute_calendar_parts(seconds + periods.look_up(offsets))
    features = concatenate([seconds - encoder.origin, *(parts[index] for index in encoder.parts)])
    return features.replace(seconds.is_nan(), np.nan)


def _compute_calendar_parts(seconds: Tensor) -> list[Tensor]:
    """Return the columns of `date_parsing.compute_calendar_parts`."""
    days, day_seconds = _divide_floor(seconds, DAY_SECONDS)
    cycles, cycle_days = _divide_floor(days, _MONTH_START_DAYS[-1])
    months = search_sorted(cycle_days + 0.5, [_MONTH_START_DAYS[1:-1]])
    return [
        cycles * _CYCLE_YEARS + (months / 12).cast(float),
        (months % 12).cast(float),
        cycle_days - months.look_up(_MONTH_START_DAYS),
        _divide_floor(days + 3, 7)[1],  # 1970 began on a Thursday
        cycle_days - (months - months % 12).look_up(_MONTH_START_DAYS),
        day_seconds / 3600,
    ]


def _divide_floor(values: Tensor, divisor: float) -> tuple[Tensor, Tensor]:
    quotients = (values / divisor).apply("Floor")
    return quotients, values - quotients * divisor


def _find_zone_transitions(time_zone: str) -> tuple[Array, Array]:
    """Return the last second before each change of the UTC offset, and the offset of each period.

    The offset is sampled once a day, and each change is then located by bisection.
    """

    def compute_offsets(seconds: Array) -> Array:
        return np.asarray(to_local_seconds(seconds, time_zone) - seconds)

    times = np.arange(-_ZONE_RULE_SECONDS, _ZONE_RULE_SECONDS + DAY_SECONDS, DAY_SECONDS)
    offsets = compute_offsets(times)
    indices = np.flatnonzero(np.diff(offsets))
    transitions = times[indices]
    for step in 2 ** np.arange(int(DAY_SECONDS).bit_length())[::-1]:
        transitions += step * (compute_offsets(transitions + step) == offsets[indices])
    return transitions, np.r_[offsets[0], offsets[indices + 1]]
