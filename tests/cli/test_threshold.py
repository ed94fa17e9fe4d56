"""The `threshold` command and `evaluate --by`, against the Python calls."""

import io

import pandas as pd
import pytest
from helpers import fit_tiny, make_textless_frame

import autostack


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("threshold")
    train, test = (make_textless_frame(seed=seed).assign(z=lambda f: f["noise"]) for seed in (0, 1))
    test.to_csv(directory / "test.csv", index=False)
    fit_tiny(train, ["y", "z"]).save(directory / "model")
    return directory


@pytest.mark.parametrize(
    ("flags", "table", "goal"),
    [
        ("--min-recall 0.95", None, {"min_recall": 0.95}),
        ("--min-precision 0.9", "test.csv", {"min_precision": 0.9}),
        ("--cost-ratio 5", None, {"costs": {"false_positive": 1, "false_negative": 5}}),
    ],
)
def test_threshold_saves_a_tuned_copy_of_every_label(run_cli, directory, flags, table, goal):
    arguments = f"threshold model {table or ''} --label y -o tuned {flags}".split()
    assert run_cli(directory, *arguments).returncode == 0
    original, tuned = (autostack.load(directory / name) for name in ("model", "tuned"))
    assert original["y"].threshold == 0.5
    assert tuned["y"].threshold == original["y"].tune_threshold(table and directory / table, **goal)
    assert tuned.labels == ["y", "z"]


def test_evaluate_by_prints_the_scores_of_each_segment(run_cli, directory):
    arguments = ["evaluate", "model", "test.csv", "--by", "member"]
    assert "Pass --label" in run_cli(directory, *arguments).stderr
    output = run_cli(directory, *arguments, "--label", "y").stdout
    expected = autostack.load(directory / "model")["y"].evaluate(
        directory / "test.csv", by="member"
    )
    actual = pd.read_csv(io.StringIO(output))
    assert list(actual) == ["member", *expected]
    assert actual["log_loss"].tolist() == pytest.approx(expected["log_loss"].tolist())
