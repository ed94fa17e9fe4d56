"""The schema: the column encoders that are fitted on the training table and applied to others."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import fit_tiny, make_mixed_frame, make_tiny_recipe

from autostack import InputError
from autostack.data import Schema, infer_schema


@pytest.fixture(scope="module")
def predictor():
    """A two-layer stack of five model families, fitted on the mixed frame."""
    families = ["lightgbm", "linear", "net", "kernel", "extra_trees"]
    recipe = make_tiny_recipe(families=families, folds=2, layers=2)
    return fit_tiny(make_mixed_frame(), recipe=recipe)


@pytest.fixture(scope="module")
def linear_probabilities():
    """The probabilities that a linear model fitted on the mixed frame predicts for that frame."""
    frame = make_mixed_frame()
    return fit_tiny(frame).predict_proba(frame)


def test_infer_schema_detects_each_column_type():
    frame = make_mixed_frame().drop(columns="y").assign(same=1, key=[f"k{n}" for n in range(400)])
    assert infer_schema(frame, {"noise": "ignored"}).kinds == {
        "size": "number",
        "noise": "ignored",
        "count": "number",
        "shop": "category",
        "member": "boolean",
        "when": "date",
        "review": "text",
        "same": "constant",
        "key": "id",
    }


@pytest.mark.parametrize("name", ["size", "shop", "member", "when", "review"])
def test_each_column_type_is_predictive_as_only_feature(name):
    train = make_mixed_frame("regression", row_count=1500, seed=0)[[name, "y"]]
    test = make_mixed_frame("regression", row_count=1500, seed=1)[[name, "y"]]
    assert fit_tiny(train).evaluate(test)["r2"] > 0.02


@pytest.mark.parametrize(("seed", "batch_size"), list(enumerate([1, 2, 7, 100])))
def test_predictions_ignore_row_order_column_order_and_batch_size(predictor, seed, batch_size):
    rng = np.random.default_rng(seed)
    frame = make_mixed_frame(row_count=60, seed=seed + 1)
    row_indices = rng.integers(60, size=batch_size)
    batch = frame.iloc[row_indices, rng.permutation(frame.shape[1])].assign(extra="ignored")
    expected = predictor.predict_proba(frame).iloc[row_indices]
    pd.testing.assert_frame_equal(predictor.predict_proba(batch), expected, atol=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_encoding_ignores_order_of_training_rows_and_columns(seed):
    integers = np.random.default_rng(0).integers(10**6, size=200)
    frame = pd.DataFrame(
        {
            "cabin": [f"{'ABC'[n % 3]}/{n % 47}/{'PS'[n % 2]}" for n in integers],
            "role": 117_000 + integers % 40,
            "fee": [f"{n / 100:,.2f} €" for n in integers],
            "day": pd.to_datetime(integers % 900, unit="D").strftime("%d/%m/%Y"),
            "shop": [f"s{n % 9}" for n in integers],
        }
    )
    shuffled = frame.sample(frac=1, random_state=seed).sample(frac=1, axis=1, random_state=seed)
    expected = infer_schema(frame, {}).transform(frame).values
    np.testing.assert_array_equal(infer_schema(shuffled, {}).transform(frame).values, expected)


def test_predict_proba_accepts_empty_frame(predictor):
    assert predictor.predict_proba(make_mixed_frame()[:0]).shape == (0, 2)


def test_predictions_keep_input_index_and_input_is_not_mutated(predictor):
    duplicated_index = np.arange(60)[::-1] // 2
    frame = make_mixed_frame(row_count=60).set_axis(duplicated_index)
    frame = frame.rename(columns={"size": "size "})
    original = frame.copy()
    assert fit_tiny(frame).oof_predictions().index.equals(frame.index)
    assert predictor.predict(frame).index.equals(frame.index)
    pd.testing.assert_frame_equal(frame, original)


def test_split_by_column_returns_one_matrix_per_used_column(predictor):
    frame = make_mixed_frame(row_count=9)
    matrices = predictor.schema.split_by_column(predictor.schema.transform(frame))
    assert set(matrices) == set(frame) - {"y"}
    assert [name for name, matrix in matrices.items() if matrix.tfidf is not None] == ["review"]
    assert [name for name, matrix in matrices.items() if matrix.is_category.any()] == ["shop"]
    np.testing.assert_array_equal(matrices["count"].values[:, 0], frame["count"])


@pytest.mark.parametrize("format_id", [int, "user-{}".format], ids=["integer", "string"])
def test_id_column_is_unused_in_fit_and_optional_in_predict(format_id):
    # Sorting makes the ID predictive of the label. Every 20th ID duplicates the previous one.
    without_id = make_mixed_frame().sort_values("y")
    with_id = without_id.assign(user_id=[format_id(n - n % 20 // 19) for n in range(400)])
    expected = fit_tiny(without_id).predict_proba(without_id)
    pd.testing.assert_frame_equal(fit_tiny(with_id).predict_proba(without_id), expected)


def test_extreme_training_values_and_partly_missing_constant_give_finite_predictions():
    train = make_mixed_frame().assign(flag=[1, None] * 200)
    train.loc[:2, "noise"] = [np.inf, -np.inf, 1e300]
    test = make_mixed_frame(seed=1).assign(flag=1)
    assert np.isfinite(fit_tiny(train).predict_proba(test).to_numpy()).all()


def test_unseen_categories_missing_values_and_extremes_give_finite_predictions(predictor):
    frame = make_mixed_frame(row_count=4).assign(
        size=[np.inf, -1e300, 0, np.nan], shop="new", count=None, review=None, when=pd.NaT
    )
    assert np.isfinite(predictor.predict_proba(frame).to_numpy()).all()


@pytest.mark.parametrize("backend", ["numpy_nullable", "pyarrow"])
def test_nullable_dtypes_give_same_predictions_as_numpy_dtypes(backend, linear_probabilities):
    frame = make_mixed_frame().convert_dtypes(dtype_backend=backend)
    pd.testing.assert_frame_equal(fit_tiny(frame).predict_proba(frame), linear_probabilities)


def test_predict_error_names_missing_or_ambiguous_column(predictor):
    frame = make_mixed_frame()
    invalid_frames = {
        "shop": frame.drop(columns="shop"),
        "size": frame.assign(size="30%"),
        "when": frame.assign(when="01/12/2022"),
    }
    for column_name, invalid_frame in invalid_frames.items():
        with pytest.raises(InputError, match=column_name):
            predictor.predict(invalid_frame)


@pytest.mark.parametrize("name", ["size", "member", "when"])
def test_predict_warns_about_unparsable_column(predictor, name, caplog):
    frame = make_mixed_frame(row_count=9)
    probabilities = predictor.predict_proba(frame.assign(**{name: "perhaps"}))
    assert f"Column {name!r}: 9 of 9 values cannot be parsed" in caplog.text
    expected = predictor.predict_proba(frame.assign(**{name: None}))
    pd.testing.assert_frame_equal(probabilities, expected)


def test_error_names_the_source_of_an_absent_column():
    frame = pd.DataFrame({"x": [0.5, 1.5], "shops.size": [2.5, 0.5], "mine/pred": [0.1, 0.2]})
    *features, external = infer_schema(frame, {}).columns
    schema = Schema((*features, replace(external, kind="prediction")))
    hints = {"x": "If their values", "shops.size": "join_rows", "mine/pred": "external model's"}
    for name, hint in hints.items():
        with pytest.raises(InputError, match=hint):
            schema.transform(frame.drop(columns=name))
