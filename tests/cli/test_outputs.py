"""Validation of output paths, and the fallback locations for a failed write."""

from unittest.mock import Mock

import pandas as pd
import pytest
import typer

from autostack.cli.outputs import check_outputs, write_outputs
from autostack.data.io.writers import write_table
from autostack.errors import InputError, OutputError

FRAME = pd.DataFrame({"y": [1, 2]})


@pytest.mark.parametrize("name", ["out.xlsx", "out.XLS", "out.ods"])
def test_check_outputs_rejects_workbook_with_same_error_as_write_table(name, tmp_path):
    with pytest.raises(InputError, match="CSV, TSV or Parquet") as check_error:
        check_outputs(inputs=[], tables=[None, tmp_path / name])
    with pytest.raises(InputError) as write_error:
        write_table(FRAME, tmp_path / name)
    assert str(check_error.value) == str(write_error.value)
    assert not list(tmp_path.iterdir())


def test_check_outputs_accepts_any_suffix_for_non_table_output(tmp_path):
    check_outputs(inputs=[None], non_tables=[tmp_path / "model.xlsx"])


def test_write_outputs_falls_back_to_unused_path_on_output_error(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "out.csv").write_text("existing content")

    def write_frame(path):
        write_table(FRAME, path)

    unwritable_path = tmp_path / "missing_directory" / "out.csv"
    with pytest.raises(typer.Exit) as exit_info:
        write_outputs({unwritable_path: write_frame, tmp_path / "next.csv": write_frame})
    assert exit_info.value.exit_code == 1
    assert f"Saved to {tmp_path / 'out.2.csv'} instead." in capsys.readouterr().err
    assert (tmp_path / "out.csv").read_text() == "existing content"
    for name in ("out.2.csv", "next.csv"):
        pd.testing.assert_frame_equal(pd.read_csv(tmp_path / name), FRAME)


@pytest.mark.parametrize("output_error_count", [0, 1])
def test_write_outputs_does_not_retry_after_other_input_error(output_error_count, tmp_path):
    errors = [OutputError("disk full")] * output_error_count + [InputError("invalid value")]
    write = Mock(side_effect=errors)
    with pytest.raises(InputError, match="invalid value"):
        write_outputs({tmp_path / "out.csv": write})
    assert write.call_count == len(errors)


def test_write_outputs_raises_first_error_if_every_location_fails(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.stdin", None)
    write = Mock(side_effect=[OutputError(f"attempt {index}") for index in range(4)])
    with pytest.raises(OutputError, match="attempt 0"):
        write_outputs({tmp_path / "out.csv": write})
    assert write.call_count == 4  # the requested path; the current, home and temporary directories


@pytest.mark.parametrize("error", [OutputError("disk full"), MemoryError("allocation failed")])
def test_write_outputs_continues_after_failed_output(error, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("sys.stdin", None)
    on_failure = Mock()
    writers = {
        tmp_path / "first.csv": Mock(side_effect=error),
        tmp_path / "second.csv": Mock(side_effect=InputError("invalid value")),
        tmp_path / "third.csv": lambda path: write_table(FRAME, path),
    }
    with pytest.raises(type(error)):
        write_outputs(writers, on_failure)
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "third.csv"), FRAME)
    assert capsys.readouterr().err == "Error: invalid value\n"
    on_failure.assert_called_once()


def test_fallback_avoids_path_of_later_output(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    writers = {
        tmp_path / "missing_directory" / "out.csv": lambda path: write_table(FRAME, path),
        tmp_path / "out.csv": lambda path: write_table(-FRAME, path),
    }
    with pytest.raises(typer.Exit):
        write_outputs(writers)
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "out.2.csv"), FRAME)
