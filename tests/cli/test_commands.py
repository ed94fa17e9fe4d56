"""The subcommands of `autostack`, from command line arguments to output files."""

import io

import numpy as np
import pandas as pd
import pytest
from helpers import fit_tiny, make_mixed_frame, run_python

import autostack

TINY_FIT_FLAGS = ["--recipe", "fast", "--set", "families=[linear]", "--set", "folds=3"]
TINY_FIT_FLAGS += ["--time-limit", "none", "--n-jobs", "1"]


@pytest.fixture(scope="module")
def directory(tmp_path_factory, run_cli):
    """Create a directory with input files, and the `model.autostack` that `fit` saves."""
    directory = tmp_path_factory.mktemp("cli")
    test = make_mixed_frame(seed=1)
    make_mixed_frame().to_csv(directory / "train.csv", index=False)
    test.to_csv(directory / "test.csv", index=False)
    test.drop(columns=["y", "size"]).to_csv(directory / "incomplete.csv", index=False)
    (directory / "sample.csv").write_text("y\n" + "no\n" * len(test))
    (directory / "recipe.toml").write_text('extends = "fast"')
    flags = ["--label", "y", "--set", "repeats=2", *TINY_FIT_FLAGS]
    result = run_cli(directory, "fit", "train.csv", *flags)
    assert result.returncode == 0, result.stderr
    return directory


def test_commands_match_python_api(directory, run_cli):
    predictor = autostack.load(directory / "model.autostack")
    test = make_mixed_frame(seed=1)
    files = ["model.autostack", "test.csv"]
    printed = pd.read_csv(io.StringIO(run_cli(directory, "predict", *files).stdout))
    assert printed["y"].tolist() == predictor.predict(test).tolist()
    for name, read_file in (("out.csv", pd.read_csv), ("out.parquet", pd.read_parquet)):
        run_cli(directory, "predict", *files, "--proba", "-o", name)
        pd.testing.assert_frame_equal(read_file(directory / name), predictor.predict_proba(test))
    lines = run_cli(directory, "evaluate", *files).stdout.splitlines()
    scores = {name: float(score) for name, score in map(str.split, lines)}
    assert scores == pytest.approx(predictor.evaluate(test), rel=1e-4)
    leaderboard = run_cli(directory, "leaderboard", *files).stdout
    assert "test_score" in leaderboard
    assert "linear_L1" in leaderboard
    assert predictor.leaderboard()["repeats"].max() == 2


@pytest.mark.parametrize(
    ("command", "expected_message"),
    [
        ("fit absent.csv --label y -o new --n-jobs 1", "absent.csv"),
        ("fit train.csv --label yy -o new --n-jobs 1", "Did you mean 'y'"),
        ("fit train.csv --label y -o new --set fold=3", "Did you mean 'folds'"),
        ("fit train.csv --label y -o new --set folds", "NAME=VALUE"),
        ("fit train.csv --label y -o new --time-limit soon", "time_limit"),
        ("fit train.csv --label y -o absent/model", "Cannot write"),
        ("fit train.csv --label y -o .", "Cannot write"),
        ("fit train.csv --label y -o train.csv", "inputs"),
        ("fit train.csv --label y --recipe recipe.toml -o recipe.toml", "inputs"),
        ("fit train.csv --label y", "model.autostack exists"),
        ("fit train.csv --label y -o new --oof new", "same path"),
        ("fit train.csv --label y -o new --oof oof.xlsx", "oof.xlsx as a workbook"),
        ("fit train.csv --label y -o new --unlabelled rows.ods", "rows.ods as a workbook"),
        ("compete . --metric auc -o submission.xlsx", "submission.xlsx as a workbook"),
        ("compete . --metric auc --test-predictions out.xls", "out.xls as a workbook"),
        ("predict absent.autostack test.csv -o out.xlsx", "out.xlsx as a workbook"),
        ("predict model.autostack test.csv -o model.autostack", "inputs"),
        ("predict model.autostack incomplete.csv", "['size']"),
        ("predict test.csv model.autostack", "not a saved predictor"),
        ("evaluate model.autostack incomplete.csv", "label column 'y'"),
        ("evaluate model.autostack model.autostack", "Cannot read"),
    ],
)
def test_invalid_input_fails_before_training_with_one_line_and_no_file_changes(
    directory, run_cli, command, expected_message
):
    original_contents = {path: path.read_bytes() for path in directory.iterdir()}
    result = run_cli(directory, *command.split())
    assert result.returncode == 1
    (line,) = result.stderr.splitlines()
    assert expected_message in line
    assert {path: path.read_bytes() for path in directory.iterdir()} == original_contents


def test_process_exits_with_status_1_and_no_traceback_on_input_error(tmp_path):
    arguments = ["fit", "train.csv", "--label", "y", "--set", "folds"]
    process = run_python("-m", "autostack", *arguments, cwd=tmp_path)
    assert process.returncode == 1
    assert process.stderr == "Error: --set must have the form NAME=VALUE; got 'folds'.\n"


def test_help_does_not_import_numpy():
    process = run_python("-X", "importtime", "-m", "autostack", "--help")
    assert "leaderboard" in process.stdout
    assert "numpy" not in process.stderr


def test_fit_reads_table_from_pipe(tmp_path):
    arguments = ["fit", "/dev/stdin", "--label", "y", "--oof", "oof.csv", *TINY_FIT_FLAGS]
    csv_text = make_mixed_frame().to_csv(index=False)
    process = run_python("-m", "autostack", *arguments, cwd=tmp_path, input=csv_text)
    assert process.returncode == 0, process.stderr
    assert pd.read_csv(tmp_path / "oof.csv")["row"].tolist() == list(range(1, 401))


def test_fit_writes_oof_and_unlabeled_predictions(tmp_path, run_cli):
    frame = make_mixed_frame().assign(key=[f"k{index}" for index in range(400)], w=2)
    true_labels = frame["y"].copy()
    frame.loc[300:, "y"] = None
    frame.to_csv(tmp_path / "train.csv", index=False)
    flags = "--label y --weight w --group shop --oof oof.csv --unlabelled unlabeled.csv"
    result = run_cli(tmp_path, "fit", "train.csv", *flags.split(), *TINY_FIT_FLAGS)
    assert result.returncode == 0, result.stderr
    oof = pd.read_csv(tmp_path / "oof.csv")
    assert oof.columns.tolist() == ["row", "key", "no", "yes"]
    assert oof["yes"].notna().tolist() == frame["y"].notna().tolist()
    unlabeled = pd.read_csv(tmp_path / "unlabeled.csv")
    assert unlabeled[["row", "key"]].iloc[0].tolist() == [301, "k300"]
    assert (unlabeled["y"].to_numpy() == true_labels[300:].to_numpy()).mean() > 0.75


def test_predict_escapes_class_names_that_are_spreadsheet_formulas(tmp_path, run_cli):
    frame = make_mixed_frame("multiclass")
    frame["y"] = frame["y"].map({"low": "=1+1", "mid": "-1", "top": "@SUM(A1)"})
    fit_tiny(frame).save(tmp_path / "model")
    frame.to_csv(tmp_path / "rows.csv", index=False)
    expected = {"'=1+1", "-1", "'@SUM(A1)"}
    assert set(run_cli(tmp_path, "predict", "model", "rows.csv").stdout.split()[1:]) == expected
    header = run_cli(tmp_path, "predict", "model", "rows.csv", "--proba").stdout.split()[0]
    assert set(header.split(",")) == expected


def test_compete_applies_date_order_to_test_file_and_preserves_id_text(tmp_path, run_cli):
    days = pd.date_range("2023-01-01", periods=365)
    pd.DataFrame({"day": days, "y": days.month + 0.5}).to_csv(tmp_path / "train.csv", index=False)
    (tmp_path / "test.csv").write_text("day,n\n02/11/2023,1\n11/02/2023,2\n")
    (tmp_path / "sample.csv").write_text("day,y\n02/11/2023,0\n11/02/2023,0\n")
    flags = ["--metric", "rmse", "--date-order", "dmy", *TINY_FIT_FLAGS]
    result = run_cli(tmp_path, "compete", ".", *flags)
    assert result.returncode == 0, result.stderr
    predictions = pd.read_csv(tmp_path / "submission.csv", index_col="day")["y"].to_dict()
    assert predictions == pytest.approx({"02/11/2023": 11.5, "11/02/2023": 2.5}, abs=1)


def test_compete_writes_predictions_by_model_and_reports_drift(tmp_path, run_cli):
    frame = make_mixed_frame("binary", 700).assign(Id=[f"{index:04}" for index in range(700)])
    train = frame[:500]
    test = frame[500:].drop(columns="y")
    train.assign(refund=train["y"]).to_csv(tmp_path / "train.csv", index=False)
    test.assign(noise=test["noise"] + 1).to_csv(tmp_path / "test.csv", index=False)
    test[["Id"]].assign(y=0.5).to_csv(tmp_path / "sample_submission.csv", index=False)
    command = (
        "compete . --metric auc --set layers=1 --set folds=2 --set trials=0 --set families=linear"
        " --n-jobs 1 --time-limit none --oof oof.csv --test-predictions by_model.csv"
    )
    result = run_cli(tmp_path, *command.split())
    assert result.returncode == 0, result.stderr
    assert "Dropped columns that the test file lacks: refund." in result.stderr
    (drift_warning,) = (line for line in result.stderr.splitlines() if "drift" in line)
    assert [name for name in train if f" {name} (" in drift_warning] == ["noise"]
    oof = pd.read_csv(tmp_path / "oof.csv")
    test_predictions = pd.read_csv(tmp_path / "by_model.csv")
    submission = pd.read_csv(tmp_path / "submission.csv")
    assert oof.columns.equals(test_predictions.columns)
    assert np.corrcoef(oof["y/linear_L1/yes"], train["y"] == "yes")[0, 1] > 0.7
    np.testing.assert_allclose(test_predictions["y/blend_L1/yes"], submission["y"])
    assert "submission.csv exists" in run_cli(tmp_path, *command.split()).stderr
    assert "--metric" in run_cli(tmp_path, "compete", ".").stderr


def test_fit_rejects_invalid_unlabeled_row_before_training(tmp_path, run_cli):
    rows = "".join(f"{index}.5,{index % 7}.1\n" for index in range(40))
    (tmp_path / "train.csv").write_text(f"x,y\n{rows}3.5,\n80%,\n")
    command = ["fit", "train.csv", "--label", "y", *TINY_FIT_FLAGS]
    result = run_cli(tmp_path, *command, "--unlabelled", "out.csv")
    assert "Cannot predict the unlabeled rows" in result.stderr
    assert "'80%' in row 42" in result.stderr
    assert "Fitting" not in result.stderr
    assert run_cli(tmp_path, *command).returncode == 0


@pytest.mark.parametrize(
    ("failing_function", "expected_outputs"),
    [
        ("detect_drift", set()),
        ("Submission.predictions_by_model", {"submission.csv"}),
    ],
)
def test_compete_saves_every_predictor_after_failure(
    failing_function, expected_outputs, tmp_path, run_cli, monkeypatch
):
    def raise_input_error(*_, **__):
        raise autostack.InputError("invalid value")

    monkeypatch.setattr(f"autostack.competition.submission.{failing_function}", raise_input_error)
    frame = pd.DataFrame({"x": np.linspace(1.5, 9, 40)}).eval("y = 2 * x\nz = -x")
    tables = {"train.csv": frame, "test.csv": frame[["x"]], "sample.csv": frame[["y", "z"]]}
    for name, table in tables.items():
        table.to_csv(tmp_path / name, index=False)
    flags = ["--metric", "rmse", "--oof", "oof.csv", *TINY_FIT_FLAGS]
    result = run_cli(tmp_path, "compete", ".", *flags)
    assert result.returncode == 1
    assert result.stderr.endswith("Error: invalid value\n")
    saved_names = ["submission.autostack", "submission.2.autostack"]
    assert {path.name for path in tmp_path.iterdir()} == {*tables, *saved_names, *expected_outputs}
    assert [autostack.load(tmp_path / name).label for name in saved_names] == ["y", "z"]


def test_explain_and_importance_match_python_api(directory, run_cli):
    predictor = autostack.load(directory / "model.autostack")
    rows = make_mixed_frame(seed=2)[:4]
    rows.to_csv(directory / "rows.csv", index=False)
    flags = ["--of-class", "no", "--background", "rows.csv", "--keep", "y"]
    result = run_cli(directory, "explain", "model.autostack", "rows.csv", *flags)
    expected = rows[["y"]].join(predictor.explain(rows, of_class="no", background=rows))
    pd.testing.assert_frame_equal(pd.read_csv(io.StringIO(result.stdout)), expected, atol=1e-6)

    options = {"shuffles": 2, "rows": 100, "metric": "roc_auc", "seed": 3}
    flags = [f"--{name}={value}" for name, value in options.items()]
    run_cli(directory, "importance", "model.autostack", "test.csv", *flags, "-o", "importance.csv")
    expected = predictor.feature_importance(directory / "test.csv", **options).rename_axis("column")
    actual = pd.read_csv(directory / "importance.csv", index_col="column")
    pd.testing.assert_frame_equal(actual, expected)


@pytest.mark.parametrize("command", ["predict", "explain", "importance"])
def test_output_file_is_confirmed_on_standard_error(command, directory, run_cli):
    make_mixed_frame(row_count=10).to_csv(directory / "few.csv", index=False)
    arguments = [command, "model.autostack", "few.csv"]
    result = run_cli(directory, *arguments, "-o", f"{command}.csv")
    assert (result.stdout, result.stderr.splitlines()[-1]) == ("", f"Saved {command}.csv.")
    assert "Saved" not in run_cli(directory, *arguments).stderr
