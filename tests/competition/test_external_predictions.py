"""A competitor's models in the stack, and the files that line up with them."""

import numpy as np
import pandas as pd
import pytest
from helpers import fit_tiny, get_leaderboard, make_tiny_recipe
from scipy.special import expit, softmax
from typer.testing import CliRunner

import autostack
from autostack import InputError
from autostack.cli.commands import app

TRAIN_COUNT, TEST_COUNT = 400, 200
OPTIONS = {"recipe": make_tiny_recipe(layers=2), "time_limit": None, "n_jobs": 1, "verbose": False}
METRICS = {"regression": "rmse", "binary": "log_loss", "multiclass": "log_loss"}


def write_competition(directory, problem_type):
    """Return all rows, and predictions that use `hidden`, which the files do not contain."""
    rng = np.random.default_rng(0)
    x, hidden, noise = rng.normal(size=(3, TRAIN_COUNT + TEST_COUNT))
    signal = x + 2 * hidden
    frame = pd.DataFrame({"id": [f"r{index}" for index in range(len(x))], "x": x})
    if problem_type == "regression":
        frame["y"], predictions = signal + 0.3 * noise, pd.DataFrame({"value": signal})
    elif problem_type == "binary":
        frame["y"], predictions = 1 * (signal + noise > 0), pd.DataFrame({"p": expit(2 * signal)})
    else:
        logits = 2 * np.c_[signal, -signal, np.ones(len(x))]
        frame["y"] = np.array(["c", "a", "b"])[(logits + rng.gumbel(size=logits.shape)).argmax(1)]
        predictions = pd.DataFrame(softmax(logits, axis=1), columns=["c", "a", "b"])
    test = frame[TRAIN_COUNT:].drop(columns="y")
    frame[:TRAIN_COUNT].to_csv(directory / "train.csv", index=False)
    test.to_csv(directory / "test.csv", index=False)
    sample = test[["id"]].assign(**dict.fromkeys("abc" if problem_type == "multiclass" else "y", 0))
    sample.to_csv(directory / "sample_submission.csv", index=False)
    return frame, predictions


def split_rows(predictions):
    return predictions[:TRAIN_COUNT], predictions[TRAIN_COUNT:]


def compete(directory, pair=None, problem_type="regression", **options):
    external = {"external_predictions": {"mine": pair}} if pair else {}
    return autostack.compete(directory, METRICS[problem_type], **OPTIONS | external | options)


@pytest.mark.parametrize("problem_type", list(METRICS))
def test_external_model_improves_the_submission_and_not_the_first_layer(problem_type, tmp_path):
    frame, predictions = write_competition(tmp_path, problem_type)
    plain = compete(tmp_path, None, problem_type)
    blended = compete(tmp_path, split_rows(predictions.to_numpy()), problem_type)
    blended.predictors["y"].save(tmp_path / "model")
    predictors = plain.predictors["y"], autostack.load(tmp_path / "model")
    test = blended.test.assign(y=frame["y"][TRAIN_COUNT:].to_numpy())
    plain_loss, blended_loss = (item.evaluate(test)[item.metric] for item in predictors)
    assert blended_loss < 0.75 * plain_loss
    plain_rows, blended_rows = map(get_leaderboard, predictors)
    assert blended_rows["weight"]["mine_L1"] > 0.7
    bags = plain_rows.query("layer == 1 and source != 'blend'").index
    np.testing.assert_allclose(blended_rows["score"][bags], plain_rows["score"][bags], rtol=1e-5)
    assert blended_rows["layer"].max() == 2
    assert predictors[1].feature_importance(test).index[0].startswith("mine/")
    predictors[1].report(tmp_path / "report.html", test)


def test_every_layout_gives_the_same_submission(tmp_path):
    frame, predictions = write_competition(tmp_path, "binary")
    oof, test = split_rows(predictions["p"])
    with_ids = [part.sample(frac=1) for part in split_rows(predictions.assign(ID=frame["id"]))]
    with_ids[0].to_csv(tmp_path / "oof.csv", index=False, sep=";", decimal=",")
    expected = compete(tmp_path, (oof.to_numpy(), test.tolist()), "binary").table
    for pair in [
        (oof.sample(frac=1), test),
        (tmp_path / "oof.csv", with_ids[1].rename(columns={"p": "y"})),
        [part.rename(columns={"ID": "id"}).set_index("id")["p"] for part in with_ids],
        (1 - oof, 1 - test),
        (np.c_[1 - oof, oof], np.c_[1 - test, test]),
    ]:
        pd.testing.assert_frame_equal(compete(tmp_path, pair, "binary").table, expected, atol=2e-3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda oof, test: (oof[1:], test), "Each training row needs one prediction"),
        (lambda oof, test: (oof["p"][1:], test["p"]), "Expected 400 training predictions"),
        (lambda oof, test: (oof.assign(y=1), test), "differ from its test columns"),
        (lambda oof, test: (oof.assign(p=oof["p"].shift()), test), "out-of-fold probability"),
        (lambda oof, test: (oof, test.assign(p=np.nan)), "a test prediction"),
        (lambda oof, test: (oof, test.assign(p=4)), "probabilities from 0 to 1"),
        (lambda oof, test: (oof.round(), test), "it needs probabilities"),
        (lambda oof, test: (np.full((400, 3), 0.3), np.full((200, 3), 0.3)), "needs 1 or 2"),
        (lambda oof, test: (oof,), "must be a dict such as"),
    ],
)
def test_invalid_predictions_are_rejected_before_training(change, message, tmp_path):
    frame, predictions = write_competition(tmp_path, "binary")
    pair, bags = change(*split_rows(predictions.assign(id=frame["id"]))), []
    with pytest.raises(InputError, match=message):
        compete(tmp_path, pair, "binary", callback=bags.append)
    assert not bags


def test_index_of_an_in_memory_table_aligns_the_rows(tmp_path):
    frame, predictions = write_competition(tmp_path, "regression")
    oof, values = (part["value"].reset_index(drop=True) for part in split_rows(predictions))
    test = frame[TRAIN_COUNT:].drop(columns="y").reset_index(drop=True).sort_values("x")
    expected = compete(tmp_path, (oof, values)).table
    for series in (values[test.index], values[::-1]):
        pd.testing.assert_frame_equal(compete(tmp_path, (oof, series), test=test).table, expected)
    with pytest.raises(InputError, match="those labels in another order"):
        compete(tmp_path, (oof, values), test=test)


def test_uncalibrated_probabilities_are_not_inverted(tmp_path):
    frame, predictions = write_competition(tmp_path, "binary")
    train = frame[:TRAIN_COUNT].assign(y=lambda rows: rows["y"] * (predictions["p"] > 0.99))
    pair = split_rows(0.5 + 0.4 * predictions)
    predictor = compete(tmp_path, pair, "binary", train=train).predictors["y"]
    assert predictor.leaderboard(metric="auc").set_index("model")["score"]["mine_L1"] > 0.9


def test_rows_without_a_fold_need_no_prediction(tmp_path):
    _, predictions = write_competition(tmp_path, "regression")
    first = compete(tmp_path, recipe=make_tiny_recipe(resampling="holdout"))
    oof, test = split_rows(predictions["value"])
    pair = (oof.where(first.get_folds()["y/fold"].notna()), test)
    predictor = compete(tmp_path, pair, recipe=None, warm_start=first).predictors["y"]
    assert get_leaderboard(predictor)["weight"]["mine_L1"] > 0.7


def test_validation_table_is_rejected(tmp_path):
    frame, predictions = write_competition(tmp_path, "regression")
    with pytest.raises(InputError, match="cannot be used with validation"):
        compete(tmp_path, split_rows(predictions), validation=frame[TRAIN_COUNT:])


def test_labels_are_rejected_as_predictions(tmp_path):
    frame, _ = write_competition(tmp_path, "regression")
    with pytest.raises(InputError, match="holds the labels themselves"):
        compete(tmp_path, split_rows(frame["y"]))


def test_continuation_adds_replaces_and_removes_external_models(tmp_path):
    _, predictions = write_competition(tmp_path, "regression")
    first = compete(tmp_path)
    submission = first
    for factor in (0.5, 1, None):
        pair = factor and split_rows(factor * predictions)
        external = {"external_predictions": {"mine": pair}}
        submission = compete(tmp_path, recipe=None, warm_start=submission, **external)
        pd.testing.assert_frame_equal(submission.table, compete(tmp_path, pair).table, atol=1e-4)
    times = [get_leaderboard(item.predictors["y"])["fit_seconds"] for item in (first, submission)]
    pd.testing.assert_series_equal(*(column.filter(like="L1") for column in times))


def test_continuation_rejects_an_omitted_external_model(tmp_path):
    _, predictions = write_competition(tmp_path, "regression")
    pair = split_rows(predictions)
    first = compete(tmp_path, pair)
    for external in (None, {}, {"other": pair}, {"other": None}):
        with pytest.raises(InputError, match=r"external model 'mine'.*external_predictions="):
            compete(tmp_path, warm_start=first, external_predictions=external)
    dropped = compete(tmp_path, warm_start=first, external_predictions={"mine": None})
    assert compete(tmp_path, warm_start=dropped).predictors["y"].schema.needed == ("x",)


@pytest.mark.parametrize("positive_class", [None, 0])
def test_continuation_inherits_the_class_and_the_role_columns(positive_class, tmp_path):
    frame, _ = write_competition(tmp_path, "binary")
    train = frame[:TRAIN_COUNT].assign(site=np.arange(TRAIN_COUNT) % 40)
    train.to_csv(tmp_path / "train.csv", index=False)
    submission = first = compete(
        tmp_path, None, "binary", group="site", positive_class=positive_class
    )
    for _ in range(2):
        submission = compete(tmp_path, None, "binary", recipe=None, warm_start=submission)
        pd.testing.assert_frame_equal(submission.table, first.table)


def test_each_target_gets_only_its_columns(tmp_path):
    frame, predictions = write_competition(tmp_path, "regression")
    frame = frame.assign(z=-frame["y"])
    frame[:TRAIN_COUNT].to_csv(tmp_path / "train.csv", index=False)
    frame[TRAIN_COUNT:][["id", "y", "z"]].to_csv(tmp_path / "sample_submission.csv", index=False)
    pair = split_rows(predictions.rename(columns={"value": "y"}))
    predictors = compete(tmp_path, pair).predictors
    assert predictors["y"].schema.needed == ("x", "mine/y")
    assert predictors["z"].schema.needed == ("x",)


def test_recipe_retrains_with_external_columns_and_extra_rows(tmp_path):
    frame, predictions = write_competition(tmp_path, "regression")
    extra = frame[TRAIN_COUNT:]
    predictor = compete(tmp_path, split_rows(predictions), extra_train=extra).predictors["y"]
    frame = frame.assign(**{"mine/value": predictions["value"]})
    retrained = fit_tiny(frame[:TRAIN_COUNT], recipe=predictor.recipe, extra_train=extra)
    np.testing.assert_allclose(retrained.predict(frame), predictor.predict(frame), atol=1e-3)


def test_command_writes_ids_and_folds_and_reads_predictions_back(tmp_path, monkeypatch):
    frame, predictions = write_competition(tmp_path, "regression")
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")

    def run_command(flags):
        arguments = f"compete .. --metric rmse --time-limit none --n-jobs 1 -o out.csv {flags}"
        result = CliRunner().invoke(app, arguments.split())
        assert result.exit_code == 0, result.output

    run_command(
        "--recipe fast --set folds=3 --set families=linear --save-model model "
        "--oof oof.csv --test-predictions test.csv --write-folds folds.csv"
    )
    oof, test, folds = map(pd.read_csv, ("oof.csv", "test.csv", "folds.csv"))
    assert [*oof["id"], *test["id"]] == frame["id"].tolist()
    assert folds["id"].equals(oof["id"])
    assert folds["y/fold"].tolist() == autostack.load("model")["y"].get_folds().tolist()
    assert set(folds["y/fold"]) == {0, 1, 2}

    for name, part in zip("ab", split_rows(predictions.assign(id=frame["id"])), strict=True):
        part[::-1].to_csv(f"{name}.csv", index=False)
    run_command("--warm-start model --external mine=a.csv,b.csv --save-model second")
    errors = pd.read_csv("out.csv")["y"] - frame["y"][TRAIN_COUNT:].to_numpy()
    assert errors.std() < 0.4

    run_command("--warm-start second --external mine=none --save-model third")
    assert autostack.load("third")["y"].schema.needed == ("x",)
