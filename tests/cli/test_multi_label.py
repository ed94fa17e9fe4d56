"""The commands with several labels. The reference is the Python API."""

import io

import pandas as pd
import pytest
from helpers import fit_tiny, make_multi_label_frame
from pandas.testing import assert_frame_equal

import autostack
from autostack.cli.options import parse_label_values
from autostack.training.trainer import StackTrainer

FIT_COMMAND = "fit train.csv --label y --label amount --ignore level --n-jobs 1 --time-limit none"
TINY_FLAGS = "--recipe fast --set families=[linear] --set folds=3"
FRAME, TEST = (
    make_multi_label_frame(seed=seed).assign(id=[f"k{index}" for index in range(300)])
    for seed in (0, 1)
)


@pytest.fixture(scope="module")
def directory(tmp_path_factory, run_cli):
    directory = tmp_path_factory.mktemp("cli")
    FRAME.to_csv(directory / "train.csv", index=False)
    TEST.to_csv(directory / "test.csv", index=False)
    TEST[:3].to_csv(directory / "rows.csv", index=False)
    flags = "--metric amount=mae --positive-class y=no --oof oof.csv --unlabelled unlabeled.csv"
    result = run_cli(directory, *f"{FIT_COMMAND} {TINY_FLAGS} {flags} -o model".split())
    assert result.returncode == 0, result.stderr
    return directory


@pytest.fixture(scope="module")
def predictor(directory):
    options = {"metric": {"amount": "mae"}, "positive_class": {"y": "no"}, "ignore": ["level"]}
    return fit_tiny(directory / "train.csv", ["y", "amount"], **options)


@pytest.fixture(scope="module")
def run_command(directory, run_cli):
    def get_output(command):
        result = run_cli(directory, *command.split())
        assert result.returncode == 0, result.stderr
        return result.stdout

    return get_output


def parse_csv(text):
    return pd.read_csv(io.StringIO(text))


def test_fit_writes_oof_and_unlabeled_predictions_of_every_label(directory, predictor):
    oof = pd.read_csv(directory / "oof.csv", index_col=["row", "id"])
    assert oof.columns.tolist() == ["y/no", "y/yes", "amount"]
    assert oof.to_numpy() == pytest.approx(predictor.oof_predictions().to_numpy(), nan_ok=True)
    rows = FRAME[FRAME[["y", "amount"]].isna().any(axis=1)]
    unlabeled = pd.read_csv(directory / "unlabeled.csv")
    assert unlabeled["id"].tolist() == rows["id"].tolist()
    assert_frame_equal(unlabeled[["y", "amount"]].set_axis(rows.index), predictor.predict(rows))


def test_commands_use_every_label(directory, predictor, run_command):
    predictions = parse_csv(run_command("predict model test.csv"))
    assert_frame_equal(predictions, TEST[["id"]].join(predictor.predict(TEST)))
    run_command("predict model test.csv --proba -o proba.parquet")
    probabilities = pd.read_parquet(directory / "proba.parquet")
    assert probabilities["y/no"].tolist() == pytest.approx(predictor.predict_proba(TEST)["y", "no"])
    scores = dict(map(str.split, run_command("evaluate model test.csv").splitlines()))
    for label, expected in predictor.evaluate(TEST).items():
        actual = {name: float(scores[f"{label}/{name}"]) for name in expected}
        assert actual == pytest.approx(expected, rel=1e-4)
    lines = run_command("leaderboard model test.csv").splitlines()
    assert {line.split()[0] for line in lines} == {"label", "y", "amount"}
    importance = parse_csv(run_command("importance model test.csv")).set_index(["label", "column"])
    assert_frame_equal(importance, predictor.feature_importance(TEST), atol=1e-5)
    values = parse_csv(run_command("explain model rows.csv")).filter(like="amount/")
    assert values.sum(axis=1).tolist() == pytest.approx(predictions["amount"][:3], rel=1e-4)
    run_command("report model")
    assert "Predictor of amount" in (directory / "report.html").read_text("utf-8")


def test_label_flag_selects_one_label(directory, predictor, run_command, run_cli):
    predictions = parse_csv(run_command("predict model test.csv --label y --proba"))
    assert_frame_equal(predictions.drop(columns="id"), predictor["y"].predict_proba(TEST))
    assert "Did you mean 'y'" in run_cli(directory, "leaderboard", "model", "--label", "yy").stderr


def test_saved_predictor_as_recipe_replays_every_label(directory, predictor, run_command):
    run_command(f"{FIT_COMMAND} --recipe model -o replayed")
    replayed = autostack.load(directory / "replayed")
    assert replayed["amount"].metric == "mae"
    assert_frame_equal(replayed.predict(TEST), predictor.predict(TEST), rtol=1e-4)


@pytest.mark.parametrize(("error", "expected_status"), [(KeyboardInterrupt, 130), (MemoryError, 1)])
def test_fit_saves_finished_labels_after_interrupt_or_failure(
    error, expected_status, directory, run_cli, monkeypatch
):
    fit_label = StackTrainer.fit

    def fail_second_label(trainer, source, options):
        if options.label == "amount":
            raise error
        return fit_label(trainer, source, options)

    monkeypatch.setattr(StackTrainer, "fit", fail_second_label)
    result = run_cli(directory, *f"{FIT_COMMAND} {TINY_FLAGS} -o {error.__name__}".split())
    assert result.returncode == expected_status
    assert "amount (not fitted)" in result.stderr
    assert autostack.load(directory / error.__name__).labels == ["y"]


@pytest.mark.parametrize(
    ("texts", "labels", "expected"),
    [
        (None, ["a", "b"], None),
        ([">=50K"], ["a", "b"], ">=50K"),
        (["a=1"], ["a"], "a=1"),
        (["a=>=50K", "no"], ["a", "b"], {"a": ">=50K", "b": "no"}),
    ],
)
def test_parse_label_values_splits_only_after_label_name(texts, labels, expected):
    assert parse_label_values(texts, labels) == expected
