"""`autostack predict` on files that are read and written in chunks."""

import gzip
import io
import sys
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers import fit_tiny, make_mixed_frame, run_python
from pyarrow import parquet

from autostack import File, InputError
from autostack.cli.batch_prediction import predict_chunks
from autostack.data import read_table
from autostack.data.io import streams
from autostack.data.io.readers import read_chunks
from autostack.data.io.writers import write_chunks

ROW_COUNT = 3000
# Runs the command, then prints the peak resident memory in kB.
PEAK_MEMORY_SCRIPT = """
from autostack.cli import main
try:
    main()
finally:
    print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(streams, "CHUNK_BYTES", 1 << 15)


@pytest.fixture(scope="module")
def predictor():
    return fit_tiny(add_ids(make_mixed_frame()), ignore=["customer_id"])


def add_ids(frame):
    return frame.assign(customer_id=[f"{index:06}" for index in range(len(frame))])


def predict_file(predictor, file, output_path):
    write_chunks(predict_chunks(file, predictor.schema, predictor.predict_proba, []), output_path)


def make_file_contents():
    """Return the bytes of a table in each supported file variant, by file name."""
    rng = np.random.default_rng(0)
    notes = rng.choice(["café", 'a "b"', "two\nlines", "x; y, z", ""], ROW_COUNT)
    frame = pd.DataFrame({"note": notes, "price": rng.integers(9999, size=ROW_COUNT) / 8, "n": 3})
    csv_text = frame.to_csv(index=False)
    header, _, body = csv_text.partition("\n")
    # Only the first chunk shows that the comma in the last row is a decimal separator.
    decimal_rows = '"1,5",2\n' * (ROW_COUNT - 2000) + f"2,{'x' * 40}\n" * 1999 + '"1,234",2'
    return {
        "plain.csv": csv_text.encode(),
        "no_final_newline.csv": csv_text.rstrip().encode(),
        "bom_crlf.csv": frame.to_csv(index=False, lineterminator="\r\n").encode("utf-8-sig"),
        "utf16.csv": csv_text.encode("utf-16"),
        "cp1252.csv": frame.to_csv(index=False, sep=";", decimal=",").encode("cp1252"),
        "title_and_footer.csv": f"Sales report\n\n{csv_text}\nExported last night\n".encode(),
        "totals_row.csv": f"{csv_text}Total,{frame['price'].sum()},{3 * ROW_COUNT}\n".encode(),
        "units_row.csv": f"{header}\n,kg,m\n{body}".encode(),
        "concatenated.csv": (csv_text + csv_text).encode(),
        "ambiguous_decimal.csv": f"a,b\n{decimal_rows}".encode(),
        "compressed.csv.gz": gzip.compress(csv_text.encode()),
        "lines.jsonl": frame.to_json(orient="records", lines=True).encode(),
        "row_groups.parquet": frame.assign(note=frame["note"] * 20).to_parquet(row_group_size=700),
    }


FILE_CONTENTS = make_file_contents()


@pytest.mark.parametrize("file_name", FILE_CONTENTS)
def test_read_chunks_matches_read_table(file_name, small_chunks, tmp_path):
    path = tmp_path / file_name
    path.write_bytes(FILE_CONTENTS[file_name])
    chunks = list(read_chunks(File(path), print))
    assert len(chunks) > 1
    expected = read_table(path)
    assert len(expected) == (2 * ROW_COUNT if file_name == "concatenated.csv" else ROW_COUNT)
    if file_name.endswith(".parquet"):  # a later chunk could have nulls
        expected = expected.astype({"n": "Int64"})
    if file_name.endswith(".jsonl"):  # a later chunk could have any type
        expected = expected.astype(object)
    pd.testing.assert_frame_equal(pd.concat(chunks, ignore_index=True), expected)


@pytest.mark.parametrize(
    ("last_rows", "expected_message"),
    [
        (b"1,2,3,4\n", "line 9002 has 4 fields"),
        (b'"x,y",1\n1,"a\n2,b"\n', "line 9003 opens a quote"),
        (b"\xc3\xa9,1\n" * 9000 + b"\xe9,1\n", "--encoding"),
    ],
    ids=["extra_fields", "ambiguous_quotes", "invalid_utf8"],
)
def test_read_chunks_reports_error_in_later_chunk(
    last_rows, expected_message, small_chunks, tmp_path
):
    (tmp_path / "invalid.csv").write_bytes(b"a,b\n" + b"one,2\n" * 9000 + last_rows)
    with pytest.raises(InputError, match=expected_message):
        list(read_chunks(File(tmp_path / "invalid.csv"), print))


@pytest.mark.parametrize(
    "file_name", ["out.csv", "out.csv.gz", "out.csv.zip", "out.tsv.zst", "out.parquet"]
)
def test_predict_chunks_are_written_as_one_table(file_name, predictor, small_chunks, tmp_path):
    frame = add_ids(make_mixed_frame(row_count=ROW_COUNT, seed=1))
    frame.to_csv(tmp_path / "rows.csv", index=False)
    predict_file(predictor, File(tmp_path / "rows.csv"), tmp_path / file_name)
    output = read_table(tmp_path / file_name)
    assert output.pop("customer_id").tolist() == frame["customer_id"].tolist()
    np.testing.assert_allclose(output.astype(float), predictor.predict_proba(frame), atol=1e-5)


def test_predict_chunks_rejects_inconsistent_date_order(small_chunks, tmp_path):
    days = pd.date_range("2023-01-01", periods=365)
    predictor = fit_tiny(pd.DataFrame({"day": days.strftime("%d/%m/%Y"), "y": days.month > 6}))
    (tmp_path / "rows.csv").write_text("day,n\n" + "11/02/2023,1\n" * 9000 + "11/25/2023,1\n")
    output_path = tmp_path / "out.csv"
    output_path.write_text("existing content")
    with pytest.raises(InputError, match=r"in row 9,001.*date_order"):
        predict_file(predictor, File(tmp_path / "rows.csv"), output_path)
    assert output_path.read_text() == "existing content"
    predict_file(predictor, File(tmp_path / "rows.csv", date_order="mdy"), output_path)
    assert (pd.read_csv(output_path)["True"] > 0.5).all()


def test_predict_chunks_rejects_inconsistent_decimal_separator(small_chunks, tmp_path):
    predictor = fit_tiny(pd.DataFrame({"a": np.arange(99) / 9, "y": np.arange(99) > 50}))
    (tmp_path / "rows.csv").write_text("a,n\n" + '"1,234",1\n' * 9000 + '"1,5",1\n"2,5",1\n')
    with pytest.raises(InputError, match="--decimal"):
        predict_file(predictor, File(tmp_path / "rows.csv"), tmp_path / "out.csv")


def test_file_flags_reach_reader(tmp_path, run_cli):
    frame = pd.DataFrame({0: np.arange(99) / 9, 1: np.arange(99) > 50})
    predictor = fit_tiny(frame.rename(columns={1: "y"}))
    predictor.save(tmp_path / "model")
    (tmp_path / "rows.data").write_text('0.5,"a\n9.5,b"\n999,c\n')
    flags = ["--no-header", "--na-value", "999", "--na-value", "c", "--no-quoting", "--keep", "0"]
    result = run_cli(tmp_path, "predict", "model", "rows.data", *flags)
    missing_class = predictor.predict({0: None}).item()
    assert result.stdout.split() == ["0,y", "0.5,False", "9.5,True", f",{missing_class}"]


def test_predict_chunks_preserves_text_and_arrow_types_of_ids(small_chunks, tmp_path):
    predictor = fit_tiny(pd.DataFrame({"a": np.arange(99) / 9, "y": np.arange(99) > 50}))
    (tmp_path / "rows.csv").write_text("id;a\n1.010;1,5\n-5%;9,5\n")
    predict_file(predictor, File(tmp_path / "rows.csv"), tmp_path / "out.csv")
    assert pd.read_csv(tmp_path / "out.csv", dtype=str)["id"].tolist() == ["1.010", "-5%"]

    numbers = [None] * 2500 + list(range(1, 501))  # the first chunks hold only nulls
    ids = {
        "id": pa.array([number and 2**63 + number for number in numbers], pa.uint64()),
        "decimal_id": pa.array(range(ROW_COUNT)).cast(pa.decimal128(20)),
        "level_id": pa.array([number and f"n{number}" for number in numbers]).dictionary_encode(),
    }
    table = pa.table(ids | {"a": np.ones(ROW_COUNT)})
    parquet.write_table(table, tmp_path / "rows.pq", row_group_size=1000)
    predict_file(predictor, File(tmp_path / "rows.pq"), tmp_path / "out.pq")
    output = parquet.read_table(tmp_path / "out.pq")
    assert all(output[name].to_pylist() == column.to_pylist() for name, column in ids.items())
    predict_file(predictor, File(tmp_path / "rows.pq"), tmp_path / "out.csv")
    assert read_table(tmp_path / "out.csv")["id"].iloc[-1] == str(2**63 + 500)

    pd.DataFrame({"id": ["k", "m"], "a": 1}).set_index("id").to_parquet(tmp_path / "rows.pq")
    predict_file(predictor, File(tmp_path / "rows.pq"), tmp_path / "out.csv")
    assert pd.read_csv(tmp_path / "out.csv")["id"].tolist() == ["k", "m"]


def test_predict_copies_columns_verbatim_and_escapes_only_formulas(tmp_path, run_cli):
    frame = add_ids(make_mixed_frame())
    frame["y"] = np.where(frame["y"] == "yes", 1, -1)
    fit_tiny(frame.drop(columns="customer_id")).save(tmp_path / "model")
    frame["customer_id"] = ["=1+1", "-7", "+44 20", *frame["customer_id"][3:]]
    with zipfile.ZipFile(tmp_path / "rows.csv.zip", "w") as archive:
        archive.writestr("rows.csv", frame.to_csv(index=False))
    result = run_cli(tmp_path, "predict", "model", "rows.csv.zip", "--keep", "y")
    output = pd.read_csv(io.StringIO(result.stdout), dtype=str)
    assert output.columns.tolist() == ["y_given", "customer_id", "y"]
    assert output["customer_id"][:4].tolist() == ["'=1+1", "-7", "+44 20", "000003"]
    assert "Escaped 1 cell" in result.stderr
    assert set(output["y"]) == {"-1", "1"}


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_predict_peak_memory_does_not_grow_with_piped_input(tmp_path):
    values = np.arange(100) % 7
    fit_tiny(pd.DataFrame({"a": values, "y": values > 3})).save(tmp_path / "model")
    arguments = ["predict", "model", "/dev/stdin", "-o", "out.csv"]
    peak_kilobytes = []
    for row_count in (60_000, 360_000):
        csv_text = "a,padding\n" + f"5,{'x' * 1000}\n" * row_count
        process = run_python("-c", PEAK_MEMORY_SCRIPT, *arguments, cwd=tmp_path, input=csv_text)
        assert pd.read_csv(tmp_path / "out.csv")["y"].sum() == row_count, process.stderr
        peak_kilobytes.append(int(process.stdout))
    assert peak_kilobytes[1] - peak_kilobytes[0] < 100_000  # the input grows by 300,000 kB
