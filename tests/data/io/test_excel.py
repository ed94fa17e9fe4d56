"""The workbook reader: sheet selection, and numbers that are stored as text."""

import pandas as pd
import pytest
from openpyxl import Workbook

from autostack import File, InputError
from autostack.data import read_table
from autostack.data.metadata_columns import read_quantity

AMOUNT_COLUMNS = {"typed": [1.234], "text": ["0,5"]}


def write_workbook(directory, **sheets):
    """Write each mapping of columns in `sheets` to a sheet of that name, and return the path."""
    path = directory / "t.xlsx"
    with pd.ExcelWriter(path) as writer:
        for sheet_name, columns in sheets.items():
            pd.DataFrame(columns).to_excel(writer, sheet_name=sheet_name, index=False)
    return path


def test_only_sheet_with_table_is_selected_automatically(tmp_path):
    frame = read_table(write_workbook(tmp_path, notes={"Read me": ["first"]}, data=AMOUNT_COLUMNS))
    assert [read_quantity(frame[name])[0] for name in frame] == [1.234, 0.5]


def test_workbook_with_several_tables_requires_sheet_option(tmp_path):
    path = write_workbook(tmp_path, old={"a": [1], "b": [2]}, new=AMOUNT_COLUMNS)
    with pytest.raises(InputError, match=r"\['old', 'new'\].*--sheet"):
        read_table(path)
    with pytest.raises(InputError, match="Did you mean 'new'"):
        read_table(File(path, sheet="neu"))
    for sheet in ("new", 2, "2"):
        assert list(read_table(File(path, sheet=sheet))) == list(AMOUNT_COLUMNS)


def test_ambiguous_number_stored_as_text_requires_decimal_option(tmp_path):
    path = write_workbook(tmp_path, data={"a": [914, "5.876"], "b": 1})
    with pytest.raises(InputError, match=r"'5.876' in row 2.*--decimal"):
        read_quantity(read_table(path)["a"])
    assert read_quantity(read_table(File(path, decimal=","))["a"]).tolist() == [914, 5876]


def test_numbers_stay_numeric_and_empty_row_is_kept(tmp_path):
    columns = {"n": [1, None, 3], "x": [1.234, None, 2], "mixed": [1, None, "a"]}
    frame = read_table(write_workbook(tmp_path, data=columns))
    assert frame.dtypes.astype(str).tolist() == ["Int64", "float64", "object"]
    assert frame.dropna().to_numpy().tolist() == [[1, 1.234, 1], [3, 2, "a"]]
    assert frame.iloc[1].isna().all()


def test_styled_empty_cell_does_not_count_toward_size_limit(tmp_path):
    workbook = Workbook()
    for row in [["a", "b"], [1, 2], [3, 5]]:
        workbook.active.append(row)
    workbook.active["AMJ1048576"].number_format = "0.00"
    workbook.save(tmp_path / "t.xlsx")
    assert read_table(tmp_path / "t.xlsx").to_dict("list") == {"a": [1, 3], "b": [2, 5]}


def test_formula_without_stored_result_is_rejected_only_in_selected_sheet(tmp_path):
    path = write_workbook(tmp_path, raw={"a": [1], "b": [2]}, sums={"a": [1], "b": ["=A2*2"]})
    assert len(read_table(File(path, sheet="raw"))) == 1
    with pytest.raises(InputError, match="row 2 has a formula with no stored result"):
        read_table(File(path, sheet="sums"))


def test_empty_row_inside_a_sheet_is_kept_and_logged(tmp_path):
    messages = []
    path = write_workbook(tmp_path, data={"a": [1, None, 3], "b": [2, None, 7]})
    assert len(read_table(path, messages.append)) == 3
    assert messages == ["Read empty rows as missing values, from line 3."]
