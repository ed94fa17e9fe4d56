"""The training losses, against scikit-learn's metrics and finite differences."""

import numpy as np
import pytest
from sklearn import metrics

from autostack.core import Problem, Target, losses

PROBLEMS = [
    Problem("binary"),
    Problem("multiclass", 3),
    Problem("regression"),
    Problem("regression", quantile=0.8),
    *(Problem("regression", tweedie_power=power, dispersion=3.0) for power in (1.0, 1.4, 2.0)),
]


def make_rows(problem, row_count=50):
    rng = np.random.default_rng(0)
    labels = rng.gamma(2, size=row_count)
    if problem.is_classification:
        labels = rng.integers(max(2, problem.output_count), size=row_count)
    return Target.from_values(problem, labels), rng.normal(size=(row_count, problem.output_count))


@pytest.mark.parametrize("problem", PROBLEMS)
def test_gradient_matches_finite_differences(problem):
    target, raw = make_rows(problem)
    step = np.eye(problem.output_count)[0] * 1e-6
    above, below = (
        target.compute_row_losses(problem.inverse_link(raw + sign * step)) for sign in (1, -1)
    )
    gradient = problem.loss.compute_gradient(problem.inverse_link(raw), target.encode_targets())
    np.testing.assert_allclose(gradient[:, 0], (above - below) / 2e-6, atol=1e-5)


@pytest.mark.parametrize("problem", PROBLEMS)
def test_link_inverts_the_inverse_link(problem):
    predictions = problem.inverse_link(make_rows(problem)[1])
    np.testing.assert_allclose(problem.inverse_link(problem.link(predictions)), predictions)


@pytest.mark.parametrize("power", [1.0, 1.3, 1.8, 2.0])
def test_deviance_matches_scikit_learn(power):
    labels, means = np.random.default_rng(0).gamma(2, size=(2, 100))
    labels[:30] *= power == 2
    row_losses = losses.TweedieDeviance(power).compute_row_losses(means[:, None], labels)
    expected = metrics.mean_tweedie_deviance(labels, means, power=power)
    assert 2 * row_losses.mean() == pytest.approx(expected)


@pytest.mark.parametrize("power", [1.0, 1.5, 2.0])
def test_weighted_rates_have_the_loss_of_an_offset(power):
    totals, raw = make_rows(Problem("regression", tweedie_power=power))
    exposure = np.random.default_rng(1).uniform(0.1, 2, len(totals))
    rates = totals.to_rates(exposure)
    with_offset = totals.compute_loss(np.exp(raw + np.log(exposure)[:, None]))
    weighted = rates.compute_loss(np.exp(raw)) * np.mean(exposure ** (2 - power))
    assert weighted == pytest.approx(with_offset, rel=1e-5)
    np.testing.assert_allclose(rates.to_totals().values, totals.values)


@pytest.mark.parametrize("power", [1.0, 1.5, 2.0])
def test_intercept_minimizes_the_deviance(power):
    target, raw = make_rows(Problem("regression", tweedie_power=power))
    loss = target.problem.loss
    best = loss.fit_intercept(np.exp(raw), target.encode_targets(), target.loss_weights)
    below, at_best, above = (target.compute_loss(np.exp(raw + best + d)) for d in (-0.01, 0, 0.01))
    assert at_best < min(below, above)
