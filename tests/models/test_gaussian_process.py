"""The two ways in which a local Gaussian process computes distances."""

import numpy as np
import pytest

from autostack.models.gaussian_process import LocalProcess


@pytest.mark.parametrize("dimension_count", [4, 48])
@pytest.mark.parametrize(("smoothness", "shift"), [(0.0, 0), (1e-3, 0), (0.2, 0), (0.2, 100)])
def test_predictions_match_float64_even_at_the_centers(dimension_count, smoothness, shift):
    rng = np.random.default_rng(0)
    inputs = np.float32(shift + 0.3 * rng.normal(size=(700, dimension_count)))
    centers, weights = inputs[:400], np.float32(rng.normal(size=(400, 2)))
    process = LocalProcess(
        projection=np.eye(dimension_count, dtype=np.float32),
        centers=centers.T.copy(),
        center_weights=weights,
        input_weights=np.zeros((dimension_count, 2), np.float32),
        bias=np.zeros(2, np.float32),
        smoothness=smoothness,
        bounds=np.float32([-1e3, 1e3]),
    )
    squares = ((inputs[:, None] - centers.astype(float)) ** 2).sum(axis=2) + smoothness**2
    expected = (1 + (np.sqrt(squares) - smoothness) / 4) ** -4 @ weights
    np.testing.assert_allclose(process.predict_raw(inputs), expected, atol=1e-4)
