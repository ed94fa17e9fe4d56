"""Parsing of dates: format detection, day/month ambiguity, time zones and two-digit years."""

import numpy as np
import pandas as pd
import pytest
from helpers import fit_tiny

from autostack import File, InputError
from autostack.data import infer_schema, read_table
from autostack.data.metadata_columns import is_date, read_quantity

DAY_SECONDS = 86_400


@pytest.mark.parametrize(
    ("values", "kind", "expected"),
    [
        (
            ["1970-01-02", "1970-01-02T00:00:01.5", None],
            None,
            [DAY_SECONDS, DAY_SECONDS + 1.5, np.nan],
        ),
        (
            ["1970-01-02 05:30+05:30", "1970-01-01T20:00-0400", "1970-01-02"],
            None,
            [DAY_SECONDS] * 3,
        ),
        (["1/13/1970 12:00 AM", "1/1/1970 12:30 pm"], None, [12 * DAY_SECONDS, 45_000]),
        (["02.01.1970", "03.01.1970 0:01"], None, [DAY_SECONDS, 2 * DAY_SECONDS + 60]),
        (["Jan 2, 1970", "Feb 1, 1970"], None, [DAY_SECONDS, 31 * DAY_SECONDS]),
        (["1000-01-01", "1000-01-02 0:00"], None, [-354_285 * DAY_SECONDS, -354_284 * DAY_SECONDS]),
        (["02/01/1970"], "date:%d/%m/%Y", [DAY_SECONDS]),
        ([19700102], "date:%Y%m%d", [DAY_SECONDS]),
    ],
)
def test_read_quantity_parses_dates_to_epoch_seconds(values, kind, expected):
    np.testing.assert_array_equal(read_quantity(pd.Series(values), kind), expected)
    assert is_date(pd.Series(values), kind)


@pytest.mark.parametrize(
    ("strings", "message"),
    [
        (["2024-01-31", "2024-02-28", "2024-02-31"], "'2024-02-31' in row 3"),
        (["01/01/2024", "01/02/2024"], "'01/02/2024' in row 2"),
    ],
)
def test_read_quantity_rejects_invalid_or_ambiguous_date(strings, message):
    with pytest.raises(InputError, match=message):
        read_quantity(pd.Series(strings, name="x"))


@pytest.mark.parametrize(
    "date_format",
    [
        "%Y-%m-%dT%H:%M:%SZ",
        "%d/%m/%Y %H:%M",
        "%m/%d/%y %I:%M %p",
        "%d %b %Y %H:%M:%S",
        "%y-%m-%d %H:%M",
    ],
)
def test_date_features_ignore_format_and_time_zone(date_format, encode_column):
    timestamps = pd.date_range("2021-01-01", periods=50, freq="31h")
    expected = encode_column(timestamps)
    np.testing.assert_array_equal(encode_column(timestamps.strftime(date_format)), expected)
    localized = timestamps.tz_localize("UTC").tz_convert("America/Lima").as_unit("s")
    np.testing.assert_array_equal(encode_column(timestamps, localized), expected)


@pytest.mark.parametrize(
    ("first_year", "last_year"),
    [(1930, 2005), (1935, 1965), (1995, 2026), (2025, 2057), (1960, 1975)],
)
def test_two_digit_years_encode_like_four_digit_years(first_year, last_year):
    dates = pd.date_range(str(first_year), str(last_year), freq="97D")
    two_digit = pd.DataFrame({"born": dates.strftime("%d/%m/%y")})
    four_digit = pd.DataFrame({"born": dates.strftime("%d/%m/%Y")})
    expected = infer_schema(four_digit, {}).transform(four_digit).values
    for train in (two_digit, four_digit):
        schema = infer_schema(train, {})
        np.testing.assert_array_equal(schema.transform(two_digit).values, expected)
        np.testing.assert_array_equal(schema.transform(two_digit[:1]).values, expected[:1])
        np.testing.assert_array_equal(schema.transform(four_digit).values, expected)


def test_month_first_dates_that_end_in_2030_are_not_read_year_first(encode_column):
    dates = pd.date_range("2012-01-01", "2030-12-31", freq="17D")
    np.testing.assert_array_equal(encode_column(dates.strftime("%m/%d/%y")), encode_column(dates))


@pytest.mark.parametrize("date_format", ["%m/%d/%y", "%d/%m/%y"])
def test_month_starts_that_end_in_2030_are_ambiguous(date_format, encode_column):
    dates = pd.date_range("2012-01-01", "2030-12-31", freq="MS")
    with pytest.raises(InputError, match="--date-order"):
        encode_column(dates.strftime(date_format))


@pytest.mark.parametrize(
    ("dates", "date_format"),
    [
        (pd.date_range("2015", "2031", freq="ME"), "%d/%m/%y"),
        (pd.date_range("2015", "2030-12", freq="MS") + pd.Timedelta(days=14), "%d/%m/%y"),
        (pd.date_range("2022", periods=31).append(pd.date_range("2023", periods=31)), "%y-%m-%d"),
        (pd.date_range("2024-03-15", "2024-03-31"), "%y-%m-%d"),
        (pd.date_range("2023", "2025", freq="SME"), "%y-%m-%d"),
        (pd.date_range("2023", "2025", freq="ME"), "%y-%m-%d"),
    ],
)
def test_position_of_a_two_digit_year_is_inferred(dates, date_format, encode_column):
    np.testing.assert_array_equal(encode_column(dates.strftime(date_format)), encode_column(dates))


def test_date_order_overrides_year_first_detection(write_file):
    dates = pd.date_range("2012-01-01", "2030-12-31", freq="MS") + pd.Timedelta(days=4)
    path = write_file(pd.DataFrame({"day": dates, "n": 1}).to_csv(date_format="%d/%m/%y"))
    actual = read_quantity(read_table(File(path, date_order="dmy"))["day"])
    np.testing.assert_array_equal(actual, read_quantity(pd.Series(dates)))


def test_ambiguous_training_dates_require_explicit_format(encode_column):
    dates = ["01/02/2024", "01/03/2024", "01/04/2024"]
    with pytest.raises(InputError, match="date:%d/%m/%Y"):
        encode_column(dates)
    seconds = encode_column(dates, kind="date:%d/%m/%Y")[:, 0]
    assert np.diff(seconds).tolist() == [29 * DAY_SECONDS, 31 * DAY_SECONDS]


def test_single_ambiguous_date_is_parsed_with_training_order(encode_column):
    day_first_dates = ["31/01/2024", "01/02/2024"]
    expected = encode_column(day_first_dates, ["2024-02-01"])
    np.testing.assert_array_equal(encode_column(day_first_dates, ["01/02/2024"]), expected)


@pytest.mark.parametrize("new_value", ["01/02/2024", "01-02-24"])
def test_transform_rejects_ambiguous_date_after_iso_training(new_value, encode_column):
    with pytest.raises(InputError, match="'value'"):
        encode_column(["2024-01-02", "2024-01-03"], [new_value])


@pytest.mark.parametrize(("date_order", "date_format"), [("dmy", "%d/%m/%Y"), ("mdy", "%m-%d-%y")])
def test_date_order_resolves_ambiguous_dates_in_file(date_order, date_format, write_file):
    dates = pd.to_datetime([f"2024-{1 + n % 12}-{1 + n % 7}" for n in range(60)])
    frame = pd.DataFrame({"day": dates, "y": dates.month + 0.5})
    path = write_file(frame.to_csv(index=False, date_format=date_format))
    predictor = fit_tiny(frame)
    for function in (predictor.predict, predictor.evaluate, fit_tiny):
        with pytest.raises(InputError, match=r"'day'.*--date-order"):
            function(path)

    file = File(path, date_order=date_order)
    expected = predictor.predict(frame)
    pd.testing.assert_series_equal(predictor.predict(file), expected)
    assert predictor.evaluate(file) == predictor.evaluate(frame)
    pd.testing.assert_series_equal(fit_tiny(file).predict(path), expected)

    expected_oof = fit_tiny(frame, timestamp="day").oof_predictions()
    pd.testing.assert_series_equal(fit_tiny(file, timestamp="day").oof_predictions(), expected_oof)


@pytest.mark.parametrize(
    ("date", "iso_date"),
    [("01/02/2024", "2024-01-02"), ("01.02.2024", "2024-01-02"), ("13/02/2024", "2024-02-13")],
)
def test_date_order_overrides_training_order_only_for_ambiguous_dates(date, iso_date, write_file):
    schema = infer_schema(pd.DataFrame({"day": ["25/01/2024", "26/03/2024"]}), {})
    frame = read_table(File(write_file(f"day,n\n{date},1\n"), date_order="mdy"))
    expected = schema.transform(pd.DataFrame({"day": [iso_date]}))
    np.testing.assert_array_equal(schema.transform(frame).values, expected.values)


@pytest.mark.parametrize(
    "value",
    [
        *("20240305T143000", "20240305T1430", "20240305T153000+0100", "2024-03-05-14:30:00"),
        *("Tue, 05 Mar 2024 14:30:00 GMT", "Tue, 5 Mar 2024 09:30:00 -0500 (EST)"),
        *("05MAR2024:14:30:00", "05MAR24:14:30:00.000", "05/Mar/2024:20:00:00 +0530"),
        *("Tue Mar  5 14:30:00 2024", "Tue Mar 05 09:30:00 EST 2024", "2024-03-05 14:30:00,000"),
        *("March 5th, 2024 at 2:30 PM", "5. 3. 2024 14.30", "2024\u5e743\u67085\u65e5 14:30"),
        *("2024-03-05 14:30:00 +0000 UTC", "2024-03-05T15:30:00+01:00[Europe/Paris]"),
        *("[05/Mar/2024:14:30:00 +0000]", "Mar  5 14:30:00", "Mar  5 2024 02:30:00:000PM"),
        *("Tue Mar 05 15:30:00 CET 2024", "2024-03-05 23:30 JST", 20240305143000),
        *("2024-03-05 06:30:00 PST", "2024/03/05 16:30 UTC+2", "45356.6041666667", 45356 + 29 / 48),
    ],
)
def test_timestamp_is_the_same_in_any_notation(value, encode_column):
    train_values = pd.date_range("2024-01-01", periods=50, freq="31h")
    expected = encode_column(train_values, [pd.Timestamp("2024-03-05 14:30")])
    np.testing.assert_array_equal(encode_column(train_values, [value]), expected)


@pytest.mark.parametrize(
    "value", ["now", "today", "May", "12", 2024, "1.5-10", "2024-02-31", "2024-03-05 00:10:61"]
)
def test_text_that_only_resembles_a_date_is_missing(value, encode_column):
    assert np.isnan(encode_column(["2024-01-02", "2024-01-03"], [value])).all()


@pytest.mark.parametrize("values", [[45_356, 45_400], [20240305, 20240418]])
def test_numbers_are_dates_only_in_a_column_that_is_named_so(values):
    schema = infer_schema(pd.DataFrame({"order_date": values, "amount": values}), {})
    assert schema.kinds == {"order_date": "date", "amount": "number"}
    dates = pd.DataFrame({"order_date": ["2024-03-05", "2024-04-18"], "amount": values})
    expected = schema.transform(dates.assign(order_date=values)).values
    np.testing.assert_array_equal(schema.transform(dates).values, expected)


@pytest.mark.parametrize("date_format", ["%d-%b-%y", "%b %Y", "%B %d, %Y", "%Y%m%d", "%Y/%j"])
def test_stored_day_format_reads_its_dates_and_a_missing_value(date_format, encode_column):
    """Format 1 stores such patterns for inferred dates too, and loading predicts a missing row."""
    dates = pd.date_range("2024-01-01", periods=9, freq="MS")
    texts, kind = dates.strftime(date_format), f"date:{date_format}"
    np.testing.assert_array_equal(encode_column(texts, kind=kind), encode_column(dates))
    assert np.isnan(encode_column(texts, [None], kind)).all()


def test_dates_with_points_do_not_change_the_order_of_dates_with_slashes(encode_column):
    train_values = ["01/25/2024", "02/26/2024"]
    values = ["03/04/2024", "03.04.2024", *(f"{day}.01.2024" for day in range(13, 20))]
    expected = encode_column(train_values, ["2024-03-04", "2024-04-03"])
    np.testing.assert_array_equal(encode_column(train_values, values)[:2], expected)


def test_time_zone_is_inferred_from_the_whole_column_and_accepts_any_year(encode_column):
    instants = pd.date_range("2024-01-01", periods=5000, freq="h", tz="Europe/Paris")
    with pytest.raises(InputError, match="several UTC offsets"):
        encode_column(instants.astype(str), ["2024-01-20 12:00"])
    assert encode_column(instants, ["9999-12-31 23:00", "0001-01-01 05:00"])[:, -1].tolist() == [
        23,
        5,
    ]


def test_unknown_zone_abbreviation_is_local_time_unless_the_column_has_other_zones(encode_column):
    times = ["2024-03-05 14:30", "2024-03-06 09:00"]
    values = [f"{time} IST" for time in times]
    np.testing.assert_array_equal(encode_column(values), encode_column(times))
    with pytest.raises(InputError, match=r"'2024-03-05 14:30 IST' in row 2.*UTC offset"):
        encode_column(["2024-03-05 08:00 EST", *values])


def test_timestamp_of_excel_serial_numbers_accepts_a_duration_as_gap():
    frame = pd.DataFrame({"date": 45_000 + np.arange(100), "y": np.arange(100) % 7 / 2})
    dates = frame.assign(date=pd.to_datetime(frame["date"], unit="D", origin="1899-12-30"))
    actual, expected = (fit_tiny(table, timestamp="date", gap="7D") for table in (frame, dates))
    pd.testing.assert_series_equal(actual.oof_predictions(), expected.oof_predictions())


def test_one_value_does_not_decide_an_order_that_training_did_not_show(encode_column):
    train_values = ["2024-01-02", "2024-01-03"]
    with pytest.raises(InputError, match="'02/03/2024' in row 1"):
        encode_column(train_values, ["02/03/2024", "13/03/2024"])
    encoded = encode_column(train_values, ["02/03/2024", "13/03/2024", "14/03/2024"])
    np.testing.assert_array_equal(encoded[:1], encode_column(train_values, ["2024-03-02"]))
