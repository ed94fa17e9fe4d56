"""Fixtures for tests that call a learner directly."""

import numpy as np
import pytest

from autostack.core import FeatureMatrix, Problem, Target
from autostack.learners.base import FoldData


@pytest.fixture(scope="session")
def make_fold():
    """Return a factory of synthetic folds with three numeric and two categorical columns.

    Two columns have missing values in the training rows, and all do in the validation rows. The
    last 20 validation rows have a category that is absent from training.
    """

    def make_fold(problem_type, seed=0, row_count=1500):
        rng = np.random.default_rng(seed)
        values = rng.normal(size=(2 * row_count, 5)).astype(np.float32)
        values[:, 3] = rng.integers(5, size=2 * row_count)
        values[:, 4] = rng.integers(90, size=2 * row_count)
        signal = values[:, 0] * values[:, 1] + values[:, 2] + np.sin(values[:, 3:]).sum(axis=1)
        values[:row_count, [1, 4]] += np.where(rng.random((row_count, 2)) < 0.1, np.nan, 0)
        values[row_count:][rng.random((row_count, 5)) < 0.1] = np.nan
        values[-20:, 4] = 300
        matrix = FeatureMatrix(values, is_category=np.arange(5) >= 3)
        class_edges = {"binary": [0], "multiclass": [-1, 1]}.get(problem_type)
        labels = np.digitize(signal, class_edges) if class_edges else signal.astype(float)
        problem = Problem(problem_type, 3 if problem_type == "multiclass" else 1)
        init_raw = np.zeros((row_count, problem.output_count), np.float32)
        return FoldData(
            matrix=matrix[np.arange(row_count)],
            target=Target.from_values(problem, labels[:row_count]),
            init_raw=init_raw,
            validation_matrix=matrix[np.arange(row_count, 2 * row_count)],
            validation_init_raw=init_raw,
            seed=seed,
        )

    return make_fold
