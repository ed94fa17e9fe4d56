"""Parsing of durations and times of day."""

import datetime

import numpy as np
import pandas as pd
import pytest

from autostack.data import infer_schema

HOUR, DAY = 3_600, 86_400


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("2h 50m", 10_200),
        ("2H50M", 10_200),
        ("2 hrs, 50 mins", 10_200),
        ("2 hours and 50 minutes", 10_200),
        ("1.5h", 5_400),
        ("45s", 45),
        ("250ms", 0.25),
        ("1w 2d", 9 * DAY),
        ("1 day, 2:00:00", 26 * HOUR),
        ("-1 days +23:00:00", -HOUR),
        ("1.02:00:00", 26 * HOUR),
        ("+01 02:00:00.000000", 26 * HOUR),
        ("1-02:00:00", 26 * HOUR),
        ("100:30:00", 100.5 * HOUR),
        ("-1:30", -5_400),
        ("1:02.5", 62.5),
        ("P1DT2H", 26 * HOUR),
        ("PT1.5H", 5_400),
        ("PT1M", 60),
        ("P1Y6M", 1.5 * 365.25 * DAY),
        ("-PT5M", -300),
        (datetime.timedelta(hours=26), 26 * HOUR),
        ("0", 0),
        ("12", np.nan),
        ("5 kg", np.nan),
        ("2:61:00", np.nan),
        ("P", np.nan),
    ],
)
def test_duration_is_encoded_as_seconds(value, expected, encode_column):
    np.testing.assert_array_equal(encode_column(["1h 5m", "2h 10m"], [value]), [[expected]])


@pytest.mark.parametrize(
    "value",
    [
        *(
            "17:30",
            "17:30:00",
            "17:30:00.000",
            "05:30 PM",
            "5:30pm",
            "5.30 p.m.",
            "5:30:00\u202fPM",
        ),
        *("17h30", "17:30:00Z", "1899-12-30 17:30:00", "0 days 17:30:00", "0.729166666666667"),
        *(datetime.time(17, 30), datetime.timedelta(hours=17.5), 17.5 / 24),
    ],
)
def test_time_of_day_is_the_same_in_any_notation(value, encode_column):
    assert encode_column(["9:30", "18:05"], [value]).tolist() == [[17.5 * HOUR]]


def test_twelve_hour_clock_starts_at_midnight(encode_column):
    times = ["12:00 AM", "12:30 am", "1 AM", "12:00 PM", "11:59:59.5 PM"]
    assert encode_column(times)[:, 0].tolist() == [0, 1_800, HOUR, 12 * HOUR, DAY - 0.5]


def test_minutes_and_seconds_are_recognized_beside_hours(encode_column):
    assert encode_column(["45:30", "1:02:03"], ["3:05", "1:00:00"]).tolist() == [[185], [HOUR]]
    assert encode_column(["3:05.5", "2:10"], ["3:05"]).tolist() == [[185]]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["9:30", "05:30 PM"], "time"),
        (["2h", "30 min"], "duration"),
        (["25:30", "9:30"], "duration"),
        (["5 m", "7 m"], "number"),
        (["850K", "1.2M", "3M"], "number"),
        (["5m", "XL"], "category"),
    ],
)
def test_kind_is_inferred_from_notation(values, expected):
    assert infer_schema(pd.DataFrame({"value": values}), {}).kinds == {"value": expected}


def test_m_is_months_beside_years(encode_column):
    encoded = encode_column(["1M", "6M", "1Y", "5Y"], ["12M", "1y 6m", "1h 6m"])
    assert encoded[:, 0].tolist() == [365.25 * DAY, 1.5 * 365.25 * DAY, HOUR + 360]
