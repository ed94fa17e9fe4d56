"""`compete`, from files to a submission, for each layout of the sample submission."""

import numpy as np
import pandas as pd
import pytest
from helpers import make_mixed_frame, make_tiny_recipe

import autostack
from autostack import InputError

IDS = [f"{index:04}" for index in range(700)]
FIT_OPTIONS = {"recipe": make_tiny_recipe(), "time_limit": None, "n_jobs": 1, "verbose": False}


def make_train_test(problem_type):
    """Return 500 training and 200 test rows. The test rows include the label, for scoring."""
    frame = make_mixed_frame(problem_type, 700).assign(Id=IDS)
    return frame[:500], frame[500:].reset_index(drop=True)


def write_files(directory, train, test, sample, *, hidden_columns=("y",)):
    """Write a competition's files, without `hidden_columns` in the test file."""
    train.to_csv(directory / "train.csv", index=False)
    test.drop(columns=list(hidden_columns)).to_csv(directory / "test.csv", index=False)
    sample.to_csv(directory / "sample_submission.csv", index=False)


def run_compete(directory, metric, **options):
    """Save a submission, check its shape and completeness, and return its values as text."""
    autostack.compete(directory, metric, **FIT_OPTIONS | options).save(directory / "submission.csv")
    submission = pd.read_csv(directory / "submission.csv", dtype=str)
    sample = pd.read_csv(directory / "sample_submission.csv", dtype=str)
    assert submission.columns.tolist() == sample.columns.tolist()
    assert len(submission) == len(sample)
    assert submission.notna().all(axis=None)
    return submission


def compute_correlation(prediction_texts, labels):
    return np.corrcoef(prediction_texts.astype(float), np.asarray(labels, float))[0, 1]


@pytest.mark.parametrize(
    ("train_classes", "sample_value", "expected_classes"),
    [
        (("no", "yes"), "no", ("no", "yes")),
        (("False", "True"), "FALSE", ("FALSE", "TRUE")),
        (("False", "True"), "0", ("0", "1")),
        (("N", "Y"), "0", ("0", "1")),
        (("1.0", "2.0"), "1", ("1", "2")),
        (("=bad", "+good"), "=bad", ("=bad", "+good")),
    ],
)
def test_compete_follows_class_spelling_and_row_order_of_sample(
    train_classes, sample_value, expected_classes, tmp_path
):
    train, test = make_train_test("binary")
    train = train.assign(y=np.where(train["y"] == "no", *train_classes))
    reversed_test = test[::-1]
    write_files(tmp_path, train, test, pd.DataFrame({"ID": reversed_test["Id"], "Y": sample_value}))
    submission = run_compete(tmp_path, "accuracy")
    assert submission["ID"].tolist() == IDS[:499:-1]
    assert set(submission["Y"]) == set(expected_classes)
    assert np.mean(submission["Y"] == np.where(reversed_test["y"] == "no", *expected_classes)) > 0.8


def test_compete_writes_probabilities_for_ranking_metric_despite_integer_sample(tmp_path):
    train, test = make_train_test("binary")
    write_files(tmp_path, train, test, pd.DataFrame({"Id": test["Id"], "Prediction": 0}))
    probabilities = run_compete(tmp_path, "auc")["Prediction"]
    assert probabilities.nunique() > 100
    assert compute_correlation(probabilities, test["y"] == "yes") > 0.7


@pytest.mark.parametrize(
    ("classes", "column"), [(("cat", "dog"), "dog"), ((1, 2), "y"), (("N", "Y"), "y")]
)
def test_compete_infers_majority_class_for_single_probability_column(classes, column, tmp_path):
    train, test = make_train_test("multiclass")
    train = train.assign(y=np.where(train["y"] == "low", *classes))
    write_files(tmp_path, train, test, pd.DataFrame({"Id": test["Id"], column: 0.5}))
    assert compute_correlation(run_compete(tmp_path, "auc")[column], test["y"] != "low") > 0.5


def test_compete_normalizes_one_hot_targets_and_copies_constant_target(tmp_path):
    train, test = make_train_test("multiclass")
    train, test = (pd.get_dummies(frame, columns=["y"], dtype=int) for frame in (train, test))
    targets = ["y_low", "y_mid", "y_top"]
    sample = pd.DataFrame({**dict.fromkeys([*targets, "constant"], 0.5), "Id": test["Id"]})
    placeholder_test = test.assign(**dict.fromkeys(targets, 0))
    train = train.assign(constant=0, w=2)
    write_files(tmp_path, train, placeholder_test, sample, hidden_columns=())
    submission = run_compete(tmp_path, "log_loss", weight="w", ignore="w")
    np.testing.assert_allclose(submission[targets].astype(float).sum(axis=1), 1)
    assert compute_correlation(submission["y_top"], test["y_top"]) > 0.6
    assert set(submission["constant"]) == {"0"}


@pytest.mark.parametrize(("classes", "target"), [((0, 1), "y_0"), (("no", "yes"), "said_no")])
def test_target_name_that_ends_in_a_class_does_not_invert_probability(classes, target, tmp_path):
    train, test = make_train_test("binary")
    train = train.assign(y=np.where(train["y"] == "no", *classes)).rename(columns={"y": target})
    write_files(tmp_path, train, test, pd.DataFrame({"Id": test["Id"], target: 0.5}))
    assert compute_correlation(run_compete(tmp_path, "auc")[target], test["y"] == "yes") > 0.7


@pytest.mark.parametrize("positive_class", [0, {"y": 0}, {"Y": 0}])
def test_positive_class_selects_class_of_single_probability_column(positive_class, tmp_path):
    train, test = make_train_test("binary")
    train = train.assign(y=1 * (train["y"] == "yes"))
    write_files(tmp_path, train, test, pd.DataFrame({"Id": test["Id"], "y": 0.5}))
    probabilities = run_compete(tmp_path, "auc", positive_class=positive_class)["y"]
    assert compute_correlation(probabilities, test["y"] == "no") > 0.7


def test_recipe_and_its_replay_select_class_of_single_probability_column(tmp_path):
    train, test = make_train_test("binary")
    train = train.assign(y=1 * (train["y"] == "yes"))
    write_files(tmp_path, train, test, pd.DataFrame({"Id": test["Id"], "y": 0.5}))
    recipe = make_tiny_recipe(**{"keywords.positive_class": 0})
    for _ in range(3):
        submission = autostack.compete(tmp_path, "auc", **FIT_OPTIONS | {"recipe": recipe})
        assert compute_correlation(submission.table["y"], test["y"] == "no") > 0.7
        recipe = submission.predictors["y"].recipe


@pytest.mark.parametrize(
    ("labels", "sample_value", "expected"),
    [
        (["False"], 0.5, 0),
        (["yes"], 0, 1),
        (["no"], "TRUE", "FALSE"),
        (["2,5", "NA"], 0, 2.5),
        (["3"], 0, 3),
        (["007"], "001", "007"),
        (["red"], "blue", "red"),
    ],
)
def test_constant_target_has_format_of_sample(labels, sample_value, expected, tmp_path):
    train, test = make_train_test("binary")
    write_files(tmp_path, train, test, pd.DataFrame({"Id": test["Id"], "y": 0, "z": sample_value}))
    train = train.assign(z=np.resize(labels, len(train)))[["Id", "size", "y", "z"]]
    train.to_csv(tmp_path / "train.csv", index=False, sep=";", decimal=",")
    submission = autostack.compete(tmp_path, "log_loss", **FIT_OPTIONS)
    assert set(submission.table["z"]) == {expected}


@pytest.mark.parametrize(
    ("id_columns", "hidden_columns"),
    [(["month", "Id"], ["y"]), (["Id", "month"], ["y"]), (["month", "Id"], [])],
)
def test_id_column_that_is_constant_in_test_file_is_no_target(id_columns, hidden_columns, tmp_path):
    train, test = make_train_test("regression")
    train, test = train.assign(month=np.arange(500) % 34), test.assign(month=34, y=0)
    write_files(tmp_path, train, test, test[[*id_columns, "y"]], hidden_columns=hidden_columns)
    submission = autostack.compete(tmp_path, "rmse", **FIT_OPTIONS)
    assert list(submission.predictors) == ["y"]
    assert set(submission.table["month"]) == {"34"}


def test_recipe_supplies_role_column_that_only_training_file_has(tmp_path):
    train, test = make_train_test("regression")
    train = train.assign(w=1 + np.arange(500) % 3)
    write_files(tmp_path, train, test, pd.DataFrame({"Id": test["Id"], "prediction": 0}))
    first = autostack.compete(tmp_path, "rmse", weight="w", **FIT_OPTIONS)
    recipe = first.predictors["y"].recipe
    for source in (recipe, {"y": recipe}):
        replayed = autostack.compete(tmp_path, "rmse", **FIT_OPTIONS | {"recipe": source})
        pd.testing.assert_frame_equal(replayed.table, first.table, rtol=1e-3)


def test_continuation_inherits_role_column_of_every_target(tmp_path):
    train, test = make_train_test("regression")
    train = train.assign(z=2 * train["y"], w=1 + np.arange(500) % 3)
    write_files(tmp_path, train, test, pd.DataFrame({"Id": test["Id"], "y": 0, "z": 0}))
    recipes = {"y": make_tiny_recipe(), "z": make_tiny_recipe(**{"keywords.weight": "w"})}
    first = autostack.compete(tmp_path, "rmse", **FIT_OPTIONS | {"recipe": recipes})
    options = FIT_OPTIONS | {"recipe": None, "warm_start": first}
    continued = autostack.compete(tmp_path, "rmse", **options)
    assert continued.predictors["z"].recipe.keywords.weight == "w"


def test_compete_learns_entities_shared_with_test_file(tmp_path):
    rng = np.random.default_rng(0)
    product_codes = rng.integers(150, size=2500)
    products = [f"p{code}" for code in product_codes]
    frame = pd.DataFrame({"product": products, "x": rng.normal(size=2500)})
    frame = frame.assign(Id=range(2500), y=rng.integers(2, size=150)[product_codes])
    write_files(tmp_path, frame[:2000], frame[2000:], frame[["Id"]][2000:].assign(y=0))
    assert compute_correlation(run_compete(tmp_path, "accuracy")["y"], frame["y"][2000:]) > 0.99


@pytest.mark.parametrize("prefix", ["", "y_"])
def test_compete_fills_one_probability_column_per_class(prefix, tmp_path):
    train, test = make_train_test("multiclass")
    columns = {prefix + name: 0.25 for name in ("top", "unseen", "low", "mid")}
    sample = pd.DataFrame({"Id": test["Id"], **columns})
    write_files(tmp_path, train.assign(audit=train["y"] + "!"), test, sample)
    probabilities = run_compete(tmp_path, "log_loss").drop(columns="Id").astype(float)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    assert np.mean(probabilities.idxmax(axis=1) == prefix + test["y"]) > 0.6


def test_compete_fits_each_target_without_other_targets_as_features(tmp_path):
    train, test = (frame.assign(z=500 - 3 * frame["y"]) for frame in make_train_test("regression"))
    sample = pd.DataFrame({"Id": test["Id"], "z": 0, "y": 0})
    write_files(tmp_path, train, test, sample, hidden_columns=["y", "z"])
    submission = run_compete(tmp_path, "rmse", time_limit=5)
    assert all(compute_correlation(submission[name], test[name]) > 0.85 for name in ("y", "z"))


def test_compete_matches_rows_by_composite_id(tmp_path):
    days = [f"2012-11-{index % 20 + 1:02}" for index in range(700)]
    frame = make_mixed_frame("regression", 700).assign(store=np.arange(700) // 20, day=days)
    shuffled_test = frame[500:].sample(frac=1, random_state=0)
    ids = shuffled_test["store"].astype(str) + "_" + shuffled_test["day"]
    write_files(tmp_path, frame[:500], frame[500:], pd.DataFrame({"Id": ids, "y": 0}))
    assert compute_correlation(run_compete(tmp_path, "mae")["y"], shuffled_test["y"]) > 0.8


def test_compete_selects_target_by_id_suffix(tmp_path):
    train, test = (frame.assign(z=-frame["y"]) for frame in make_train_test("regression"))
    long_test = test.melt("Id", ["y", "z"]).sort_values("Id")
    sample = pd.DataFrame({"key": long_test["Id"] + "_" + long_test["variable"], "value": 0})
    write_files(tmp_path, train, test, sample, hidden_columns=["y", "z"])
    assert compute_correlation(run_compete(tmp_path, "rmse")["value"], long_test["value"]) > 0.99


def test_compete_matches_rows_by_position_if_id_is_row_counter(tmp_path):
    # In the test file, `rank` takes the same values as the counter, in a different order.
    train, test = (
        frame.drop(columns="Id").assign(rank=frame["noise"].rank(method="first").astype(int))
        for frame in make_train_test("regression")
    )
    sample = pd.DataFrame({"RowId": range(1, 201), "y": 0})
    write_files(tmp_path, train, test.assign(y=None), sample, hidden_columns=())
    assert compute_correlation(run_compete(tmp_path, "rmsle")["y"], test["y"]) > 0.85


@pytest.mark.parametrize(
    ("extra_columns", "sample_columns", "id_prefix", "metric", "expected_message"),
    [
        ({"z": 1}, ("Id", "answer"), "", "accuracy", "--label"),
        ({}, ("Id", "y"), "x", "accuracy", "must match one test row"),
        ({}, ("Key", "y"), "x", "accuracy", "ID 'x0500'"),
        ({}, ("Id", "y"), "", "log_loss", "a column per class"),
    ],
)
def test_compete_rejects_sample_that_it_cannot_interpret(
    *, extra_columns, sample_columns, id_prefix, metric, expected_message, tmp_path
):
    train, test = make_train_test("multiclass")
    id_column, prediction_column = sample_columns
    sample = pd.DataFrame({id_column: id_prefix + test["Id"], prediction_column: 0})
    write_files(tmp_path, train.assign(**extra_columns), test, sample)
    with pytest.raises(InputError, match=expected_message):
        run_compete(tmp_path, metric)


def test_compete_requires_train_option_for_unrecognized_file_name(tmp_path):
    train, test = make_train_test("multiclass")
    write_files(tmp_path, train, test, pd.DataFrame({"Id": test["Id"], "y": 0}))
    (tmp_path / "train.csv").rename(tmp_path / "history.csv")
    with pytest.raises(InputError, match="--train"):
        run_compete(tmp_path, "accuracy")
    submission = run_compete(tmp_path, "accuracy", train="history.csv")
    assert set(submission["y"]) == {"low", "mid", "top"}
