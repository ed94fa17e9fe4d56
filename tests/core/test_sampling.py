"""Properties of row subsampling."""

from itertools import product

import numpy as np
import pytest

from autostack.core import get_strided_rows, sample_rows


@pytest.mark.parametrize("max_count", [None, 50, 51])
def test_sample_rows_returns_the_input_when_it_is_within_max_count(max_count):
    row_indices = np.random.default_rng(0).permutation(50)
    assert sample_rows(row_indices, max_count, seed=0) is row_indices


@pytest.mark.parametrize("seed", range(5))
def test_sample_rows_returns_a_sorted_subset_without_replacement(seed):
    rng = np.random.default_rng(seed)
    row_indices = rng.choice(1000, 200, replace=False)
    max_count = int(rng.integers(1, 200))
    sample = sample_rows(row_indices, max_count, seed)
    assert len(sample) == max_count
    assert (np.diff(sample) > 0).all()
    assert np.isin(sample, row_indices).all()


def test_sample_rows_is_determined_by_the_seed():
    first, repeated, other = (sample_rows(np.arange(200), 20, seed) for seed in (0, 0, 1))
    assert np.array_equal(first, repeated)
    assert not np.array_equal(first, other)


def test_get_strided_rows_spans_the_rows_within_max_count():
    for row_count, max_count in product(range(1, 100), range(1, 30)):
        rows = range(row_count)[get_strided_rows(row_count, max_count)]
        min_count = row_count if row_count < max_count else max_count / 2
        assert min_count <= len(rows) <= max_count
        assert rows[0] == 0
        assert rows[-1] + rows.step >= row_count
