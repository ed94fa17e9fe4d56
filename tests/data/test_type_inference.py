"""Inference of a column's type (its `kind`) from its name and values."""

import numpy as np
import pandas as pd
import pytest
from helpers import fit_tiny

from autostack import InputError
from autostack.data import infer_schema

ROW_INDICES = np.arange(200)
RANDOM_INTEGERS = np.random.default_rng(0).integers(10**6, size=200)
MOSTLY_UNIQUE_INTEGERS = [*RANDOM_INTEGERS[:190], *RANDOM_INTEGERS[:10]]


def infer_kind(values, name="value"):
    """Return the type inferred for a column of `values` in a table with one other column."""
    frame = pd.DataFrame({name: values, "other": np.arange(len(values)) / 2})
    return infer_schema(frame, {}).kinds[name]


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("Unnamed: 0", ROW_INDICES, "id"),
        ("line", ROW_INDICES[::-1] + 1, "id"),
        ("CUSTOMERID", 5000 + 2 * ROW_INDICES, "id"),
        ("order_id", MOSTLY_UNIQUE_INTEGERS, "id"),
        ("receipt", [f"R-{n}" for n in MOSTLY_UNIQUE_INTEGERS], "id"),
        ("Booking #", RANDOM_INTEGERS, "id"),
        ("Order No.", 5000 + 2 * ROW_INDICES, "id"),
        ("Reynolds number", RANDOM_INTEGERS, "number"),
        ("week number", 5000 + ROW_INDICES, "number"),
        ("Visitors #", RANDOM_INTEGERS, "number"),
        ("Day #", ROW_INDICES, "number"),
        ("# visits", RANDOM_INTEGERS, "number"),
        ("paid", RANDOM_INTEGERS, "number"),
        ("day", ROW_INDICES, "number"),
        ("salary", 30_000 + 500 * (RANDOM_INTEGERS % 40), "number"),
        ("role", 117_000 + 7 * (RANDOM_INTEGERS % 40), "code"),
        ("zip", 10_000 + RANDOM_INTEGERS % 9, "code"),
        ("cabin", [f"{'ABC'[n % 3]}/{n % 47}/{'PS'[n % 2]}" for n in RANDOM_INTEGERS], "compound"),
        ("seat", [f"{n // 2:04}_{n % 2 + 1:02}" for n in ROW_INDICES], "compound"),
        ("distance", [f"{n % 50} {'km' if n % 3 else 'm'}" for n in RANDOM_INTEGERS], "compound"),
        ("shop", [f"shop-{n % 40}" for n in RANDOM_INTEGERS], "category"),
        ("place", [["1st", "2nd", "3rd"][n % 3] for n in RANDOM_INTEGERS], "category"),
        ("rooms", [["1", "2", "3+"][n % 3] for n in RANDOM_INTEGERS], "category"),
        ("weight", [f"{n % 90} kg" for n in RANDOM_INTEGERS], "number"),
        ("sold", ["nan"] * 300 + [f"2024-01-{1 + n % 28:02}" for n in ROW_INDICES], "date"),
        ("mostly unknown", ["?"] * 300 + [str(n) for n in RANDOM_INTEGERS], "number"),
        ("icd", [f"{'' if n % 9 else 'V'}{n % 45}" for n in [*RANDOM_INTEGERS] * 3], "category"),
        ("ppm", [f"<{n % 97}" if n % 3 else n / 8 for n in RANDOM_INTEGERS], "number"),
        ("position", [(n / 7, n / 9) for n in RANDOM_INTEGERS.tolist()], "vector"),
        ("empty", [None] * 200, "constant"),
        ("lists", [[n % 3] for n in RANDOM_INTEGERS], "category"),
    ],
)
@pytest.mark.parametrize("as_strings", [False, True])
def test_inferred_type_is_same_for_typed_and_string_values(name, values, expected, as_strings):
    if as_strings:
        values = [str(value) for value in values]
    assert infer_kind(values, name) == expected


def test_rare_unparsable_value_in_numeric_column_is_logged_and_missing(encode_column, caplog):
    values = ["about 5", *map(str, RANDOM_INTEGERS)]
    predictor = fit_tiny(pd.DataFrame({"value": values, "y": np.arange(201) / 2}))
    assert predictor.schema.kinds == {"value": "number"}
    assert "1 of 201 values cannot be parsed as a number" in caplog.text
    assert "'about 5' in row 1" in caplog.text
    np.testing.assert_array_equal(encode_column(values, ["about 6", "7"]), [[np.nan], [7]])


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        ("numbr", "Did you mean 'number'"),
        ("number", "cannot be read as a number"),
        ("number:x", "decimal separator"),
        ("date", "cannot be read as a date"),
        ("compound", "cannot be read as a compound"),
    ],
)
def test_infer_schema_rejects_invalid_type_override(kind, message):
    frame = pd.DataFrame({"value": ["a", "b"], "other": [0, 0.5]})
    with pytest.raises(InputError, match=message):
        infer_schema(frame, {"value": kind})
