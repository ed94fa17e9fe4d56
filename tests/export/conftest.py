"""Fixtures that run graphs in ONNX Runtime."""

import numpy as np
import onnx
import pandas as pd
import pytest


def convert_column(column, input_type):
    """Convert a dataframe's column to the graph's input, as docs/onnx.md specifies."""
    if input_type == "tensor(string)":
        return column.astype("string").to_numpy(object, na_value="")
    if column.dtype.kind == "M":
        column = pd.to_datetime(column, utc=True) - pd.Timestamp("1970-01-01", tz="UTC")
    if column.dtype.kind == "m":
        column = column.dt.total_seconds()
    return np.array(column.tolist(), float)


@pytest.fixture(scope="session")
def run_model():
    """Provide a function that checks a serialized model, and returns its outputs for a frame."""
    onnxruntime = pytest.importorskip("onnxruntime")  # it has no build for Python 3.15

    def run_serialized_model(content, frame):
        onnx.checker.check_model(content, full_check=True)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(content, options)
        inputs = {
            node.name: convert_column(frame[node.name], node.type) for node in session.get_inputs()
        }
        names = [node.name for node in session.get_outputs()]
        outputs = session.run(None, inputs)
        for row_count in (0, 1):
            first_rows = session.run(None, {name: x[:row_count] for name, x in inputs.items()})
            assert [x.shape for x in first_rows] == [x[:row_count].shape for x in outputs]
        return dict(zip(names, outputs, strict=True))

    return run_serialized_model
