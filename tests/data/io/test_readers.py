"""`read_table` across file formats, CSV dialects and dataframe libraries."""

import csv
import gzip
import zipfile

import numpy as np
import pandas as pd
import polars
import pyarrow as pa
import pytest
import xlwt
from helpers import fit_tiny, make_mixed_frame
from pyxlsbwriter import XlsbWriter

from autostack import InputError
from autostack.data import infer_schema, limits, read_table


def make_sales_frame(seed=0, row_count=80):
    """Return a regression table with accents, delimiters and quotes in a string column."""
    rng = np.random.default_rng(seed)
    frame = make_mixed_frame("regression", row_count, seed)
    towns = ["Köln", "Nîmes, Gard", "L'Aquila", 'a "b"; c']
    frame.insert(0, "town", rng.choice(towns, row_count))
    frame["price"] = rng.uniform(-500, 90_000, row_count).round(2)
    return frame.assign(y=(frame["y"] * 30).round(1))


def make_csv_exporter(name="t.csv", edit_frame=None, edit_text=None, encoding="utf-8", **options):
    """Return an exporter that applies `edit_frame`, `to_csv(**options)` and then `edit_text`."""

    def export_csv(frame, directory):
        if edit_frame:
            frame = edit_frame(frame)
        text = frame.to_csv(index=False, **{"lineterminator": "\n"} | options)
        if edit_text:
            text = edit_text(text)
        (directory / name).write_bytes(text.encode(encoding))
        return directory / name

    return export_csv


def make_pandas_exporter(name, method_name="to_csv", **options):
    """Return an exporter that calls the DataFrame method `method_name` with `options`."""

    def export_file(frame, directory):
        getattr(frame, method_name)(directory / name, index=False, **options)
        return directory / name

    return export_file


def convert_to_rows(frame):
    """Return the header and the rows of `frame` as lists, with None for missing values."""
    return [list(frame), *frame.astype(object).where(frame.notna(), None).to_numpy().tolist()]


def export_xls(frame, directory):
    workbook = xlwt.Workbook()
    sheet = workbook.add_sheet("sales")
    date_style = xlwt.easyxf(num_format_str="yyyy-mm-dd hh:mm")
    for row_index, row in enumerate(convert_to_rows(frame)):
        for column_index, value in enumerate(row):
            style = date_style if isinstance(value, pd.Timestamp) else xlwt.Style.default_style
            sheet.write(row_index, column_index, value, style)
    workbook.save(directory / "t.xls")
    return directory / "t.xls"


def export_feather(frame, directory):
    frame.to_feather(directory / "t.feather")
    return directory / "t.feather"


def export_xlsb(frame, directory):
    with XlsbWriter(str(directory / "t.xlsb")) as writer:
        writer.add_sheet("sales")
        writer.write_sheet(convert_to_rows(frame))
    return directory / "t.xlsb"


def make_amount_formatter(template, thousands=",", decimal="."):
    """Return a function that formats a frame's `price` and `y` with these separators."""
    separators = str.maketrans({",": thousands, ".": decimal})

    def format_amount(value):
        return template.format(value).translate(separators)

    return lambda frame: frame.assign(
        price=frame["price"].map(format_amount), y=frame["y"].map(format_amount)
    )


def append_totals_row(frame):
    totals = frame[["size", "noise", "count", "price", "y"]].sum().to_dict()
    totals_row = pd.DataFrame([{"town": "Total"} | totals], dtype=object)
    return pd.concat([frame.astype(object), totals_row])


def quote_and_pad_fields(text):
    """Rewrite CSV text with every field quoted and a space after every delimiter."""
    rows = csv.reader(text.splitlines())
    return "\n".join(", ".join(f'"{field.replace('"', '""')}"' for field in row) for row in rows)


JSON_OPTIONS = {"orient": "records", "date_format": "iso", "double_precision": 15}
EUROPEAN_DIALECT = {"sep": ";", "decimal": ","}
# An exporter takes a frame and a directory, and returns a table source: a path or a dataframe.
EXPORTERS = {
    "plain": make_csv_exporter(),
    "semicolons": make_csv_exporter(sep=";"),
    "tabs": make_csv_exporter("t.txt", sep="\t"),
    "pipes": make_csv_exporter(sep="|"),
    "decimal commas": make_csv_exporter(**EUROPEAN_DIALECT),
    "quoted decimal commas": make_csv_exporter(decimal=","),
    "thousands commas": make_csv_exporter(edit_frame=make_amount_formatter("{:,.2f}")),
    "thousands points": make_csv_exporter(
        edit_frame=make_amount_formatter("{:,.2f}", thousands=".", decimal=","), **EUROPEAN_DIALECT
    ),
    "thousands spaces": make_csv_exporter(
        edit_frame=make_amount_formatter("{:,.2f}", thousands="\u00a0", decimal=","),
        **EUROPEAN_DIALECT,
    ),
    "dollars": make_csv_exporter(edit_frame=make_amount_formatter("${:,.2f}")),
    "euros": make_csv_exporter(
        edit_frame=make_amount_formatter("{:,.2f} €", thousands=".", decimal=","),
        encoding="cp1252",
        **EUROPEAN_DIALECT,
    ),
    "byte-order mark": make_csv_exporter(encoding="utf-8-sig", lineterminator="\r\n"),
    "UTF-16": make_csv_exporter(encoding="utf-16", sep="\t"),
    "combining accents": make_csv_exporter(edit_text=lambda text: text.replace("ö", "o\u0308")),
    "empty rows": make_csv_exporter(
        edit_text=lambda text: text.replace("\n", "\n\n", 3) + " \n" + "," * 9
    ),
    "title": make_csv_exporter(edit_text=lambda text: f"Sales, 2022\n\n{text}"),
    "padded title": make_csv_exporter(
        edit_text=lambda text: f"Sales{';' * 9}\r\n{';' * 9}\r\n{text}", sep=";"
    ),
    "delimiter hint": make_csv_exporter(edit_text=lambda text: f"sep=;\n{text}", sep=";"),
    "units row": make_csv_exporter(
        edit_text=lambda text: text.replace("\n", "\n,m,m,,,,,,EUR,EUR\n", 1)
    ),
    "footer": make_csv_exporter(edit_text=lambda text: f"{text}\nSource: the shop\n"),
    "totals row": make_csv_exporter(edit_frame=append_totals_row),
    "repeated header": make_csv_exporter(edit_text=lambda text: text + text.partition("\n")[0]),
    "trailing delimiter": make_csv_exporter(edit_text=lambda text: text.replace("\n", ",\n")),
    "trailing delimiter except in header": make_csv_exporter(
        edit_text=lambda text: text.replace("\n", ",\n").replace(",\n", "\n", 1)
    ),
    "spaces before quotes": make_csv_exporter(edit_text=quote_and_pad_fields),
    "day first": make_csv_exporter(date_format="%d/%m/%Y %H:%M"),
    "month first": make_csv_exporter(date_format="%m/%d/%y %I:%M %p"),
    "month names": make_csv_exporter(date_format="%d %b %Y %H:%M:%S"),
    **{suffix: make_pandas_exporter(f"t.csv.{suffix}") for suffix in ("gz", "bz2", "xz", "zip")},
    "parquet": make_pandas_exporter("t.PARQUET", "to_parquet"),
    "feather": export_feather,
    "jsonl": make_pandas_exporter("t.jsonl.gz", "to_json", lines=True, **JSON_OPTIONS),
    "json": make_pandas_exporter("t.json", "to_json", indent=2, **JSON_OPTIONS),
    "spaces": make_csv_exporter(sep=" "),
    "xlsx": make_pandas_exporter("t.xlsx", "to_excel"),
    "xlsx with offset": make_pandas_exporter("t.xlsx", "to_excel", startrow=2, startcol=1),
    "xlsm": make_pandas_exporter("t.xlsm", "to_excel"),
    "xls": export_xls,
    "xlsb": export_xlsb,
    "ods": make_pandas_exporter("t.ods", "to_excel"),
    "polars": lambda frame, _: polars.from_pandas(frame),
    "arrow": lambda frame, _: pa.Table.from_pandas(frame),
}


@pytest.fixture(scope="module")
def predictor():
    return fit_tiny(make_sales_frame())


@pytest.mark.parametrize(("seed", "format_name"), list(enumerate(EXPORTERS, start=1)))
def test_predictions_are_independent_of_table_format(predictor, seed, format_name, tmp_path):
    export_table = EXPORTERS[format_name]
    test = make_sales_frame(seed)
    expected = predictor.predict(test)
    pd.testing.assert_series_equal(predictor.predict(export_table(test, tmp_path)), expected)
    predictor_from_export = fit_tiny(export_table(make_sales_frame(), tmp_path))
    pd.testing.assert_series_equal(predictor_from_export.predict(test), expected)


@pytest.mark.parametrize("rename_column", [str.upper, str.title, " {} ".format])
def test_predictions_are_independent_of_header_case_and_padding(predictor, rename_column):
    frame = make_sales_frame(seed=1)
    renamed = frame.rename(columns=rename_column)
    pd.testing.assert_series_equal(predictor.predict(renamed), predictor.predict(frame))


@pytest.mark.parametrize(
    ("format_name", "expected"),
    [
        ("title", "line 3 as the header"),
        ("totals row", "totals row, from line 82"),
        ("units row", "units, from line 2"),
        ("footer", "from line 83"),
        ("euros", "Windows-1252"),
    ],
)
def test_read_table_logs_skipped_rows_and_guessed_encoding(format_name, expected, tmp_path):
    messages = []
    read_table(EXPORTERS["plain"](make_sales_frame(), tmp_path), messages.append)
    assert not messages
    read_table(EXPORTERS[format_name](make_sales_frame(), tmp_path), messages.append)
    (message,) = messages
    assert expected in message


@pytest.mark.parametrize(
    "format_name", ["plain", "gz", "zip", "xlsx", "parquet", "feather", "jsonl"]
)
def test_read_table_enforces_uncompressed_size_limit(format_name, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "UNCOMPRESSED_BYTES", limits.Limit(5_000, "uncompressed bytes"))
    with pytest.raises(InputError, match="too many uncompressed bytes"):
        read_table(EXPORTERS[format_name](make_sales_frame(), tmp_path))


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("", "t.csv", "empty"),
        ("a,b,c\n1,2,3\n4,5,6\n7,8\n", "t.csv", "line 4 has 2 fields"),
        ('a,b\n1,"x\ny"\n3,4,5\n6,7\n', "t.csv", "line 4 has 3 fields"),
        ('a,b\n1,2\n3,"x\ny\n5,6\n', "t.csv", "line 4 has 1 fields"),
        ('{"a": 1}\n{"a": \n', "t.jsonl", "line 2 is not valid JSON"),
        ("[1, 2]", "t.json", "must be an object"),
        ('{"a": {"0": 1}, "b": {"0": 2}}', "t.json", "orient='records'"),
        ("a,b,a\n1,2,3\n", "t.csv", r"repeated: \['a'\]"),
        (gzip.compress(b"a,b\n1,2\n" * 99, mtime=0)[:-9], "t.csv.gz", "Cannot read"),
        ("a,b\n1,2\n", "t.xlsx", "Cannot read"),
        ("a,b\n1,2\n", "t.parquet", "Cannot read"),
    ],
)
def test_read_table_rejects_malformed_file(content, name, message, write_file):
    with pytest.raises(InputError, match=message):
        read_table(write_file(content, name))


@pytest.mark.parametrize("source", [[1, 2], np.zeros((2, 2)), polars.LazyFrame()])
def test_read_table_rejects_unsupported_source_type(source):
    with pytest.raises(InputError, match="A table is"):
        read_table(source)


def test_read_table_requires_exactly_one_table_in_zip(tmp_path):
    path = tmp_path / "t.zip"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("a.csv", "a,b\n1,2\n")
        archive.writestr("__MACOSX/._a.csv", "")
    assert read_table(path).shape == (1, 2)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("b.csv", "")
    with pytest.raises(InputError, match="one table"):
        read_table(path)


def test_polars_dtypes_encode_like_pandas_equivalents():
    frame = polars.DataFrame(
        {"n": [1, None, 3], "day": ["2024-01-02", None, "2024-03-04"], "kind": ["a", "b", None]}
    )
    typed = frame.cast({"kind": polars.Categorical}).with_columns(polars.col("day").str.to_date())
    schema = infer_schema(read_table(typed), {})
    assert schema.kinds == {"n": "number", "day": "date", "kind": "category"}
    expected = schema.transform(read_table(frame.to_pandas())).values
    np.testing.assert_array_equal(schema.transform(read_table(typed)).values, expected)


def test_series_is_one_row():
    frame = pd.DataFrame({"id": [2**60 + 1, 7], "x": [0.5, 1.5], "town": ["a", "b"]}, index=[4, 9])
    pd.testing.assert_frame_equal(read_table(frame.loc[4]), frame[:1])


@pytest.mark.parametrize("dtype", [polars.Int64, polars.UInt64, polars.Int128])
def test_long_integers_beside_nulls_keep_every_digit(dtype):
    ids = [2**60 + 1, None, 2**60 + 2]
    frame = polars.DataFrame({"id": polars.Series(ids, dtype=dtype)})
    for source in (frame, {"id": ids}, frame.to_dicts()):
        assert list(map(int, read_table(source)["id"].dropna())) == ids[::2]


@pytest.mark.parametrize(
    ("array", "expected"),
    [
        (pa.array(["a", "b"] * 9, pa.string_view()), "category"),
        (pa.RunEndEncodedArray.from_arrays([9, 18], [0.5, 1.5]), "number"),
    ],
)
def test_arrow_dtype_that_pandas_cannot_process_is_converted(array, expected):
    frame = pd.DataFrame({"c": pd.arrays.ArrowExtensionArray(array)})
    assert infer_schema(read_table(frame), {}).kinds == {"c": expected}
    assert frame["c"].dtype == pd.ArrowDtype(array.type)
