"""The numeric, categorical, boolean and compound encoders.

A compound column holds structured identifiers, such as "B/48/S", and is encoded by component.
"""

import numpy as np
import pandas as pd
import pytest
from helpers import fit_tiny

import autostack
from autostack.data import infer_schema
from autostack.data.categories import CategoricalEncoder


@pytest.mark.parametrize(("offset", "step"), [(1.7e9, 1), (1e15, 1), (0, 1e300), (0, 1e-300)])
def test_numeric_encoder_keeps_values_distinct_in_float32(offset, step, encode_column):
    encoded = encode_column(offset + step * np.arange(100.0))
    assert (np.diff(encoded[:, 0]) > 0).all()


def test_numeric_encoder_passes_codes_through_unchanged(encode_column):
    assert encode_column([11, 50, 73], [50, 60], kind="code").tolist() == [[50], [60]]


@pytest.mark.parametrize("kind", [None, "category"])
@pytest.mark.parametrize(
    ("values", "dtype"), [([3, 1], float), ([True, False], object), ([True, False], "boolean")]
)
def test_dtype_change_from_missing_value_affects_no_other_row(values, dtype, kind, encode_column):
    encoded = encode_column(values, pd.Series([*values, None], dtype=dtype), kind)
    np.testing.assert_array_equal(encoded[:2], encode_column(values, kind=kind))
    assert np.isnan(encoded[2]).all()


def test_categorical_encoder_matches_numbers_to_numeric_strings(encode_column):
    categories = ["01", "2", "x", "2"]
    expected = encode_column(categories)[:2]
    np.testing.assert_array_equal(encode_column(categories, [1.0, 2.0]), expected)


def test_categorical_encoder_ignores_case_unless_it_distinguishes_categories(encode_column):
    encoded = encode_column(["New York", "New York", "AA", "Aa"], ["NEW\u00a0YORK", "Aa", "aa"])
    np.testing.assert_array_equal(encoded, [[0], [2], [np.nan]])


@pytest.mark.parametrize(
    "variant",
    ["ST JOHN'S", " St  John's ", "St\nJohn's", "St John\u2019s", "St John's.", "St John's\0"],
)
def test_categorical_encoder_merges_and_logs_rare_variant(variant, encode_column):
    towns = ["St John's"] * 30 + ["Leeds"] * 30 + ["York"] * 2
    frame = pd.DataFrame({"town": [variant, *towns[1:]]})
    messages = []
    encoded = infer_schema(frame, {}, messages.append).transform(frame).values
    assert encoded[:, 0].tolist() == [1] * 30 + [0] * 30 + [2] * 2
    assert len(messages) == 1
    assert "merged into a more frequent category" in messages[0]
    np.testing.assert_array_equal(encode_column(towns, [variant]), [[1]])


@pytest.mark.parametrize(
    ("category", "variant", "variant_count"), [("Aa", "aa", 1), ("Polish", "polish", 9)]
)
def test_categorical_encoder_keeps_short_or_frequent_variant_separate(
    category, variant, variant_count, encode_column
):
    train_values = [category] * 50 + [variant] * variant_count
    np.testing.assert_array_equal(encode_column(train_values, [category, variant]), [[0], [1]])


@pytest.mark.parametrize(
    "train_tokens", [["NO", "YES"], ["N", "Y"], ["No", "Yes", "Unsure"], [False, True]]
)
@pytest.mark.parametrize(
    "new_tokens", [[False, True], ["false", "TRUE"], [0, 1.0], ["n", "y"], ["no", "Yes"]]
)
def test_boolean_tokens_are_interchangeable(train_tokens, new_tokens, encode_column):
    expected = encode_column(train_tokens * 20, train_tokens[:2])
    np.testing.assert_array_equal(encode_column(train_tokens * 20, new_tokens), expected)


@pytest.mark.parametrize("categories", [["N", "S", "E"], ["no", "2", "3 or more"]])
def test_compass_direction_or_count_is_not_boolean_token(categories, encode_column):
    assert np.isnan(encode_column(categories * 20, ["false", "0"])).all()


def test_compound_encoder_generalizes_by_component_after_reload(tmp_path):
    integers = np.random.default_rng(0).integers(10**6, size=200)
    cabins = [f"{'ABC'[n % 3]}/{n % 47}/{'PS'[n % 2]}" for n in integers]
    train = pd.DataFrame({"cabin": cabins, "y": [cabin[0] for cabin in cabins]})
    fit_tiny(train).save(tmp_path / "model")
    predictor = autostack.load(tmp_path / "model")
    test = pd.DataFrame({"cabin": ["B/48/S", "C/50/P", "odd", None]})
    assert predictor.predict(test)[:2].tolist() == ["B", "C"]
    row_by_row = pd.concat(predictor.predict_proba(test[index : index + 1]) for index in range(4))
    pd.testing.assert_frame_equal(row_by_row, predictor.predict_proba(test), atol=1e-5)


def test_categorical_encoder_matches_numbers_that_a_spreadsheet_formatted(encode_column):
    levels = ["1234567", "3.1", "3.10"]
    encoded = encode_column(levels, ["1,234,567", "1 234 567", "3,1", "3,10"], "category")
    assert encoded[:, 0].tolist() == [0, 0, 1, 2]


def test_categorical_encoder_matches_bytes_to_text(encode_column):
    towns = ["K\u00f6ln", "Bern", "Bern"]
    assert encode_column([town.encode() for town in towns], towns).tolist() == [[1], [0], [0]]


def test_texts_among_numbers_become_a_category_after_reload(tmp_path, caplog):
    amounts = np.random.default_rng(0).uniform(20, 100, 200).round(2)
    texts = ["<20"] * 30 + ["refused"] * 30 + ["?"] * 3 + [str(amount) for amount in amounts]
    train = pd.DataFrame({"level": texts, "y": [10] * 30 + [150] * 30 + [60] * 3 + [*amounts]})
    fit_tiny(train.assign(noise=np.arange(263) % 31 / 7)).save(tmp_path / "model")
    assert "Column 'level': 63 values such as '<20'" in caplog.text
    caplog.clear()
    predictor = autostack.load(tmp_path / "model")
    assert predictor.schema.kinds == {"level": "number", "noise": "number"}
    rows = [{"level": value, "noise": 2} for value in ("<20", "refused", 80)]
    predictions = [predictor.predict(row).item() for row in rows]
    assert predictions == pytest.approx([10, 150, 80], abs=5)
    assert not caplog.text


@pytest.mark.parametrize(
    "convert",
    [list, tuple, np.array, lambda row: str(row.tolist()), str, lambda row: str(list(row))],
)
def test_vector_becomes_one_feature_for_each_element(convert, encode_column):
    vectors = np.random.default_rng(0).normal(size=(20, 30)).round(4)
    values = [*map(convert, vectors), None, [1.0, 2.0]]
    expected = np.vstack([vectors, np.full((2, 30), np.nan)]).astype(np.float32)
    np.testing.assert_array_equal(encode_column(values), expected)


def test_level_of_format_1_matches_the_notation_that_it_was_parsed_from():
    encoder = CategoricalEncoder("value", ("100000.0", "42", "3.1"))
    assert encoder.encode_texts(["1E5", "042", "3.10"])[:, 0].tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    "value",
    ["[1.5, null, 2]", "{1.5,NULL,2}", "c(1.5, NA, 2)", [1.5, None, 2], pd.Series([1.5, None, 2])],
)
def test_vector_keeps_its_other_elements_beside_a_missing_one(value, encode_column):
    encoded = encode_column(["0.5 1 2", "1.5,2,3"], pd.Series([value], dtype=object))
    np.testing.assert_array_equal(encoded, [[1.5, np.nan, 2]])


@pytest.mark.parametrize("categories", [["b", "a", "unused", "new"], [2.0, 1.0, 3.5, 4.0]])
@pytest.mark.parametrize("row_count", [3, 500])
def test_categorical_dtype_encodes_like_its_values(categories, row_count):
    codes = np.random.default_rng(0).choice([-1, 0, 1, 3], row_count)
    column = pd.Series(pd.Categorical.from_codes(codes, categories))
    encoder = CategoricalEncoder("value", ("a", "1", "", "b", "2"))
    np.testing.assert_array_equal(encoder.encode(column), encoder.encode(column.astype(object)))


def test_hexadecimal_ids_that_overflow_as_numbers_stay_distinct(encode_column):
    encoded = encode_column(["12e4567"] * 3 + ["abc"] * 2, ["12E4567", "99e9999"], "category")
    np.testing.assert_array_equal(encoded, [[0], [np.nan]])
