import pytest

from autostack import InputError
from autostack.competition.file_discovery import find_files


def test_find_files_accepts_table_suffixes_and_skips_other_files(tmp_path):
    expected_names = ["train.pq", "test.csv.zst", "sample_submission.ods"]
    for name in [*expected_names, "train_notes.txt", "test.csv.bak"]:
        (tmp_path / name).touch()
    assert [path.name for path in find_files(tmp_path).values()] == expected_names


@pytest.mark.parametrize("subset_name", ["train_sample.csv", "SampleTest.csv", "sample-train.csv"])
@pytest.mark.parametrize("sample_name", ["submission.csv", "sample.csv", "contest_sample.csv"])
def test_find_files_never_takes_data_subset_as_sample(subset_name, sample_name, tmp_path):
    data_names = ["train_v2.csv", "test_v2.csv"]
    for name in [*data_names, subset_name]:
        (tmp_path / name).touch()
    with pytest.raises(InputError, match="no sample file"):
        find_files(tmp_path)
    (tmp_path / sample_name).touch()
    assert [path.name for path in find_files(tmp_path).values()] == [*data_names, sample_name]
