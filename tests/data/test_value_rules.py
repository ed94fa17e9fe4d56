"""Seeded property tests of the rule that a value means the same wherever it appears."""

import numpy as np
import pandas as pd
import pytest
from helpers import fit_tiny

import autostack
from autostack import File, InputError
from autostack.data import infer_schema, read_table
from autostack.data.value_parsing import apply_format, compile_independent_pattern

SEEDS = range(3)
DATE_FORMATS = ["%m/%d/%Y", "%d/%m/%Y", "%d-%m-%y", "%d.%m.%Y"]


def make_dates(rng, row_count=80):
    return pd.Timestamp("2023-01-01") + pd.to_timedelta(rng.integers(700, size=row_count), "D")


def make_amounts(rng, row_count=80):
    """Return amounts of which most are ambiguous as text, since they have three decimals."""
    return rng.uniform(1, 9, row_count).round(3)


def format_amounts(amounts, decimal):
    return [str(amount).replace(".", decimal) for amount in amounts]


def fit_schema(values, kind=None):
    return infer_schema(pd.DataFrame({"value": values}), {"value": kind} if kind else {})


def encode_values(schema, values, warn=None):
    return schema.transform(pd.DataFrame({"value": values}), warn).values


def write_values(write_file, values, delimiter=";"):
    return write_file(pd.DataFrame({"value": values, "n": 1}).to_csv(sep=delimiter, index=False))


def make_format_cases(seed):
    """Return pairs of a column and the same values in another format."""
    rng = np.random.default_rng(seed)
    dates, amounts = make_dates(rng), make_amounts(rng)
    cases = [
        (format_amounts(amounts, first), format_amounts(amounts, second))
        for first, second in [".,", ",."]
    ]
    month_first, day_first = (list(dates.strftime(pattern)) for pattern in DATE_FORMATS[:2])
    return [*cases, (month_first, day_first), (day_first, month_first)]


@pytest.mark.parametrize("seed", SEEDS)
def test_other_rows_of_a_small_batch_never_change_a_row(seed):
    rng = np.random.default_rng(seed)
    for train_values, other_values in make_format_cases(seed):
        schema = fit_schema(train_values)
        expected = encode_values(schema, train_values)
        for _ in range(15):
            rows = rng.choice(len(train_values), rng.integers(1, 30))
            intruders = rng.choice([*other_values, "unknown", "", "<5"], rng.integers(3))
            try:
                actual = encode_values(schema, [*np.take(train_values, rows), *intruders])
            except InputError as error:
                assert "'value'" in str(error)
                assert len(intruders)
            else:
                np.testing.assert_array_equal(actual[: len(rows)], expected[rows])


@pytest.mark.parametrize("seed", SEEDS)
def test_table_in_another_format_is_read_and_mixed_table_is_rejected(seed, write_file):
    for train_values, other_values in make_format_cases(seed):
        schema = fit_schema(train_values)
        expected = encode_values(schema, train_values)
        frame = read_table(write_values(write_file, other_values))
        np.testing.assert_array_equal(schema.transform(frame).values, expected)
        frame = read_table(write_values(write_file, [*train_values, *other_values]))
        with pytest.raises(InputError, match=r"'value'.* row \d+, and .* row \d+.*--d"):
            schema.transform(frame)


@pytest.mark.parametrize("seed", SEEDS)
def test_texts_of_the_independent_pattern_have_the_same_value_alone_and_together(seed):
    extra_texts = ["", "?", "refused", "12", "-1e3", "1 234", "$5", "(7)", "2k", "3 kg", "-inf"]
    extra_texts += ["1,234", "1.234", "12,34,567", "2024-03-05", "2024-03-05T10:00+02:00", "9:30"]
    for train_values, other_values in [*make_format_cases(seed), (["9:30", "17:45"], ["5 pm"])]:
        value_format = fit_schema(train_values).columns[0].value_format
        pattern = compile_independent_pattern(value_format)
        assert all(map(pattern.fullmatch, train_values))
        assert not all(map(pattern.fullmatch, other_values))
        texts = list(filter(pattern.fullmatch, [*train_values[:2], *other_values, *extra_texts]))
        expected = [apply_format(pd.Series([text]), value_format).item() for text in texts]
        np.testing.assert_array_equal(apply_format(pd.Series(texts), value_format), expected)


def test_one_contradicting_value_is_an_error_in_a_file_and_a_warning_in_a_batch(write_file, caplog):
    schema = fit_schema(["01/25/2024", "02/26/2024"])
    values = ["02/11/2024", "03/10/2024", "13/01/2024"]
    expected = encode_values(schema, ["2024-02-11", "2024-03-10", "2024-01-13"])
    np.testing.assert_array_equal(encode_values(schema, values), expected)
    assert "'13/01/2024' in row 3" in caplog.text
    path = write_values(write_file, values)
    with pytest.raises(InputError, match=r"'13/01/2024' in row 3.*--date-order"):
        schema.transform(read_table(path))
    actual = schema.transform(read_table(File(path, date_order="mdy"))).values
    np.testing.assert_array_equal(actual, expected)


def test_formats_of_training_file_apply_to_a_row_after_reload(write_file, tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"weight": make_amounts(rng), "day": make_dates(rng)})
    frame["y"] = 10 * frame["weight"] + frame["day"].dt.month
    frame.loc[:9, "weight"] = -999
    path = write_file(frame.to_csv(sep=";", decimal=",", date_format="%d/%m/%Y", index=False))
    fit_tiny(File(path, na_values=["-999,0", "-999"])).save(tmp_path / "model")
    predictor = autostack.load(tmp_path / "model")
    texts = {"weight": ["1,234", "-999"], "day": ["01/02/2024"] * 2}
    typed = {"weight": [1.234, None], "day": [pd.Timestamp("2024-02-01")] * 2}
    pd.testing.assert_series_equal(predictor.predict(texts), predictor.predict(typed))
    assert predictor.predict({"weight": -999, "day": "01/02/2024"}).item() == pytest.approx(
        predictor.predict(typed)[1]
    )


@pytest.mark.parametrize(
    ("delimiter", "values", "expected"),
    [
        (",", ["999", "999.000", "999,000", "1,250.5"], [np.nan, np.nan, 999_000, 1250.5]),
        (";", ["999", "999,000", "999.000", "1.250,5"], [np.nan, np.nan, 999_000, 1250.5]),
        (";", ["999.0", "0,5"], [np.nan, 0.5]),
    ],
)
def test_na_value_matches_trailing_zeros_but_not_thousands(delimiter, values, expected, write_file):
    frame = read_table(File(write_values(write_file, values, delimiter), na_values="999"))
    schema = infer_schema(frame[["value"]], {})
    np.testing.assert_array_equal(schema.transform(frame).values[:, 0], expected)


@pytest.mark.parametrize("na_value", [0, -999, 0.5])
def test_na_values_accepts_a_single_number(na_value, write_file):
    frame = read_table(File(write_values(write_file, [na_value, 7]), na_values=na_value))
    assert frame["value"].isna().tolist() == [True, False]


@pytest.mark.parametrize("zone", ["America/New_York", "Asia/Kolkata", "UTC"])
def test_time_without_zone_is_in_the_zone_of_training(zone):
    instants = pd.date_range("2024-01-01", periods=300, freq="29h", tz=zone)
    schema = fit_schema(instants)
    expected = encode_values(schema, instants)
    assert expected[:, -1].tolist() == instants.hour.tolist()
    naive = instants.tz_localize(None)
    for values in (
        naive,
        naive.strftime("%d %b %Y %H:%M"),
        instants.tz_convert("Asia/Tokyo"),
        instants.astype(str),
    ):
        np.testing.assert_array_equal(encode_values(schema, values), expected)


def test_time_without_zone_needs_one_offset_in_training():
    schema = fit_schema(["2024-01-01 10:00-05:00", "2024-01-02 11:00-05:00"])
    expected = encode_values(schema, ["2024-01-20T17:00Z"])
    np.testing.assert_array_equal(encode_values(schema, ["2024-01-20 12:00"]), expected)
    schema = fit_schema(["2024-01-01 10:00-05:00", "2024-07-02 11:00-04:00"])
    with pytest.raises(InputError, match="several UTC offsets"):
        encode_values(schema, ["2024-01-20 12:00"])


@pytest.mark.parametrize("seed", SEEDS)
def test_unparsable_value_is_missing_and_reported_alone_and_in_a_batch(seed):
    rng = np.random.default_rng(seed)
    columns = [
        rng.normal(size=60),
        rng.random(60) < 0.5,
        make_dates(rng, 60),
        pd.to_timedelta(rng.integers(10**5, size=60), "s"),
        [f"{minute // 60}:{minute % 60:02}" for minute in rng.integers(1440, size=60)],
        rng.normal(size=(60, 3)).tolist(),
        [f"{'ABC'[n % 3]}/{n % 47}/{'PS'[n % 2]}" for n in rng.integers(999, size=60)],
    ]
    for values in columns:
        schema = fit_schema(values)
        invalid = str(rng.choice(["forty", "12x34", "?", "5..2"]))
        messages = []
        alone = encode_values(schema, [invalid], messages.append)
        batch = encode_values(schema, [*values[:9], invalid, invalid, None], messages.append)
        assert np.isnan(alone).all()
        np.testing.assert_array_equal(batch[9:10], alone)
        np.testing.assert_array_equal(batch[:9], encode_values(schema, values)[:9])
        assert len(messages) == 2
        for message, count in zip(messages, ["1 of 1", "2 of 12"], strict=True):
            assert message.startswith(f"Column 'value': {count} values")
            assert repr(invalid) in message


@pytest.mark.parametrize(
    "values",
    [np.arange(40) / 3, ["a", "b", None] * 9, [f"the parcel {n} is late" for n in range(40)]],
)
@pytest.mark.parametrize("missing", [None, "", "NA"])
def test_column_that_is_all_missing_is_reported(values, missing):
    messages = []
    encode_values(fit_schema(values), values, messages.append)
    encode_values(fit_schema(values), [missing] * 6, messages.append)
    assert messages == ["Column 'value' is missing in all 6 rows."]


@pytest.mark.parametrize("level_count", [2, 50])
def test_column_of_mostly_unseen_categories_is_reported(level_count):
    schema = fit_schema([f"s{index}" for index in range(level_count)] * 20)
    messages = []
    encode_values(schema, ["s1", "X", None, "NA"] * 10, messages.append)
    assert not messages
    encode_values(schema, ["Male", "Female", "s0"] * 10, messages.append)
    (message,) = messages
    assert "'value': 20 of 30 values are unseen categories" in message
    assert "'Male'" in message


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kind", [None, "category"])
def test_distinct_strings_stay_distinct_in_a_category(seed, kind):
    rng = np.random.default_rng(seed)
    levels = ["3.1", "3.10", "3.100", "0", "00", "7", "07", "7.0", "1e1", "10"]
    values = rng.permutation([*np.repeat(levels, 6), *["3.1"] * 200])
    codes = encode_values(fit_schema(values, kind), levels)[:, 0]
    assert sorted(codes) == list(range(len(levels)))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", ["user", "user_id"])
@pytest.mark.parametrize("dtype", ["int64", "Int64", "str", object])
def test_64_bit_ids_keep_every_digit(seed, name, dtype):
    rng = np.random.default_rng(seed)
    ids = (rng.integers(2**60, 2**62, 1 + 5 * seed)[:, None] + np.arange(4)).ravel()
    frame = pd.DataFrame({name: pd.Series(np.tile(ids, 5)).astype(dtype)})
    schema = infer_schema(frame, {})
    for values in (ids, ids.astype(str)):
        codes = schema.transform(pd.DataFrame({name: values})).values[:, 0]
        assert sorted(codes) == list(range(len(ids)))


@pytest.mark.parametrize("template", ["{}.0", "{:,}"])
def test_formatted_64_bit_ids_stay_distinct(template):
    ids = [template.format(2**60 + index) for index in range(4)]
    assert sorted(encode_values(fit_schema(ids * 5), ids)[:, 0]) == [0, 1, 2, 3]


def test_nanosecond_timestamps_stay_numeric():
    nanoseconds = 1_700_000_000 * 10**9 + np.arange(50) * 86_400 * 10**9
    assert fit_schema(np.tile(nanoseconds, 5)).kinds == {"value": "number"}
    assert fit_schema(nanoseconds + 123).kinds == {"value": "number"}


def test_64_bit_id_that_arrives_as_a_float_is_reported():
    messages = []
    encode_values(fit_schema([2**60 + 1, 2**60 + 2] * 5), [float(2**60 + 1)], messages.append)
    (message,) = messages
    assert "round 64-bit IDs" in message


def test_na_value_with_a_thousands_separator_does_not_match_its_first_digits(write_file):
    frame = read_table(File(write_values(write_file, ["1,000", "1", "2.5"]), na_values="1,000"))
    assert frame.iloc[:, 0].isna().tolist() == [True, False, False]
