"""Parsing of formatted numbers: separators, signs, currencies and units."""

import numpy as np
import pandas as pd
import pytest

from autostack import InputError
from autostack.data.metadata_columns import is_date, read_quantity


@pytest.mark.parametrize(
    ("strings", "expected"),
    [
        (["1,5", "1.234,5", "1.234", "NA"], [1.5, 1234.5, 1234, np.nan]),
        (["1,234.5", "1,234", "12,34,567", "1e3"], [1234.5, 1234, 1234567, 1000]),
        (["987", "1,230"], [987, 1230]),
        (["$1,200", "($5.50)", "-$2", "$-3", "4"], [1200, -5.5, -2, -3, 4]),
        (["1\u00a0234,5 €", "7 €"], [1234.5, 7]),
        ([" $1,200.00 ", " $-   "], [1200, 0]),
        (["1,50 €", " -   € "], [1.5, 0]),
        (["CHF 1'000.5", "CHF 2"], [1000.5, 2]),
        (["\u22121.5", "2.5-", "+3", "-inf", "#DIV/0!"], [-1.5, -2.5, 3, -np.inf, np.nan]),
        (["1 year", "2 years", "0"], [1, 2, 0]),
        (["1.5k", "2k", "900", "1.2M", "-3B"], [1500, 2000, 900, 1.2e6, -3e9]),
        (["€850K", "€1.5m", "€0"], [850_000, 1.5e6, 0]),
        (["\uff11\uff12\uff0e\uff15", "3"], [12.5, 3]),
        (["300K", "290K"], [300, 290]),
        ([1.234, "0,5", 7], [1.234, 0.5, 7]),
        (["12.5%", "3 %"], [12.5, 3]),
        (["80 m²", "1,5 m²"], [80, 1.5]),
        (["1700000000.001", ""], [1700000000.001, np.nan]),
    ],
)
def test_read_quantity_parses_formatted_numbers(strings, expected):
    np.testing.assert_array_equal(read_quantity(pd.Series(strings)), expected)
    assert not is_date(pd.Series(strings))


@pytest.mark.parametrize(
    ("strings", "message"),
    [
        (["1", "heavy"], "'heavy' in row 2"),
        (["1 kg", "2 kg", "500 g"], "'500 g' in row 3"),
        (["1,234", "5,678"], "number:,"),
        (["1,234", "1,5", "2.5"], "'2.5' in row 3, and '1,5' in row 2"),
        (["12", "14", "12B"], "'12B' in row 3"),
    ],
)
def test_read_quantity_rejects_invalid_or_ambiguous_number(strings, message):
    with pytest.raises(InputError, match=message):
        read_quantity(pd.Series(strings, name="x"))


@pytest.mark.parametrize(
    ("train_values", "kind", "new_value", "expected"),
    [
        (["1,5", "2"], None, "1,234", 1.234),
        (["1,5", "2"], None, "1.234", 1234),
        (["1,5", "2"], None, "1.23", 1.23),
        (["1.000,5", "2"], None, "1.234", 1234),
        (["1.5", "2"], None, "1,234", 1234),
        (["1,234", "2,345"], "number:,", "3,456", 3.456),
        (["1 kg", "2 kg"], None, 3, 3),
        (["1,234 kg", "2,345 kg"], "number:,", "3,456 kg", 3.456),
        ([f"{count} days" for count in range(10)], None, pd.Timedelta(hours=36), 1.5),
        (["(2,000.00)", "(1,000.00)"], None, "5.50", 5.5),
        (["850K", "900K"], None, "1.2M", 1200),
        (["1.000,5", "2"], None, 1.234, 1.234),
        ([1, 2], None, "€3", 3),
        ([1, 2], "code", "X9", np.nan),
    ],
)
def test_single_value_is_parsed_with_training_format(
    train_values, kind, new_value, expected, encode_column
):
    encoded = encode_column(train_values, [new_value], kind)
    np.testing.assert_allclose(encoded, [[expected]], rtol=1e-6)


@pytest.mark.parametrize(
    ("train_values", "new_value"),
    [(["1 kg", "2 kg"], "3 lb"), (["$1", "$2"], "€3"), (["10%", "20%"], 0.3), ([0.1, 0.2], "30%")],
)
def test_transform_rejects_unit_that_differs_from_training(train_values, new_value, encode_column):
    with pytest.raises(InputError, match="'value'"):
        encode_column(train_values, [new_value])


def test_error_gives_the_row_of_a_number_with_full_width_digits(encode_column):
    with pytest.raises(InputError, match="'3 lb' in row 2"):
        encode_column(["1 kg", "2 kg"], ["1 kg", "\uff13 lb"])
