"""Generated features and trees have the same bits in the graph as in `predict`."""

import numpy as np
import onnx
import pandas as pd
import pytest
from helpers import encode_frame

from autostack.core import FeatureMatrix
from autostack.core.jit.constants import IS_CATEGORICAL_SPLIT, MISSING_GOES_LEFT
from autostack.export.features import SymbolicMatrix, convert_transformer
from autostack.export.graph import Graph, concatenate
from autostack.export.models import convert_model
from autostack.export.row_filter import convert_row_filter
from autostack.features import FEATURE_GENERATORS, FeatureContext
from autostack.features.dense_encoding import fit_dense_encoder
from autostack.models.row_filter import RowFilter
from autostack.models.trees import TreeEnsemble, compute_offsets


@pytest.fixture(scope="module")
def training_data():
    rng = np.random.default_rng(0)
    a, b, c = rng.normal(size=(3, 1500))
    shop, day, size = rng.integers(15, size=(3, 1500))
    effects = rng.normal(size=(15, 15))[shop, day] + (shop + day + size) % 3
    frame = pd.DataFrame({"a": a, "b": b, "c": c, "day": day, "size": size})
    frame = frame.assign(shop=[f"s{code}" for code in shop], y=3 * (a - b) * c + effects)
    return encode_frame(frame.mask(rng.random(frame.shape) < 0.02).dropna(subset="y"))


@pytest.fixture(scope="module")
def matrix(training_data):
    """Return the training rows with 10% of special values."""
    rng = np.random.default_rng(1)
    values, is_category = training_data[0].values, training_data[0].is_category
    special = rng.choice(np.float32([np.nan, 0.0, -0.0, 1e30, -1e30, 1e-40, 300]), values.shape)
    special[:, is_category] = rng.choice([np.nan, 31, 32, 33, 255, 256, 300], (len(values), 1))
    return FeatureMatrix(np.where(rng.random(values.shape) < 0.1, special, values), is_category)


@pytest.fixture
def run_converter(run_model, matrix):
    def run_on_matrix(convert, record):
        return run_model(*build_model(convert, record, matrix))["x"]

    return run_on_matrix


def build_model(convert, record, matrix):
    """Return a serialized model whose output `x` is that of `convert`, and its input frame."""
    frame = pd.DataFrame(matrix.values).rename(columns=str)
    graph = Graph(frame.columns)
    columns = [graph.add_input(name, float, ["rows"], "").expand_dims() for name in frame]
    output = convert(record, SymbolicMatrix(concatenate(columns).cast(np.float32)))
    return graph.serialize({"x": (output, ["rows", "columns"])}, {}), frame


@pytest.mark.parametrize("name", sorted(FEATURE_GENERATORS.keys() - {"text"}))
def test_generated_features_are_identical(name, training_data, matrix, run_converter):
    transformer = FEATURE_GENERATORS[name](FeatureContext(*training_data, seed=0)).transformer
    actual = run_converter(convert_transformer, transformer)
    np.testing.assert_array_equal(actual, transformer.transform(matrix), strict=True)


def test_dense_encoding_is_identical(training_data, matrix, run_converter):
    encoder = fit_dense_encoder(*training_data, bin_count=5)
    actual = run_converter(convert_transformer, encoder)
    np.testing.assert_array_equal(actual, encoder.transform(matrix), strict=True)


def test_row_filter_recognizes_the_same_rows(training_data, matrix, run_converter):
    row_filter = RowFilter.from_matrix(training_data[0][:700], np.array([0, 3, 4]))
    actual = run_converter(lambda record, x: convert_row_filter(record, x.values), row_filter)
    np.testing.assert_array_equal(actual[:, 0], row_filter.contains(matrix))
    assert 0.2 < actual.mean() < 0.5


def make_random_trees(rng, matrix, value_count):
    """Return 30 trees of 3 outputs. Some have no split, and some category sets are empty."""
    split_counts = rng.choice([0, 1, 7, 31], 30)
    children = []
    for count in split_counts:
        nodes = np.arange(1, 2 * count + 1).reshape(-1, 2)  # a complete tree
        children.append(np.where(nodes < count, nodes, ~(nodes - count)))
    features = rng.integers(matrix.values.shape[1], size=split_counts.sum())
    is_categorical = matrix.is_category[features]
    thresholds = np.nan_to_num(
        matrix.values[rng.integers(len(matrix), size=len(features)), features]
    )
    thresholds[is_categorical] = np.arange(is_categorical.sum())
    densities = rng.choice([0, 0.05, 0.5], (is_categorical.sum(), 1))
    bits = np.packbits(rng.random((len(densities), 256)) < densities, axis=1, bitorder="little")
    missing_flags = rng.choice([0, MISSING_GOES_LEFT], len(features))
    return TreeEnsemble(
        output_count=3,
        offsets=compute_offsets(split_counts),
        output_indices=np.int32(np.arange(30) % (3 // value_count)),
        features=np.int32(features),
        thresholds=thresholds,
        flags=np.uint8(np.where(is_categorical, IS_CATEGORICAL_SPLIT, missing_flags)),
        children=np.int32(np.concatenate(children)),
        category_bitsets=bits.view(np.uint32),
        leaf_values=np.float32(rng.normal(size=(split_counts.sum() + 30, value_count))),
    )


@pytest.mark.parametrize("value_count", [1, 3])
@pytest.mark.parametrize("seed", range(5))
def test_random_trees_are_identical(seed, value_count, matrix, run_converter):
    trees = make_random_trees(np.random.default_rng(seed), matrix, value_count)
    for count in (30, 1, 0):
        first_trees = trees.select_first_trees(count)
        actual = run_converter(convert_model, first_trees)
        np.testing.assert_array_equal(actual, first_trees.predict_raw(matrix), strict=True)


def test_categorical_splits_receive_no_nan(matrix, run_model):
    """In WebAssembly, ONNX Runtime treats NaN as a member of a large set that contains 0."""
    trees = make_random_trees(np.random.default_rng(0), matrix, value_count=1)
    content, frame = build_model(convert_model, trees, matrix)
    model = onnx.load_from_string(content)
    (node,) = (node for node in model.graph.node if node.op_type == "TreeEnsemble")
    model.graph.output.append(
        onnx.helper.make_tensor_value_info(node.input[0], onnx.TensorProto.DOUBLE, [None, None])
    )
    inputs = run_model(model.SerializeToString(), frame)[node.input[0]]
    modes = onnx.numpy_helper.to_array(onnx.helper.get_node_attr_value(node, "nodes_modes"))
    features = np.array(onnx.helper.get_node_attr_value(node, "nodes_featureids"))
    has_nan = np.isnan(inputs).any(axis=0)[features]
    assert set(has_nan[modes > 0]) == {False}
    assert has_nan[modes == 0].any()
