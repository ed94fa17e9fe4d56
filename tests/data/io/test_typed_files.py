"""Parquet directories, Feather, JSON and ARFF."""

import json

import pandas as pd
import polars
import pyarrow as pa
import pytest
from pyarrow import feather, parquet

from autostack import File, InputError
from autostack.data import read_table
from autostack.data.io.readers import read_chunks

ARFF_HEADER = """% A comment
@relation sample
@attribute id integer
@attribute 'unit price' numeric
@attribute note string
@attribute day date "yyyy-MM-dd"
@attribute y {0, 1}
@data
"""


def read_whole_and_chunked(path):
    return [read_table(path), pd.concat(read_chunks(File(path), print), ignore_index=True)]


def convert_to_lists(frame):
    return frame.astype(object).where(frame.notna(), None).to_dict("list")


@pytest.mark.parametrize("name", ["t.parquet", "t.feather", "t.jsonl", "t.json", "t.arff"])
@pytest.mark.parametrize("largest_id", [2**63 - 1, 2**64 - 1])
def test_long_integers_beside_nulls_keep_every_digit(name, largest_id, tmp_path):
    columns = {"id": [2**60 + 1, None, largest_id]}
    table = pa.table(columns, pa.schema({"id": "uint64" if largest_id > 2**63 else "int64"}))
    parquet.write_table(table, tmp_path / "t.parquet")
    feather.write_feather(table, tmp_path / "t.feather")
    (tmp_path / "t.json").write_text(json.dumps(table.to_pylist()))
    (tmp_path / "t.jsonl").write_text("\n".join(map(json.dumps, table.to_pylist())))
    rows = "\n".join(str(value or "?") for value in columns["id"])
    (tmp_path / "t.arff").write_text(f"@relation t\n@attribute id numeric\n@data\n{rows}")
    for frame in read_whole_and_chunked(tmp_path / name):
        assert convert_to_lists(frame) == columns


@pytest.mark.parametrize("name", ["sales", "sales.parquet", "sales.v2"])
def test_partitioned_directory_has_numeric_and_null_keys(name, tmp_path):
    columns = {"x": [1, 2, 3], "year": [2020, 2021, None], "region": ["a", None, "b"]}
    parquet.write_to_dataset(pa.table(columns), tmp_path / name, ["year", "region"])
    (tmp_path / name / "_SUCCESS").touch()
    for frame in read_whole_and_chunked(tmp_path / name):
        assert convert_to_lists(frame) == columns


def test_partition_keys_keep_their_digits(tmp_path):
    columns = {"x": [1, 2], "code": ["007", "7"], "id": [2**60 + 1, 1], "rate": [1.5, 2.5]}
    columns["empty"] = [None, None]
    parquet.write_to_dataset(pa.table(columns), tmp_path, ["code", "id", "rate", "empty"])
    assert convert_to_lists(read_table(tmp_path)) == columns


def test_files_written_by_polars_are_read(tmp_path):
    columns = {"year": [2020, 2021], "town": ["a", None], "note": ["x", "y"]}
    frame = polars.DataFrame(columns).cast({"town": polars.Categorical})
    frame.write_parquet(tmp_path / "parts", partition_by="year")
    frame.write_ipc(tmp_path / "t.arrow", compression="zstd")
    frame.write_ipc_stream(tmp_path / "t.arrows")
    for path in tmp_path.iterdir():
        assert list(map(convert_to_lists, read_whole_and_chunked(path))) == [columns] * 2


def test_typed_file_keeps_last_row_of_sums(tmp_path):
    frame = pd.DataFrame({"name": ["a", "b", "Total"], "x": [10, 20, 30]})
    frame.to_parquet(tmp_path / "t.parquet")
    pd.testing.assert_frame_equal(read_table(tmp_path / "t.parquet"), frame)


def test_arff_has_strings_numbers_and_missing_values(write_file):
    path = write_file(f"{ARFF_HEADER}1,2.5,'café, ok',2024-01-31,0\n2,?,?,?,1\n", "t.arff")
    assert convert_to_lists(read_table(path)) == {
        "id": [1, 2],
        "unit price": [2.5, None],
        "note": ["café, ok", None],
        "day": ["2024-01-31", None],
        "y": ["0", "1"],
    }


def test_directory_without_parquet_files_is_rejected(tmp_path):
    with pytest.raises(InputError, match="no Parquet files"):
        read_table(tmp_path)


@pytest.mark.parametrize(
    "array",
    [
        pa.array([[1.0, 2.0], [3.0, 4.0]]),
        pa.array([[1.0, 2.0], [3.0, 4.0]], pa.list_(pa.float32(), 2)),
        pa.array([{"a": 1}, {"a": 2}]),
        pa.array(["x", "y"]).dictionary_encode(),
    ],
)
def test_nested_arrow_dtype_survives_parquet_and_arrow_with_its_index(array, tmp_path):
    frame = pd.DataFrame({"value": pd.arrays.ArrowExtensionArray(array)}, index=[7, 3])
    frame.to_parquet(tmp_path / "t.parquet")
    for source in (tmp_path / "t.parquet", pa.table(frame)):
        actual = read_table(source)
        assert actual.index.tolist() == [7, 3]
        assert pa.array(actual["value"].tolist()).to_pylist() == array.to_pylist()


def test_binned_column_survives_arrow():
    frame = pd.DataFrame({"bin": pd.cut([1, 2, 3, 4], 2)})
    assert read_table(pa.table(frame))["bin"].tolist() == frame["bin"].tolist()
