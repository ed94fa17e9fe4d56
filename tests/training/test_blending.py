"""Blends: calibrated weighted averages of raw predictions (log-odds, or the standardized label)."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import make_binary_target

from autostack.core import Problem, Target
from autostack.metrics import get_builtin_metric
from autostack.training.blending import (
    add_guaranteed_weight,
    compute_diversity_gain,
    fit_blend,
    fit_loss_blend,
    is_significantly_better,
)


def make_inputs(**raw_by_name):
    return {name: np.asarray(raw, np.float32)[:, None] for name, raw in raw_by_name.items()}


def fit_metric_blend(inputs, target, metric_name):
    blend, _ = fit_blend(inputs, target, get_builtin_metric(metric_name), seed=0)
    return blend


def test_weights_recover_a_known_mixture_and_drop_noise():
    first, second, noise, error = np.random.default_rng(0).normal(size=(4, 5000))
    target = Target.from_values(Problem("regression"), 0.7 * first + 0.3 * second + 0.1 * error)
    blend = fit_loss_blend(make_inputs(second=second, noise=noise, first=first), target)
    assert blend.names == ("first", "second")
    np.testing.assert_allclose(blend.weights, [0.7, 0.3], atol=0.01)


@pytest.mark.parametrize("confidence", [0.5, 1, 3])
def test_scale_corrects_overconfidence_and_underconfidence(confidence):
    rng = np.random.default_rng(0)
    log_odds = rng.normal(0, 2, 20_000)
    target = make_binary_target(rng.logistic(size=20_000) < log_odds)
    blend = fit_loss_blend(make_inputs(model=confidence * log_odds), target)
    assert blend.scale == pytest.approx(1 / confidence, rel=0.05)


def test_scale_is_bounded_on_separable_rows():
    labels = np.arange(5000) % 2
    blend = fit_loss_blend(make_inputs(model=labels - 0.5), make_binary_target(labels))
    assert blend.scale == pytest.approx(4)


@pytest.mark.parametrize(("metric_name", "expected_input"), [("rmse", "mean"), ("mae", "median")])
def test_weights_minimize_the_loss_of_the_metric(metric_name, expected_input):
    rng = np.random.default_rng(0)
    signal = rng.normal(size=4000)
    skewed_noise = rng.exponential(size=4000) ** 2
    inputs = make_inputs(mean=signal + skewed_noise.mean(), median=signal + np.median(skewed_noise))
    problem = Problem("regression", quantile=get_builtin_metric(metric_name).quantile)
    target = Target.from_values(problem, signal + skewed_noise)
    assert fit_metric_blend(inputs, target, metric_name).names[0] == expected_input


def test_ranking_metric_overrides_the_loss_where_they_disagree():
    rng = np.random.default_rng(0)
    signal, noise = rng.normal(size=(2, 4000))
    target = make_binary_target(signal + rng.normal(0, 0.3, 4000) > 0)
    # `ranker` orders the rows best, but its offset gives it a high log loss.
    inputs = make_inputs(calibrated=2 * (signal + 0.6 * noise), ranker=signal + 8)
    assert fit_metric_blend(inputs, target, "log_loss").names[0] == "calibrated"
    assert fit_metric_blend(inputs, target, "auc").names[0] == "ranker"


def test_ranking_metric_rarely_changes_the_weights_of_equivalent_inputs():
    changed_count = 0
    for seed in range(12):
        rng = np.random.default_rng(seed)
        signal, *noises = rng.normal(size=(6, 500))
        target = make_binary_target(signal + rng.logistic(size=500) > 0)
        inputs = make_inputs(**{f"bag{i}": signal + 0.4 * noise for i, noise in enumerate(noises)})
        loss_blend = fit_metric_blend(inputs, target, "log_loss")
        auc_blend = fit_metric_blend(inputs, target, "auc")
        changed_count += not np.array_equal(loss_blend.weights, auc_blend.weights)
    assert changed_count <= 1


@pytest.mark.parametrize("name", ["first", "third"])
def test_add_guaranteed_weight_interpolates_between_the_blend_and_an_input(name):
    first, second, third = np.random.default_rng(0).normal(size=(3, 500))
    inputs = make_inputs(first=first, second=second, third=third)
    target = Target.from_values(Problem("regression"), 1 + first + 0.5 * second)
    blend = fit_metric_blend(inputs, target, "rmse")
    interpolated = add_guaranteed_weight(blend, name, 0.3)
    expected = 0.7 * blend.predict_raw(inputs) + 0.3 * inputs[name]
    np.testing.assert_allclose(interpolated.predict_raw(inputs), expected, atol=1e-5)
    assert interpolated.weights.sum() == pytest.approx(1)


def test_cross_fitted_predictions_have_no_selection_bias():
    rng = np.random.default_rng(0)
    target = make_binary_target(rng.integers(2, size=500))
    inputs = make_inputs(**{f"noise{index}": rng.normal(size=500) for index in range(60)})
    auc = get_builtin_metric("auc")
    blend, cross_fitted = fit_blend(inputs, target, auc, seed=0)
    assert auc.compute_score(target, blend.predict_raw(inputs)) > 0.6
    assert auc.compute_score(target, cross_fitted) < 0.55


def test_decision_threshold_depends_on_the_metric():
    rng = np.random.default_rng(0)
    probabilities = rng.beta(1, 6, (20_000, 1))
    target = make_binary_target(rng.random(20_000) < probabilities[:, 0])
    assert get_builtin_metric("auc").fit_decision_rule(target, probabilities).threshold == 0.5
    rule = get_builtin_metric("balanced_accuracy").fit_decision_rule(target, probabilities)
    assert rule.threshold == pytest.approx(1 / 7, abs=0.03)  # the positive rate


def test_exact_input_gets_all_of_the_weight():
    labels, noise = np.random.default_rng(0).normal(size=(2, 1_000))
    target = Target.from_values(Problem("regression"), labels)
    assert fit_loss_blend(make_inputs(noisy=labels + noise, exact=labels), target).names == (
        "exact",
    )


def test_time_series_weights_are_shrunk_however_many_rows_there_are():
    signal, first_error, second_error = np.random.default_rng(0).normal(size=(3, 20_000))
    inputs = make_inputs(
        first=signal + first_error, second=signal + first_error + 0.2 * second_error
    )
    target = Target.from_values(Problem("regression"), signal)
    assert fit_loss_blend(inputs, target).weights[0] > 0.9
    blend = fit_loss_blend(inputs, replace(target, times=np.arange(20_000)))
    assert blend.weights[0] == pytest.approx(0.14 / 0.24, abs=0.04)


def test_time_series_blend_is_cross_fitted_on_earlier_rows_only():
    rng = np.random.default_rng(0)
    first, second, third = rng.normal(size=(3, 1000))
    inputs = make_inputs(first=first, second=second, third=third)
    times = rng.permutation(1000)
    results = []
    for labels in (first, np.where(times < 500, first, second)):
        target = replace(Target.from_values(Problem("regression"), labels), times=times)
        metric = get_builtin_metric("rmse")
        results.append(fit_blend(inputs, target, metric, seed=0)[1][:, 0])
    np.testing.assert_array_equal(results[0][times < 600], results[1][times < 600])
    medians = np.median([first, second, third], axis=0)
    np.testing.assert_allclose(results[0][times < 100], medians[times < 100], atol=1e-6)


def test_time_series_blend_drops_a_weak_input_that_only_offsets_a_bias():
    signal, error = np.random.default_rng(0).normal(size=(2, 2000))
    inputs = make_inputs(biased=signal + error + 1, weak=signal - 4)
    target = Target.from_values(Problem("regression"), signal)
    assert fit_loss_blend(inputs, target).names == ("biased", "weak")
    assert fit_loss_blend(inputs, replace(target, times=np.arange(2000))).names == ("biased",)


@pytest.mark.parametrize(("row_count", "expected"), [(100, False), (20_000, True)])
def test_small_gain_is_significant_only_on_many_rows(row_count, expected):
    labels, errors = np.random.default_rng(0).normal(size=(2, row_count, 1))
    target = Target.from_values(Problem("regression"), labels[:, 0])
    exact, noisy = np.zeros_like(labels), 0.15 * errors
    assert is_significantly_better(exact, noisy, target) == expected
    assert not is_significantly_better(noisy, exact, target)
    assert not is_significantly_better(exact, exact, target)


def test_diversity_gain_is_half_for_two_independent_errors():
    labels, first, second = np.random.default_rng(0).normal(size=(3, 20_000))
    target = Target.from_values(Problem("regression"), labels)
    inputs = make_inputs(first=labels + 0.1 * first, second=labels + 0.1 * second)
    gain = compute_diversity_gain(fit_loss_blend(inputs, target), inputs, target)
    assert gain == pytest.approx(0.5, abs=0.02)
