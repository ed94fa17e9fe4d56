"""Writing tables to CSV and Parquet files."""

import string

import numpy as np
import pandas as pd
import pytest

from autostack import InputError
from autostack.data import read_table
from autostack.data.io.writers import write_chunks, write_table


@pytest.mark.parametrize("name", ["t.csv", "t.tsv.gz", "t.csv.zip", "t.csv.zst", "t.parquet"])
def test_write_table_verbatim_round_trips(name, tmp_path):
    frame = pd.DataFrame({"id": ["-x7", "007"], "y": ["a,b", "c"]})
    write_table(frame, tmp_path / name, verbatim=True)
    assert read_table(tmp_path / name).to_dict("list") == frame.to_dict("list")


@pytest.mark.parametrize("seed", range(5))
def test_only_formulas_are_escaped_and_counted(seed, tmp_path, caplog):
    rng = np.random.default_rng(seed)

    def generate_word():
        return "".join(rng.choice([*string.ascii_letters, *string.digits, *" _-é"], 5))

    unchanged = [rng.choice([*"+-@"]) + generate_word() for _ in range(50)]
    unchanged += ["-1.5e3", "-$1,200.50", "+5%", "-", "a=b"]
    formulas = [f"{text}{rng.choice([*'(!|=+&:'])}{generate_word()}" for text in unchanged[:50]]
    formulas += [f"={generate_word()}", "\t=1+1", " -a", "@a\nb"]
    write_table(pd.DataFrame({"id": unchanged + formulas, "n": 1}), tmp_path / "t.csv")
    expected = unchanged + [f"'{text}" for text in formulas]
    assert read_table(tmp_path / "t.csv")["id"].tolist() == expected
    assert f"Escaped {len(formulas)} cell" in caplog.text


def test_bytes_are_written_decoded(tmp_path):
    write_table(pd.DataFrame({"y": ["café".encode(), b"=1+1"]}), tmp_path / "t.csv")
    assert (tmp_path / "t.csv").read_text("utf-8") == "y\ncafé\n'=1+1\n"


@pytest.mark.parametrize("name", ["t.jsonl", "t.json.gz", "t.feather", "t.arff", "t.parquet.gz"])
def test_format_that_is_only_read_is_rejected(name, tmp_path):
    with pytest.raises(InputError, match="CSV, TSV or Parquet"):
        write_table(pd.DataFrame({"y": [1]}), tmp_path / name)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "first_row", "message"),
    [
        ("t.csv", {"y": 1}, r"starts with the columns \['y'\]"),
        ("t.parquet", {"id": None, "y": 1}, "type differs from earlier rows"),
        ("t.parquet", {"id": 7, "y": 1}, "type differs from earlier rows"),
    ],
)
def test_write_chunks_rejects_chunk_with_other_columns_or_types(name, first_row, message, tmp_path):
    chunks = [pd.DataFrame([first_row]), pd.DataFrame([{"id": "a", "y": 2}])]
    with pytest.raises(InputError, match=message):
        write_chunks(chunks, tmp_path / name)
    assert not (tmp_path / name).exists()
