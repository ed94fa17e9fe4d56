"""Which rows of a text file or a sheet are data: empty rows, padding, notes and totals."""

import pandas as pd
import pytest
from helpers import fit_tiny

from autostack.data import read_table


@pytest.mark.parametrize(
    ("last_row", "is_dropped"),
    [
        (["Total", 21, 2.1], True),
        (["Grand total", 21, 0.35], True),
        ([None, 21, 2.1], True),
        (["Yhteensä", 21, None], True),
        (["Total", 4, 0.2], False),
        (["a", 21, 0.2], False),
    ],
)
def test_last_row_is_dropped_only_if_it_holds_totals(last_row, is_dropped, tmp_path):
    data_rows = [["a", n, n / 10] for n in range(1, 7)]
    frame = pd.DataFrame([*data_rows, last_row], columns=["y", "n", "x"])
    frame.to_excel(tmp_path / "t.xlsx", index=False)
    expected_row_count = 6 if is_dropped else 7
    assert len(read_table(tmp_path / "t.xlsx")) == expected_row_count


def test_fit_and_evaluate_drop_same_totals_row(write_file, caplog):
    data_rows = "".join(f"{n},{2 * n + n % 3}\n" for n in range(1, 11))
    # Each of the last two rows sums the rows above it, so filtering twice would drop both.
    path = write_file(f"x,y\n{data_rows}55,120\n110,240\n")
    predictor = fit_tiny(path)
    assert len(predictor.oof_predictions()) == 11
    predictor.evaluate(path)
    assert "This is the training table" in caplog.text


@pytest.mark.parametrize(
    "text",
    [
        "id,damage,value\n1,Minor,9000\n2,Major,4100\n3,Total Loss,700\n",
        "id,damage,value\n1,Minor,9000\n2,Major,4100\n3,Total,700\n",
        "id,damage\n1,Minor\n2,Major\n3,Total\n",
        "damage,value\nMinor,100\nMajor,200\nTotal Loss,300\n",
        "name,n\na,1\nb,1\nc,1\nd,1\ne,1\nf,5\n",
        "n\n1\n1\n1\n1\n1\n5\n",
    ],
)
def test_last_row_that_adds_up_by_chance_is_kept(text, write_file):
    assert len(read_table(write_file(text))) == text.count("\n") - 1


@pytest.mark.parametrize(
    ("text", "expected", "is_logged"),
    [
        ("a,b\n,\n1,2\n\n,\n3,4\n,\n", ["", "1", "", "3", ""], False),
        ('a\n\n1\n""\n\n2\n\n""\n', ["", "1", "", "", "2", "", ""], False),
        ("a\n1\n\n", ["1"], True),
        ("a,b\n1,2\n,\n\n,\n", ["1", ""], True),
        ("a,b\n1,2\n,\nSource: the shop,\n", ["1"], True),
        ("a,b\n1,2\n" + ",\n" * 10, ["1"], True),
        ("a,b\n" + ",\n" * 10, [""] * 10, False),
        ("a,b\nx,5\ny,7\n,\nTotal,12\n", ["x", "y"], True),
    ],
)
def test_empty_rows_are_data_unless_they_are_padding(text, expected, is_logged, write_file):
    messages = []
    assert read_table(write_file(text), messages.append)["a"].tolist() == expected
    assert bool(messages) == is_logged


@pytest.mark.parametrize("placeholder", ["-", ".", "inf", "unknown"])
def test_first_row_of_placeholders_is_not_dropped_as_units(placeholder, write_file):
    frame = read_table(write_file(f"x,y\n{placeholder},{placeholder}\n1,2\n3,4\n"))
    assert frame["x"].tolist() == [placeholder, "1", "3"]


@pytest.mark.parametrize(
    ("last_row", "expected_row_count"),
    [("Total,21,210,0.9", 6), ("Total sales,21,210,0.9", 6), ("Total Loss,21,7,0.9", 7)],
)
def test_totals_row_may_hold_rate(last_row, expected_row_count, write_file):
    rows = "".join(f"a,{n},{10 * n},0.{n}\n" for n in range(1, 7))
    assert len(read_table(write_file(f"y,n,x,rate\n{rows}{last_row}\n"))) == expected_row_count


@pytest.mark.parametrize(
    ("body", "expected_row_count"),
    [("1,2\n3,5\n,\n", 3), ("1,2\n3,5\n,\n,\n", 2), ("1,2\n,\n3,5\n,\n,\n", 5)],
)
def test_empty_last_rows_are_padding_unless_single_or_the_data_is_sparse(
    body, expected_row_count, write_file
):
    messages = []
    assert len(read_table(write_file(f"a,b\n{body}"), messages.append)) == expected_row_count
    assert len(messages) == (expected_row_count < body.count("\n"))
