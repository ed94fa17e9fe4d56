"""The label: problem type inference, class encoding, and restoring the original values."""

import numpy as np
import pandas as pd
import pytest
from helpers import fit_tiny

import autostack
from autostack import InputError
from autostack.data import infer_label, read_table


def make_separable_frame(labels, row_count=120, dtype=None):
    """Return a frame whose `y` cycles through `labels` and is determined by the category `x`."""
    codes = np.arange(row_count) % len(labels)
    return pd.DataFrame(
        {"x": [f"c{code}" for code in codes], "y": pd.Series(labels, dtype=dtype).array[codes]}
    )


@pytest.mark.parametrize(
    ("labels", "dtype"),
    [
        ([True, False], None),
        ([True, False], "boolean"),
        ([-1, 1], "int8"),
        ([0, 1, 2], "Int64"),
        ([0.0, 1.0], None),
        (["0", "1"], None),
        (["AA", "Aa", "aa"], None),
        (["NA", "None", "EU"], "string"),
        (["a", 1, 2.5], object),
        ([b"good", b"b\xe4d"], object),
        (["+", "-", "?"], None),
        (["1h", "2h 30m", "4h"], None),
        (["b", "a"], pd.CategoricalDtype(["unused", "b", "a"], ordered=True)),
    ],
)
def test_predict_restores_label_values_and_dtype_after_reload(labels, dtype, tmp_path):
    frame = make_separable_frame(labels, dtype=dtype)
    fit_tiny(frame).save(tmp_path / "model")
    predictor = autostack.load(tmp_path / "model")
    pd.testing.assert_series_equal(predictor.predict(frame), frame["y"])
    assert set(predictor.predict_proba(frame).columns) == set(labels)


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (["1", "0"], [1, 0]),
        (["TRUE", "false"], [True, False]),
        (["007", "7", "010"], ["007", "7", "010"]),
        (["3.1", "3.10", "3.2"], ["3.1", "3.10", "3.2"]),
        (["1,0", "0,0"], [1, 0]),
        ([str(2**60), str(2**60 + 1)], [2**60, 2**60 + 1]),
        (["NA", "None", "EU"], ["NA", "None", "EU"]),
    ],
)
def test_csv_labels_are_parsed_to_inferred_type(labels, expected, tmp_path):
    path = tmp_path / "train.csv"
    make_separable_frame(labels).to_csv(path, index=False)
    predictor = fit_tiny(path)
    predictions = predictor.predict(path)[: len(labels)].tolist()
    assert predictions == expected
    assert list(map(type, predictions)) == list(map(type, expected))
    assert predictor.evaluate(path)["accuracy"] == 1


@pytest.mark.parametrize(
    ("labels", "options", "expected"),
    [
        ([3, 8], {}, "binary"),
        ([3, 8], {"problem_type": "multiclass"}, "multiclass"),
        ([1, 2, 3, 4, 5], {}, "multiclass"),
        ([1, 2, 3, 4, 5], {"metric": "mae"}, "regression"),
        ([1, 2, 3, 4, 5], {"problem_type": "regression"}, "regression"),
        ([0.5, 1, 2], {}, "regression"),
        (list(range(40)), {}, "regression"),
        (list(range(40)), {"metric": "accuracy"}, "multiclass"),
    ],
)
def test_problem_type_is_inferred_unless_option_overrides_it(labels, options, expected):
    assert fit_tiny(make_separable_frame(labels), **options).problem_type == expected


@pytest.mark.parametrize(
    ("labels", "positive_class", "expected"),
    [
        (["yes", "yes", "no"], None, "yes"),
        ([1, 1, 0], None, 1),
        (["bad", "good", "good"], None, "bad"),
        (["bad", "good", "good"], "good", "good"),
        ([0, 1], "0", 0),
    ],
)
def test_zero_threshold_always_predicts_positive_class(labels, positive_class, expected):
    frame = make_separable_frame(labels)
    predictor = fit_tiny(frame, positive_class=positive_class)
    assert predictor.predict_proba(frame).idxmax(axis=1).tolist() == frame["y"].tolist()
    predictor.threshold = 0
    assert set(predictor.predict(frame)) == {expected}


def test_probability_columns_are_sorted_and_include_single_row_class():
    single_row_class = pd.DataFrame({"x": ["c0"], "y": [100]})
    frame = pd.concat([make_separable_frame(list(range(12))), single_row_class])
    probabilities = fit_tiny(frame).predict_proba(frame)
    assert probabilities.columns.tolist() == [*range(12), 100]
    assert probabilities.idxmax(axis=1).tolist()[:12] == list(range(12))


def test_error_cites_several_invalid_regression_labels():
    column = pd.Series([*map(str, range(100)), "TBD", "free", "TBD"], name="y")
    with pytest.raises(InputError, match=r"has 'TBD' in row 101, 'free' in row 102\. "):
        infer_label(column, "regression", None, None)


def test_infer_label_merges_and_logs_variants_of_boolean_token():
    column = pd.Series(["Yes", "Yes", "yes ", "YES", "no"], name="y")
    messages = []
    codec, _ = infer_label(
        column, problem_type=None, positive_class=None, is_classification=None, log=messages.append
    )
    _, target = codec.encode(column)
    assert codec.classes == ("Yes", "no")
    assert target.values.tolist() == [1, 1, 1, 1, 0]
    assert sorted(messages) == [
        "In 'y', the class 'YES' counts as 'Yes'.",
        "In 'y', the class 'yes ' counts as 'Yes'.",
    ]


def test_string_label_is_missing_only_if_empty(tmp_path):
    make_separable_frame(["NA", "Total", "", "None"]).to_csv(tmp_path / "train.csv", index=False)
    probabilities = fit_tiny(tmp_path / "train.csv").oof_predictions()
    assert probabilities.columns.tolist() == ["NA", "None", "Total"]
    assert probabilities["NA"].isna().tolist() == [False, False, True, False] * 30


@pytest.mark.parametrize(
    "labels",
    [["1.200,5", "30", "7,25"], ["$1,200.50", "$30", "$7.25"], ["1 200,5 €", "30 €", "7,25 €"]],
)
def test_formatted_number_label_is_regression_target(labels, tmp_path):
    frame = make_separable_frame(labels)
    amounts = [1200.5, 30, 7.25]
    fit_tiny(frame).save(tmp_path / "model")
    predictor = autostack.load(tmp_path / "model")
    assert predictor.predict(frame)[:3].tolist() == pytest.approx(amounts, abs=9)
    assert predictor.evaluate(frame) == predictor.evaluate(make_separable_frame(amounts))


def test_fit_logs_reason_for_inferred_problem_type(capsys):
    fit_tiny(make_separable_frame([1, 2, 3, 4, 5]), verbose=True)
    assert "multiclass (it has 5 distinct whole numbers)" in capsys.readouterr().err


def test_fit_drops_and_counts_rows_with_missing_or_infinite_label(capsys):
    frame = make_separable_frame([1.5, 2.5, 4.0, np.nan, np.inf, -np.inf])
    predictor = fit_tiny(frame, verbose=True)
    assert "Left out 60 rows" in capsys.readouterr().err
    assert predictor.evaluate(frame)["rmse"] < 0.05


def test_evaluate_logs_unseen_class_and_returns_finite_scores(caplog):
    predictor = fit_tiny(make_separable_frame(["a", "b", "c"]))
    scores = predictor.evaluate(make_separable_frame(["a", "b", "c", "new"]))
    assert np.isfinite(list(scores.values())).all()
    assert "['new']" in caplog.text


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        (make_separable_frame(["a"]), {}, "only the value 'a'"),
        (make_separable_frame([[1], [2]]), {}, "single values"),
        (make_separable_frame([np.nan]), {}, "no values"),
        (make_separable_frame(["a", "b"])[:0], {}, "no rows"),
        (make_separable_frame(["a", "b"])[:3], {}, "5 rows"),
        (make_separable_frame(["a", "b"]).rename(columns={"y": "yy"}), {}, "Did you mean 'yy'"),
        (make_separable_frame(["a", "b"])[["y"]], {}, "no column to learn from"),
        (make_separable_frame(["a", "b", "c"]), {"problem_type": "binary"}, "3 classes"),
        (make_separable_frame(["a", "b"]), {"problem_type": "regression"}, "needs numbers"),
        (make_separable_frame([*map(str, np.arange(50) / 4), "oops"]), {}, "'oops'"),
        (make_separable_frame([f"c{n}" for n in range(1001)], 1001), {}, "limit is 1,000"),
    ],
)
def test_fit_rejects_unusable_label_and_names_cause(frame, options, message):
    with pytest.raises(InputError, match=message):
        fit_tiny(frame, **options)


@pytest.mark.parametrize("placeholder", ["?", "-", "NA", "***"])
@pytest.mark.parametrize(
    "labels",
    [["0", "1"], ["No", "Yes"], ["F", "T"], ["$1", "$2"], ["1", "2", "3"], ["0.5", "2.5", "4"]],
)
@pytest.mark.parametrize("is_file", [False, True])
def test_placeholder_beside_numbers_or_booleans_is_missing(
    labels, placeholder, is_file, write_file
):
    frame = make_separable_frame([*labels, placeholder])
    column = (read_table(write_file(frame.to_csv(index=False))) if is_file else frame)["y"]
    codec, _ = infer_label(column, None, None, None)
    assert list(map(str, codec.classes)) == ([] if "0.5" in labels else labels)
    assert codec.encode(column)[0].tolist() == np.flatnonzero(frame["y"] != placeholder).tolist()


def test_na_values_of_training_file_apply_to_later_labels(write_file):
    frame = make_separable_frame(["cat", "dog", "unknown"])
    predictor = fit_tiny(autostack.File(write_file(frame.to_csv(index=False)), na_values="unknown"))
    assert predictor.problem_type == "binary"
    assert predictor.evaluate(frame)["accuracy"] == 1
    assert len(predictor.unlabelled(frame)) == 40


def test_bytes_label_matches_text_and_is_replayed():
    frame = make_separable_frame([b"yes", b"no", b"?"])
    predictor = fit_tiny(frame)
    assert predictor.positive_class == b"yes"
    assert predictor.evaluate(make_separable_frame(["yes", "no"]))["accuracy"] == 1
    assert fit_tiny(frame, recipe=predictor.recipe).predict(frame)[:2].tolist() == [b"yes", b"no"]


@pytest.mark.parametrize(
    "origin",
    [pd.Timedelta(0), pd.Timestamp("2024-01-01"), pd.Timestamp("2024-01-01", tz="Asia/Tokyo")],
)
@pytest.mark.parametrize("as_text", [False, True])
def test_duration_or_date_label_is_regression_in_its_own_type(origin, as_text, tmp_path):
    frame = pd.DataFrame({"x": np.random.default_rng(0).uniform(1, 99, 100)})
    labels = origin + pd.to_timedelta((frame["x"] * 3_600).round(), "s")
    frame["y"] = labels.astype(str) if as_text else labels
    fit_tiny(frame).save(tmp_path / "model")
    predictor = autostack.load(tmp_path / "model")
    assert (predictor.predict(frame) - labels).abs().max() < pd.Timedelta("1h")
    bounds = predictor.predict_interval(frame)
    assert labels.between(bounds["lower"], bounds["upper"]).mean() > 0.8
    assert predictor.evaluate(frame[:50])["rmse"] < 3_600
    assert predictor.explain(frame[:2]).dtypes.tolist() == [float, float]


def test_na_values_apply_to_a_numeric_label_and_match_its_notations(write_file):
    path = write_file(
        make_separable_frame([1.5, 2.5, 4, -999]).to_csv(sep=";", decimal=",", index=False)
    )
    predictor = fit_tiny(autostack.File(path, na_values="-999"))
    assert predictor.evaluate(make_separable_frame([1.5, 2.5, 4, -999], 8))["rmse"] < 0.1


@pytest.mark.parametrize("convert", [pd.to_datetime, pd.to_timedelta])
def test_date_or_duration_classes_match_their_csv(convert, write_file):
    frame = make_separable_frame(convert([1, 2], unit="D"))
    assert fit_tiny(frame).evaluate(write_file(frame[:9].to_csv(index=False)))["accuracy"] == 1


def test_replay_keeps_the_threshold_of_classes_that_are_equal_as_numbers():
    frame = make_separable_frame(["3.1", "3.10"])
    predictor = fit_tiny(frame)
    predictor.threshold = 0.2
    assert fit_tiny(frame, recipe=predictor.recipe).threshold == 0.2
