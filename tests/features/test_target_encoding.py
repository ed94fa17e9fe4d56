"""The hash tables of `LookupEncoder`."""

import numpy as np
import pytest

from autostack.core import FeatureMatrix
from autostack.features.target_encoding import LookupEncoder, LookupTable, pack_pair


@pytest.mark.parametrize("seed", range(8))
def test_lookup_returns_the_statistics_of_a_dict_and_zero_for_unseen_keys(seed):
    rng = np.random.default_rng(seed)
    values = rng.integers(-2, rng.integers(1, 60), (2_000, 3)).astype(np.float32)
    values[rng.random(values.shape) < 0.05] = np.nan
    matrix = FeatureMatrix(values, np.zeros(3, bool))
    tables, expected = [], []
    for pair, stored_row_count in [((0, 1), 1_000), ((2, 2), 1), ((1, 2), 3), ((0, 0), 50)]:
        row_keys = pack_pair(matrix, pair)
        keys = np.unique(row_keys[:stored_row_count])
        tables.append(LookupTable(pair, keys, rng.random((2, len(keys)), np.float32)))
        for statistics in tables[-1].statistics:
            by_key = dict(zip(keys, statistics, strict=True))
            expected.append([by_key.get(key, 0) for key in row_keys])
    np.testing.assert_array_equal(LookupEncoder.from_tables(tables).transform(matrix).T, expected)
