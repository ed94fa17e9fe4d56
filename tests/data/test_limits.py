"""The limits on the size of an input table."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from openpyxl import Workbook
from pyarrow import feather, parquet

from autostack import File, InputError
from autostack.data import infer_schema, limits, read_table
from autostack.data.io import typed_files


def test_oversized_table_is_rejected(write_file):
    oversized_value = "x" * (limits.VALUE_BYTES.maximum + 1)
    assert len(read_table(write_file(f"a,b\n1,{oversized_value[1:]}\n"))) == 1
    for preceding_row_count in (0, 100):
        path = write_file("a,b\n" + "1,2\n" * preceding_row_count + f"1,{oversized_value}\n")
        with pytest.raises(InputError, match="limit is 1,000,000"):
            read_table(path)
    with pytest.raises(InputError, match="limit is 1,000,000"):
        infer_schema(pd.DataFrame({"a": ["x", oversized_value]}), {})
    with pytest.raises(InputError, match="too many columns"):
        read_table(File(write_file("a," * limits.COLUMNS.maximum + "a\n"), delimiter=","))
    with pytest.raises(InputError, match="too many values"):
        read_table(write_file("a," * 9_999 + "a" + "\n" * 200_000))


def test_sheet_with_oversized_used_range_is_rejected(tmp_path):
    workbook = Workbook()
    workbook.active["A1"] = workbook.active["ZZ1000000"] = "x"
    workbook.save(tmp_path / "t.xlsx")
    with pytest.raises(InputError, match="too many cells in one sheet"):
        read_table(tmp_path / "t.xlsx")


@pytest.mark.parametrize("name", ["plain.parquet", "dictionary.parquet", "dictionary.feather"])
def test_dictionary_encoding_does_not_bypass_size_limit(name, tmp_path, monkeypatch):
    table = pa.table({"text": pa.DictionaryArray.from_arrays([0] * 5_000, ["a" * 1_000])})
    parquet.write_table(table, tmp_path / "plain.parquet", store_schema=False)
    parquet.write_table(table, tmp_path / "dictionary.parquet")
    feather.write_feather(table, tmp_path / "dictionary.feather")
    assert read_table(tmp_path / name)["text"].tolist() == ["a" * 1_000] * 5_000
    monkeypatch.setattr(limits, "UNCOMPRESSED_BYTES", limits.Limit(4_000_000, "bytes"))
    with pytest.raises(InputError, match="too many bytes"):
        read_table(tmp_path / name)


@pytest.mark.parametrize("limit", [100_000, 10**6, 4 * 10**9])
def test_small_row_groups_of_distinct_strings_are_measured_exactly(limit, tmp_path, monkeypatch):
    """The bound from the metadata is over 100 MB, and the decoded size is about 300 kB."""
    texts = [f"{n * 7919 % 10007:020}" for n in range(10_000)]
    frame = pd.DataFrame({"text": texts, "kind": pd.Categorical(["a", "b"] * 5_000)})
    frame.set_axis(frame.index + 5).to_parquet(path := tmp_path / "t.parquet", row_group_size=2_000)
    monkeypatch.setattr(limits, "UNCOMPRESSED_BYTES", limits.Limit(limit, "bytes"))
    if limit < 300_000:
        with pytest.raises(InputError, match="too many bytes"):
            read_table(path)
    else:
        pd.testing.assert_frame_equal(read_table(path), pd.read_parquet(path))


def test_parquet_directory_is_rejected_from_its_metadata(tmp_path):
    parquet.write_table(pa.table({"x": np.zeros(10**6, bool)}), first := tmp_path / "0.parquet")
    parquet.write_table(pa.table({str(n): [1] for n in range(1_000)}), first.with_stem("1"))
    with pytest.raises(InputError, match="too many values"):
        read_table(tmp_path)


@pytest.mark.parametrize("compression", ["lz4", "zstd"])
def test_compressed_feather_is_rejected_before_decompression(compression, tmp_path, monkeypatch):
    path = tmp_path / "t.feather"
    feather.write_feather(pa.table({"x": np.zeros(10**5)}), path, compression)
    monkeypatch.setattr(limits, "UNCOMPRESSED_BYTES", limits.Limit(700_000, "bytes"))
    with pytest.raises(InputError, match="too many bytes"):
        next(typed_files.read_feather(path, is_whole=True))


@pytest.mark.parametrize(
    ("values", "options"),
    [
        ([None, "a", "a" * 1_000] + ["a" * 1_000] * 5_000, {}),
        ([["a" * 1_000]] * 5_000, {}),
        ([{"text": "a" * 1_000}] * 5_000, {}),
        (["a" * 1_000] * 5_000, {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"}),
        (pa.array([b"a" * 1_000] * 5_000, pa.binary(1_000)), {}),
    ],
    ids=["short_first_value", "list", "struct", "shared_prefix", "fixed_size"],
)
def test_parquet_encoding_does_not_bypass_size_limit(values, options, tmp_path, monkeypatch):
    path, table = tmp_path / "t.parquet", pa.table({"x": values})
    parquet.write_table(table, path, **options)
    pd.testing.assert_frame_equal(read_table(path), table.to_pandas())
    monkeypatch.setattr(limits, "UNCOMPRESSED_BYTES", limits.Limit(4_000_000, "bytes"))
    with pytest.raises(InputError, match="too many bytes"):
        read_table(path)
