"""Tree ensembles: validation of their arrays, and agreement of the two prediction kernels."""

import pickle
from dataclasses import replace

import numpy as np
import pytest

from autostack.core import FeatureMatrix
from autostack.core.jit.constants import IS_CATEGORICAL_SPLIT
from autostack.models.trees import TreeEnsemble, TreeNodes, compute_offsets, convert_nodes

CATEGORY_COLUMN = 2


def make_children(split_count, rng):
    """Grow a tree by splitting random leaves, and return its `TreeEnsemble.children`."""
    children = np.zeros((split_count, 2), np.int32)
    open_slots = [(0, 0), (0, 1)] if split_count else []
    for split in range(1, split_count):
        children[open_slots.pop(rng.integers(len(open_slots)))] = split
        open_slots += [(split, 0), (split, 1)]
    for leaf, slot in enumerate(open_slots):
        children[slot] = ~leaf
    return children


def make_ensemble(split_counts, values_per_leaf, rng):
    """Create random trees, in which `CATEGORY_COLUMN` has numeric and categorical splits."""
    total = sum(split_counts)
    features = rng.integers(3, size=total, dtype=np.int32)
    thresholds = rng.integers(-1, 300, total).astype(np.float32)
    flags = rng.integers(2, size=total, dtype=np.uint8)
    is_categorical = (features == CATEGORY_COLUMN) & (rng.random(total) < 0.7)
    count = is_categorical.sum()
    flags[is_categorical] |= IS_CATEGORICAL_SPLIT
    thresholds[is_categorical] = np.arange(count)
    bits = rng.random((count, 256)) < rng.choice([0, 0.01, 0.5], (count, 1))
    return TreeEnsemble(
        output_count=3,
        offsets=compute_offsets(np.array(split_counts)),
        output_indices=rng.integers(4 - values_per_leaf, size=len(split_counts), dtype=np.int32),
        features=features,
        thresholds=thresholds,
        flags=flags,
        children=np.vstack([make_children(count, rng) for count in split_counts]),
        category_bitsets=np.packbits(bits, axis=1, bitorder="little").view(np.uint32),
        leaf_values=rng.random((total + len(split_counts), values_per_leaf), np.float32),
    )


def make_matrix(row_count, rng):
    values = rng.integers(0, 300, (row_count, 3)).astype(np.float32)
    values[rng.random(values.shape) < 0.1] = np.nan
    return FeatureMatrix(values, np.arange(3) == CATEGORY_COLUMN)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("split_counts", [[0], [0, 1, 7, 30], [255, 256, 3, 1_200]])
def test_large_batch_has_exactly_the_predictions_of_small_batches(seed, split_counts):
    rng = np.random.default_rng(seed)
    ensemble = make_ensemble(split_counts, values_per_leaf=3 if seed % 2 else 1, rng=rng)
    matrix = make_matrix([33, 256, 700, 4_200][seed], rng)
    batches = [matrix[start : start + 20] for start in range(0, len(matrix), 20)]
    tree_counts = [1, 3, 4]
    stages = ensemble.predict_staged(matrix, tree_counts)
    for tree_count, stage in zip(tree_counts, stages, strict=True):
        first_trees = ensemble.select_first_trees(tree_count)
        expected = np.vstack([first_trees.predict_raw(batch) for batch in batches])
        np.testing.assert_array_equal(stage, expected)
    np.testing.assert_array_equal(ensemble.predict_raw(matrix), stages[-1])


def test_pickle_omits_the_arrays_that_prediction_caches():
    rng = np.random.default_rng(0)
    ensemble, matrix = make_ensemble([40, 40], 1, rng), make_matrix(100, rng)
    content = pickle.dumps(ensemble)
    expected = ensemble.predict_raw(matrix)
    assert pickle.dumps(ensemble) == content
    np.testing.assert_array_equal(pickle.loads(content).predict_raw(matrix), expected)


def test_tree_ensemble_rejects_more_leaves_than_its_splits_can_reach():
    nodes = TreeNodes(
        children=np.array([[1, 2], [-1, -1], [-1, -1]]),
        features=np.zeros(3, int),
        thresholds=np.zeros(3, int),
        missing_goes_left=np.zeros(3, int),
        values=np.ones((3, 1)),
    )
    stump = convert_nodes([nodes], output_count=1)
    matrix = FeatureMatrix(np.ones((64, 1), np.float32), np.zeros(1, bool))
    assert stump.predict_raw(matrix).sum() == 64
    invalid = replace(
        stump,
        offsets=np.int32([[0, 0], [1, 40_000]]),
        children=np.int32([[~0, ~39_999]]),
        leaf_values=stump.leaf_values.repeat(20_000, axis=0),
    )
    with pytest.raises(ValueError, match="a tree"):
        invalid.predict_raw(matrix)
