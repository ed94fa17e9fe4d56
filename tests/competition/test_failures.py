"""`compete` rejects invalid input before training, and keeps its fits after a later failure."""

import itertools

import numpy as np
import pandas as pd
import pytest
from helpers import make_tiny_recipe
from sklearn.metrics import get_scorer

import autostack
from autostack import InputError, SubmissionError
from autostack.competition import submission
from autostack.training.trainer import StackTrainer

TRAIN = pd.DataFrame({"id": range(60), "x": np.linspace(1.5, 9, 60)}).eval("y = 2 * x\nz = -x")
TEST = pd.DataFrame({"id": [60, 61], "x": [2.5, 7.5]})
SAMPLE = TEST[["id"]].assign(y=0, z=0)
LONG_SAMPLE = pd.DataFrame({"key": ["60_y", "61_y", "60_z", "61_z"], "value": 0})


def run_compete(metric="rmse", **options):
    defaults = {"train": TRAIN, "test": TEST, "sample": SAMPLE, "recipe": make_tiny_recipe()}
    defaults |= {"time_limit": None, "n_jobs": 1, "verbose": False}
    return autostack.compete(".", metric, **defaults | options)


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"test": TEST.assign(x=["2", "80%"])}, "test table.*'80%' in row 2"),
        ({"metric": "rmsle"}, "rmsle"),  # the second target is negative
        ({"train": TRAIN.assign(z=["a", "b"] * 30)}, "'z'"),
        ({"sample": LONG_SAMPLE, "label": "y"}, "label='y' is one target"),
        (
            {"train": TRAIN.assign(y=["a", "b", "c"] * 20), "metric": get_scorer("neg_log_loss")},
            "a column per class",
        ),
        (
            # `w` is constant in the rows that have `y`, so only the fit of `z` uses it.
            {
                "train": TRAIN.assign(y=TRAIN["y"][:30], w=TRAIN["x"].clip(lower=6)),
                "test": TEST.assign(w=["2", "80%"]),
            },
            "test table.*'80%' in row 2",
        ),
    ],
)
def test_compete_rejects_invalid_input_before_any_training(options, expected_message):
    finished_bags = []
    with pytest.raises(InputError, match=expected_message):
        run_compete(callback=finished_bags.append, **options)
    assert not finished_bags


@pytest.mark.parametrize(
    ("owner", "function_name", "successful_call_count", "expected_targets"),
    [
        (StackTrainer, "fit", 1, ["y"]),
        (submission, "predict_columns", 0, ["y", "z"]),
        (submission, "detect_drift", 0, ["y", "z"]),
    ],
)
def test_error_after_fit_carries_finished_predictors(
    owner, function_name, successful_call_count, expected_targets, monkeypatch
):
    original_function, call_indices = getattr(owner, function_name), itertools.count()

    def raise_memory_error(*args, **kwargs):
        if next(call_indices) < successful_call_count:
            return original_function(*args, **kwargs)
        raise MemoryError("allocation failed")

    monkeypatch.setattr(owner, function_name, raise_memory_error)
    with pytest.raises(SubmissionError, match="MemoryError: allocation failed") as error_info:
        run_compete()
    assert list(error_info.value.predictors) == expected_targets
    np.testing.assert_allclose(error_info.value.predictors["y"].predict(TEST), [5, 15], atol=0.5)


def test_failed_save_carries_predictors_and_long_format_saves_as_parquet(tmp_path):
    result = run_compete(train=TRAIN.assign(z=3), sample=LONG_SAMPLE)
    with pytest.raises(SubmissionError, match="workbook") as error_info:
        result.save(tmp_path / "submission.xlsx")
    assert error_info.value.predictors == result.predictors
    result.save(tmp_path / "submission.parquet")
    values = pd.read_parquet(tmp_path / "submission.parquet")["value"].astype(float)
    np.testing.assert_allclose(values, [5, 15, 3, 3], atol=0.5)


def test_label_selects_target_of_long_format():
    result = run_compete(sample=LONG_SAMPLE[:2], label="z")
    np.testing.assert_allclose(result.table["value"], [-2.5, -7.5], atol=0.5)


def test_invalid_value_in_unlabeled_training_row_does_not_prevent_submission():
    train = pd.concat([TRAIN, pd.DataFrame({"id": [99], "x": ["80%"]})], ignore_index=True)
    result = run_compete(train=train, sample=SAMPLE[["id", "y"]])
    np.testing.assert_allclose(result.table["y"], [5, 15], atol=0.5)
