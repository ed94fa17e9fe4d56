"""Which checkpoints a fit accepts. tests/integration/test_interruption.py tests resuming."""

import shutil

import pytest
from helpers import fit_tiny, make_mixed_frame, make_textless_frame, make_tiny_recipe
from sklearn.metrics import fbeta_score, make_scorer

import autostack

FRAME = make_mixed_frame()


@pytest.fixture(scope="module")
def completed_checkpoint(tmp_path_factory):
    directory = tmp_path_factory.mktemp("checkpoint")
    fit_tiny(FRAME, checkpoint=directory)
    return directory


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"frame": FRAME.assign(size=FRAME["size"].shift())}, "different training data"),
        ({"frame": FRAME[::-1]}, "different training data"),
        ({"frame": FRAME.assign(w=FRAME["count"] + 1), "weight": "w"}, "different training data"),
        ({"recipe": make_tiny_recipe(folds=4)}, "a different recipe"),
        ({"seed": 1}, "a different metric or seed"),
        ({"metric": "auc"}, "a different metric or seed"),
    ],
)
def test_checkpoint_of_another_fit_is_rejected_unmodified(overrides, message, completed_checkpoint):
    expected_files = sorted(completed_checkpoint.iterdir())
    with pytest.raises(autostack.InputError, match=message):
        fit_tiny(**{"frame": FRAME, "checkpoint": completed_checkpoint} | overrides)
    assert sorted(completed_checkpoint.iterdir()) == expected_files


def test_unrelated_directory_or_file_is_rejected(tmp_path):
    (tmp_path / "notes").write_text("unrelated")
    for path in (tmp_path, tmp_path / "notes"):
        with pytest.raises(autostack.InputError, match="is not a checkpoint"):
            fit_tiny(FRAME, checkpoint=path)


def test_damaged_record_is_rejected(completed_checkpoint, tmp_path):
    directory = shutil.copytree(completed_checkpoint, tmp_path / "checkpoint")
    next(directory.glob("*.pickle")).write_bytes(b"\0")
    with pytest.raises(autostack.InputError, match="is damaged"):
        fit_tiny(FRAME, checkpoint=directory)


def test_checkpoint_distinguishes_scorers_with_the_same_name(tmp_path):
    options = {"frame": FRAME.assign(y=FRAME["y"] == "yes"), "checkpoint": tmp_path / "new"}
    fit_tiny(metric=make_scorer(fbeta_score, beta=0.1), **options)
    with pytest.raises(autostack.InputError, match="a different metric"):
        fit_tiny(metric=make_scorer(fbeta_score, beta=5), **options)


def test_resuming_with_a_longer_time_limit_samples_the_same_rows(tmp_path, caplog):
    frame = make_mixed_frame(row_count=3000)
    frame["review"] = frame["review"].fillna("") + " filler" * 2000
    for time_limit in (6, 60):
        fit_tiny(frame, time_limit=time_limit, checkpoint=tmp_path)
    assert len({message for message in caplog.messages if "of the 3,000 rows" in message}) == 1


def test_checkpoint_with_other_quantiles_is_rejected(tmp_path):
    options = {"frame": make_textless_frame("regression", 100), "checkpoint": tmp_path}
    fit_tiny(quantiles=[0.1], **options)
    with pytest.raises(autostack.InputError, match="different quantiles"):
        fit_tiny(quantiles=[0.9], **options)


def test_upper_layer_is_retrained_if_the_record_of_the_lower_layer_is_deleted(tmp_path):
    finished = []
    options = {"recipe": make_tiny_recipe(layers=2), "checkpoint": tmp_path}
    fit_tiny(FRAME, **options)
    next(tmp_path.glob("*layer_L1.pickle")).unlink()
    fit_tiny(FRAME, callback=finished.append, **options)
    assert {bag.layer for bag in finished} == {1, 2}
    assert len(list(tmp_path.glob("*layer_L2.pickle"))) == 1
