"""The encoder for learners that need scaled inputs without missing values."""

import numpy as np
from helpers import encode_frame, make_mixed_frame

from autostack.features.dense_encoding import fit_dense_encoder


def test_dense_encoder_encodes_each_row_independently():
    matrix, target = encode_frame(make_mixed_frame(row_count=2000))
    encoder = fit_dense_encoder(matrix, target, bin_count=20)
    rows = np.random.default_rng(0).permutation(2000)[:50]
    np.testing.assert_array_equal(encoder.transform(matrix[rows]), encoder.transform(matrix)[rows])
