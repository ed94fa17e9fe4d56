"""The linear solver, with scikit-learn as the reference."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from autostack.learners.base import EarlyStoppingMonitor
from autostack.learners.linear import LinearParams, fit_linear


@pytest.mark.parametrize("problem_type", ["binary", "multiclass"])
def test_fit_linear_matches_scikit_learn_logistic_regression(make_fold, problem_type):
    fold = make_fold(problem_type)
    monitor = EarlyStoppingMonitor(lambda _: 0.0, exact_steps=3)
    encoder = fit_linear(fold, LinearParams(penalty=160.0), monitor)[3].encoder
    # The penalty of step 3 is 160 / 4**2 = 10.
    reference = LogisticRegression(alpha=10, tol=1e-6, max_iter=1000)
    reference.fit(encoder.transform(fold.matrix), fold.target.values)
    probabilities = reference.predict_proba(encoder.transform(fold.validation_matrix))
    expected = probabilities[:, -fold.target.problem.output_count :]
    np.testing.assert_allclose(monitor.history[-1].predictions, expected, atol=0.02)
