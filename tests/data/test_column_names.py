"""Normalization of column names, and matching them to the names seen in training."""

import pandas as pd
import pytest
from helpers import fit_tiny, make_mixed_frame

from autostack import InputError
from autostack.data import find_column, match_columns, match_names


@pytest.mark.parametrize(
    ("columns", "training_names", "expected"),
    [
        (["Unit Price", "n"], ["unit_price"], ["unit_price", "n"]),
        (["a", "b"], ["a", "A"], ["a", "b"]),
        (["Ab", "aB"], ["ab"], ["Ab", "aB"]),
        (["AB"], ["ab", "Ab"], ["AB"]),
        (["lag-1"], ["lag1"], ["lag-1"]),
    ],
)
def test_match_columns_renames_only_unambiguous_matches(columns, training_names, expected):
    assert list(match_columns(pd.DataFrame(columns=columns), training_names)) == expected
    assert match_names(iter(columns), training_names) == expected


@pytest.mark.parametrize("container", [list, iter, lambda names: pd.DataFrame(columns=names)])
def test_find_column_accepts_a_dataframe_or_names(container):
    names = ["Unit Price", "3"]
    assert find_column(container(names), "unit_price") == "Unit Price"
    assert find_column(container(names), 3) == "3"
    with pytest.raises(InputError, match=r"no label column 'unit prize'.*mean 'Unit Price'"):
        find_column(container(names), "unit prize", "label")


def test_fit_accepts_special_characters_and_numbers_as_column_names():
    frame = make_mixed_frame().set_axis(['a:[<"', "é, ü", 3, 4.5, " padded ", "{}", "", 0], axis=1)
    assert fit_tiny(frame, label=0).evaluate(frame)["roc_auc"] > 0.9


def test_fit_rejects_and_lists_duplicate_column_names():
    with pytest.raises(InputError, match=r"repeated: \['size'\]"):
        fit_tiny(make_mixed_frame().rename(columns={"noise": "size"}))
