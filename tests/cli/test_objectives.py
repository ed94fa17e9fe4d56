"""The flags for exposure, constraints, quantiles and a validation table, against Python calls."""

import numpy as np
import pandas as pd
import pytest
from helpers import fit_tiny
from typer.testing import CliRunner

from autostack.cli.commands import app

FIT_FLAGS = "--recipe fast --set folds=3 --set families=linear --time-limit none --n-jobs 1"


@pytest.fixture
def frames(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.uniform(0.5, 2, (300, 2)).round(3), columns=["x", "years"])
    frame["y"] = rng.poisson(9 * frame["x"] * frame["years"])
    frame[:200].to_csv("train.csv", index=False)
    frame[200:].to_csv("valid.csv", index=False)
    return frame[:200], frame[200:]


def fit_and_predict(flags):
    for command in (
        f"fit train.csv --label y {FIT_FLAGS} {flags}",
        "predict model.autostack valid.csv -o out.csv",
    ):
        result = CliRunner().invoke(app, command, catch_exceptions=False)
        assert result.exit_code == 0, result.output
    return pd.read_csv("out.csv")


def test_exposure_constraint_and_validation_flags(frames):
    train, valid = frames
    output = fit_and_predict("--exposure years --monotone x=+1 --validation valid.csv")
    expected = fit_tiny(train, exposure="years", monotone_constraints={"x": 1}, validation=valid)
    np.testing.assert_allclose(output["y"], expected.predict(valid), rtol=1e-5)


def test_predict_writes_the_quantiles(frames):
    train, valid = frames
    output = fit_and_predict("--quantile 0.9 --quantile 0.1")
    assert list(output) == ["y", "y/0.1", "y/0.9"]
    expected = fit_tiny(train, quantiles=[0.1, 0.9]).predict_quantiles(valid)
    np.testing.assert_allclose(output.iloc[:, 1:], expected, rtol=1e-5)
