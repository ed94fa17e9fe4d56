"""Preparation of the training table: weights, detected groups, target leakage and option errors."""

import re

import numpy as np
import pandas as pd
import pytest
from helpers import (
    PROBLEM_TYPES,
    encode_frame,
    fit_tiny,
    get_reported_score,
    make_customer_frame,
    make_mixed_frame,
    make_textless_frame,
    make_time_series_frame,
    make_tiny_recipe,
)
from sklearn.metrics import log_loss
from sklearn.model_selection import KFold

from autostack import InputError, Recipe
from autostack.data import infer_schema, read_groups, read_table
from autostack.data.group_detection import detect_groups
from autostack.training.preparation import _estimate_max_rows

FOREST_STACK = make_tiny_recipe(families=["extra_trees"], layers=2, repeats=2)


def parse_customer_ids(frame):
    return frame["customer"].str[1:].astype(int)


@pytest.mark.parametrize("has_copies", [False, True])
def test_rows_that_differ_in_a_category_of_one_row_are_no_duplicates(has_copies):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=800), "z": rng.normal(size=800)})
    frame = frame.assign(item=rng.choice([*"abcd"], 800), y=rng.normal(size=800))
    pairs = frame.iloc[np.arange(100).repeat(2)].assign(x=lambda rows: rows["x"] + 9)
    items = [f"item{index // 2 if has_copies else index}" for index in range(200)]
    pairs = pairs.assign(item=items, y=pairs["y"] + rng.normal(size=200))
    predictor = fit_tiny(pd.concat([frame, pairs]), column_kinds={"item": "category"})
    assert any("100 duplicate rows" in text for text in predictor._state.warnings) == has_copies


def test_equal_weights_change_nothing_and_are_not_needed_to_predict():
    frame = make_textless_frame(row_count=150)
    weighted = fit_tiny(frame.assign(w=3), weight="w", recipe=FOREST_STACK)
    assert "w" not in weighted.schema.kinds
    expected = fit_tiny(frame, recipe=FOREST_STACK).predict_proba(frame)
    pd.testing.assert_frame_equal(weighted.predict_proba(frame), expected)


@pytest.mark.parametrize("options", [{}, {"group": "shop"}, {"timestamp": "when"}], ids=str)
def test_weights_apply_to_their_rows_in_the_models_and_the_score(options):
    frame = make_time_series_frame().sample(frac=1, random_state=0)
    is_heavy = np.arange(len(frame)) % 4 == 0
    frame = frame.assign(y=(frame["x"] > 0) == is_heavy, w=np.where(is_heavy, 30, 1))
    predictor = fit_tiny(frame, weight="w", recipe=make_tiny_recipe(layers=2), **options)
    assert predictor.evaluate(frame[is_heavy])["accuracy"] > 0.9
    probabilities = predictor.oof_predictions().dropna()
    validated = frame.loc[probabilities.index]
    expected = log_loss(validated["y"], probabilities, sample_weight=validated["w"])
    assert get_reported_score(predictor) == pytest.approx(expected, abs=1e-5)


def test_rows_with_zero_weight_have_no_effect():
    frame = make_textless_frame().assign(w=np.arange(400) % 3)
    expected = fit_tiny(frame[frame["w"] > 0], weight="w").predict_proba(frame)
    pd.testing.assert_frame_equal(fit_tiny(frame, weight="w").predict_proba(frame), expected)


def test_last_row_of_a_dataframe_trains_even_if_it_holds_the_column_sums():
    frame = make_textless_frame("regression")[["size", "count", "y"]].dropna().abs()
    with_sums = pd.concat([frame, frame.sum().to_frame("Total").T])
    assert fit_tiny(with_sums).oof_predictions().notna().sum() == len(with_sums)


def test_label_of_a_row_with_weight_0_does_not_affect_the_fit():
    frame = make_textless_frame("regression").assign(w=np.arange(400) % 20)
    with_sentinels = frame.assign(y=frame["y"].mask(frame["w"] == 0, 1e12))
    actual, expected = (fit_tiny(table, weight="w") for table in (with_sentinels, frame))
    pd.testing.assert_series_equal(actual.predict(frame), expected.predict(frame))


def test_missing_category_is_typical_even_if_rare_categories_are_not():
    rng = np.random.default_rng(0)
    shops = [*rng.choice(["a", "b", "c"], 360), *(f"rare{index}" for index in range(40))]
    frame = pd.DataFrame({"shop": shops, "x": rng.normal(size=400)})
    frame["y"] = rng.normal(size=400) + 10 * frame["shop"].str.startswith("rare")
    recipe = make_tiny_recipe(families=["extra_trees"])
    missing, unseen = fit_tiny(frame, recipe=recipe).predict({"shop": [None, "new"], "x": [0, 0]})
    assert missing == pytest.approx(0, abs=1.5)
    assert unseen == pytest.approx(10, abs=2.5)


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_file_format_does_not_change_how_many_rows_are_encoded(suffix, tmp_path):
    frame = make_mixed_frame(row_count=3000).astype({"shop": "category"})
    frame["vector"] = np.random.default_rng(0).normal(size=(3000, 5)).tolist()
    frame["review"] = frame["review"].fillna("") + " filler" * 1000
    path = tmp_path / f"train{suffix}"
    (frame.to_csv if suffix == ".csv" else frame.to_parquet)(path, index=False)
    expected = _estimate_max_rows(frame, {}, time_limit=5)
    assert 1000 < expected < 3000
    assert _estimate_max_rows(read_table(path), {}, time_limit=5) == expected


def test_table_too_large_to_encode_in_time_is_subsampled_with_a_warning(caplog):
    frame = make_mixed_frame(row_count=3000)
    frame["review"] = frame["review"].fillna("") + " filler" * 2000
    predictor = fit_tiny(frame, time_limit=5)
    assert "allows encoding only 1,000 of the 3,000 rows" in caplog.text
    assert 0 < len(predictor.oof_predictions().dropna()) <= 1000
    assert predictor.evaluate(make_mixed_frame(seed=1))["roc_auc"] > 0.7
    assert "This is the training table" not in caplog.text
    assert predictor.evaluate(frame)["log_loss"] == pytest.approx(get_reported_score(predictor))


@pytest.mark.parametrize("blank_row_count", [0, 200])
def test_duplicate_rows_share_a_fold(blank_row_count, caplog):
    unique = make_customer_frame(400, rows_per_customer=1).drop(columns="customer")
    blank = unique[["y"]][:blank_row_count]
    frame = pd.concat([unique, unique, blank, unique])
    predictor = fit_tiny(frame, metric="auc", recipe=FOREST_STACK)
    assert "800 duplicate rows" in caplog.text
    assert get_reported_score(predictor) < 0.6


@pytest.mark.parametrize("has_numeric_ids", [False, True])
def test_rows_of_an_entity_share_a_fold_unless_the_recipe_disables_it(has_numeric_ids, caplog):
    frame = make_customer_frame()
    frame.loc[:60, "customer"] = "c-1"  # a placeholder for an unknown customer
    if has_numeric_ids:
        frame["customer"] = parse_customer_ids(frame)
    assert get_reported_score(fit_tiny(frame, metric="auc", recipe=FOREST_STACK)) < 0.75
    assert "same 'customer' share a fold" in caplog.text
    ungrouped = make_tiny_recipe(families=["extra_trees"], group_similar_rows=False)
    assert get_reported_score(fit_tiny(frame, metric="auc", recipe=ungrouped)) > 0.95


@pytest.mark.parametrize("case", ["few categories", "mixed labels", "quantity", "collisions"])
def test_ordinary_columns_do_not_group_the_rows(case, caplog):
    rng = np.random.default_rng(0)
    codes = rng.integers(200, size=1500)
    random_labels = rng.integers(2, size=1500)
    x, y = {
        "few categories": ([f"k{code % 12}" for code in codes], codes % 12 % 2),
        "mixed labels": ([f"k{code}" for code in codes], random_labels),
        "quantity": (codes, codes > 90),
        "collisions": (codes, random_labels),
    }[case]
    other = rng.integers(2, size=1500) if case == "collisions" else rng.normal(size=1500)
    fit_tiny(pd.DataFrame({"x": x, "other": other, "y": y}))
    assert "share" not in caplog.text


def test_repeated_id_with_mixed_labels_gets_a_warning_unless_it_is_the_group(caplog):
    frame = make_textless_frame().assign(ad_id=np.arange(400) % 100, shop_id=np.arange(400) % 5)
    fit_tiny(frame, group="ad_id")
    assert "Several rows" not in caplog.text
    fit_tiny(frame)
    assert "Several rows share each value of 'ad_id', so" in caplog.text


def test_unique_and_mostly_missing_ids_get_no_repeated_id_warning(caplog):
    indices = np.arange(400)
    seat_ids = [f"{index // 2:04}_{index % 2:02}" for index in indices]
    promo_ids = np.where(indices % 5, None, indices % 2)
    fit_tiny(make_textless_frame().assign(SeatId=seat_ids, promo_id=promo_ids))
    assert "Several rows" not in caplog.text


@pytest.mark.parametrize(
    "convert_id",
    [
        pytest.param(lambda number: "?" if number == 3 else str(50 * number), id="unparsed"),
        pytest.param(lambda number: [number, 1], id="list"),
        pytest.param(lambda number: {"n": number}, id="dict"),
        pytest.param(lambda number: b"\xff%d" % number, id="bytes"),
    ],
)
def test_group_detection_accepts_every_value_type_that_the_schema_does(convert_id, caplog):
    frame = make_customer_frame()
    fit_tiny(frame.drop(columns="customer").assign(other=parse_customer_ids(frame).map(convert_id)))
    assert "same 'other' share a fold" in caplog.text


@pytest.mark.parametrize("missing", ["NA", "", None])
def test_each_missing_group_value_is_a_separate_group(missing):
    assert len(set(read_groups(pd.Series([missing, missing, "a", "a"])))) == 3


def test_group_detection_matches_integer_training_ids_with_float_test_ids():
    frame = make_customer_frame()
    frame["customer"] = parse_customer_ids(frame)
    features = frame.drop(columns="y")
    test_frame = features.assign(customer=features["customer"].where(features.index > 0))
    schema = infer_schema(features, {})
    matrix, target = encode_frame(frame)
    assert detect_groups(features, schema, matrix, target, None).warnings
    assert not detect_groups(features, schema, matrix, target, test_frame).warnings


@pytest.mark.parametrize("problem_type", PROBLEM_TYPES)
def test_leaky_columns_are_reported_before_training_and_still_used(problem_type, caplog):
    frame = make_mixed_frame(problem_type)
    if problem_type == "regression":
        leaky = {"with_tax": frame["y"] * 1.2, "rounded_log": np.log(frame["y"]).round(2)}
    else:
        codes = pd.factorize(frame["y"])[0]
        leaky = {"renamed": "is " + frame["y"], "noisy_code": codes + frame["noise"] / 20}
    if problem_type == "binary":
        leaky["only_if_yes"] = frame["noise"].where(frame["y"] == "yes")
    frame = frame.assign(**leaky)
    with caplog.at_level("INFO", "autostack"):
        predictor = fit_tiny(frame)
    early_log = caplog.text.partition("Fitting ")[0]
    reported = {name for name in predictor.schema.kinds if f"Column {name!r} alone" in early_log}
    assert reported == set(leaky)
    assert set(leaky) <= set(predictor.schema.needed)
    loss_without_leaks = get_reported_score(fit_tiny(frame.drop(columns=list(leaky))))
    assert get_reported_score(predictor) < 0.5 * loss_without_leaks


@pytest.mark.parametrize(
    ("distinct_count", "options"),
    [
        (30, {}),
        (200, {"recipe": make_tiny_recipe(group_similar_rows=False)}),
        (200, {"group": "batch"}),
        (200, {"folds": "batch"}),
        (200, {"timestamp": "batch"}),
    ],
)
def test_duplicate_rows_do_not_make_columns_look_leaky(distinct_count, options, caplog):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(distinct_count, 2)), columns=["a", "b"])
    frame["y"] = rng.integers(2, size=distinct_count)
    frame = pd.concat([frame.assign(leak=frame["y"] + 5)] * 40, ignore_index=True)
    fit_tiny(frame.assign(batch=np.arange(len(frame)) % 3) if options else frame, **options)
    assert re.findall(r"Column '(\w+)' alone", caplog.text) == ["leak"]


def test_timestamp_is_not_reported_as_leaky(caplog):
    frame = pd.DataFrame({"time": np.arange(300) / 2}).eval("y = sin(time / 20)")
    fit_tiny(frame, timestamp="time")
    assert "leakage" not in caplog.text


def test_timestamp_with_group_on_panel_data_says_to_omit_group(caplog):
    frame = pd.DataFrame({"month": np.arange(300) // 5, "city": list("abcde") * 60})
    frame["y"] = np.random.default_rng(0).normal(size=300)
    with pytest.raises(InputError, match="omit group"):
        fit_tiny(frame, timestamp="month", group="city")
    fit_tiny(frame.query("city != 'a' or month < 20"), timestamp="month", group="city")
    assert "omit group" in caplog.text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weight": "x"}, "a weight of 0 or more in column 'x'"),
        ({"weight": "wieght"}, "no weight column 'wieght'"),
        ({"weight": np.ones(2400)}, "a column's name"),
        ({"weight": "y"}, "both the label and the weight"),
        ({"group": "constant"}, "one group"),
        ({"timestamp": "shop"}, "'shop'"),
        ({"timestamp": "constant"}, "No rows are early enough"),
        ({"timestamp": "when", "group": "shop"}, "No rows are early enough"),
        ({"timestamp": "when", "gap": 7}, "such as '7D'"),
        ({"timestamp": "x", "gap": "7D"}, "a number"),
        ({"gap": "7D"}, "needs a timestamp"),
        ({"timestamp": "when", "folds": KFold(3)}, "only one"),
        ({"folds": 5}, r"folds=5"),
        ({"folds": [0, 1]}, "2 entries for 2,400 rows"),
        ({"folds": [([0, 1], [1, 2])]}, "both trains and validates on a row"),
        ({"folds": [([0, 1], [9999])]}, "indices"),
        ({"folds": np.arange(2400) % 3, "group": "shop"}, "validates on a group"),
    ],
)
def test_invalid_weight_group_timestamp_or_folds_raises_input_error(options, message):
    with pytest.raises(InputError, match=message):
        fit_tiny(make_time_series_frame().assign(constant=1), **options)


def test_timestamp_that_counts_the_rows_is_a_feature():
    x = np.random.default_rng(0).normal(size=400)
    frame = pd.DataFrame({"when": np.arange(400), "x": x, "y": x + np.arange(400) / 50})
    predictor = fit_tiny(frame[:350], timestamp="when")
    assert predictor.schema.kinds["when"] == "number"
    assert predictor.evaluate(frame[350:])["rmse"] < 0.2
    assert (
        fit_tiny(frame, timestamp="when", column_kinds={"when": "id"}).schema.kinds["when"] == "id"
    )


def test_infinite_external_prediction_is_rejected():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(100, 3)), columns=["x", "p", "y"])
    frame.loc[3, "p"] = np.inf
    config = {"family": "external", "settings": {"columns": ["p"]}}
    with pytest.raises(InputError, match="an out-of-fold prediction"):
        fit_tiny(frame, recipe=Recipe(layer={1: {"portfolio": {"mine": config}}}))


@pytest.mark.parametrize("role", ["group", "weight"])
def test_timestamp_column_can_have_a_second_role(role):
    frame = make_mixed_frame().assign(year=2000 + np.arange(400) // 20)
    predictor = fit_tiny(frame, timestamp="year", **{role: "year"})
    is_validated = predictor.get_folds().notna()
    assert not is_validated.iloc[0]
    assert is_validated.iloc[-1]
