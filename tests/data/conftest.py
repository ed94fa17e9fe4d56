"""Fixtures for the tests of file reading, type inference and column encoding."""

import numpy as np
import pandas as pd
import pytest

from autostack.data import infer_schema


@pytest.fixture
def write_file(tmp_path):
    """Provide a function that writes text or bytes to a temporary file and returns its path."""

    def write_content(content, name="t.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write_content


@pytest.fixture
def encode_column():
    """Provide a function that fits an encoder on `train_values` and encodes `new_values`.

    The column is named "value". `kind` overrides its inferred type, and `new_values` defaults to
    `train_values`. The result has shape (rows, features).
    """

    def fit_and_encode(train_values, new_values=None, kind=None):
        # The second column keeps the schema valid if "value" is inferred to be unusable.
        train = pd.DataFrame({"value": train_values, "other": np.arange(len(train_values)) / 2})
        schema = infer_schema(train, {"value": kind} if kind else {})
        if new_values is None:
            new_values = train_values
        matrix = schema.transform(pd.DataFrame({"value": new_values, "other": 0}))
        return schema.split_by_column(matrix)["value"].values

    return fit_and_encode
