"""Tests of the built-in metric formulas against scikit-learn."""

from functools import partial

import numpy as np
import pytest
from scipy.stats import spearmanr
from sklearn import metrics as sklearn_metrics

from autostack.core import Problem, Target
from autostack.metrics import METRICS, DecisionRule, get_builtin_metric


def compute_reference_smape(y_true, y_pred, sample_weight):
    errors = [2 * abs(a - b) / (abs(a) + abs(b) or 1) for a, b in zip(y_true, y_pred, strict=True)]
    return np.average(errors, weights=sample_weight)


def compute_reference_spearman(y_true, y_pred, sample_weight):
    """Correlate the ranks, where a rank is the weight of the lower values and half of the ties."""
    ranks = [np.sign(values[:, None] - values) @ sample_weight for values in (y_true, y_pred)]
    covariance = np.cov(ranks, aweights=sample_weight)
    return covariance[0, 1] / np.sqrt(covariance[0, 0] * covariance[1, 1])


def compute_reference_map_at_3(y_true, y_pred, sample_weight):
    scores = []
    for label, row in zip(y_true, y_pred, strict=True):
        probabilities = row if np.ndim(row) else np.array([1 - row, row])
        top_classes = list(np.argsort(-probabilities, kind="stable")[:3])
        scores.append(1 / (top_classes.index(label) + 1) if label in top_classes else 0)
    return np.average(scores, weights=sample_weight)


REFERENCE_FUNCTIONS = {
    "precision": sklearn_metrics.precision_score,
    "recall": sklearn_metrics.recall_score,
    "brier": sklearn_metrics.brier_score_loss,
    "smape": compute_reference_smape,
    "spearman": compute_reference_spearman,
    "map@3": compute_reference_map_at_3,
    "log_loss": sklearn_metrics.log_loss,
    "roc_auc": partial(sklearn_metrics.roc_auc_score, multi_class="ovr"),
    "average_precision": sklearn_metrics.average_precision_score,
    "accuracy": sklearn_metrics.accuracy_score,
    "balanced_accuracy": sklearn_metrics.balanced_accuracy_score,
    "f1": sklearn_metrics.f1_score,
    "f1_macro": partial(sklearn_metrics.f1_score, average="macro"),
    "mcc": sklearn_metrics.matthews_corrcoef,
    "rmse": sklearn_metrics.root_mean_squared_error,
    "mse": sklearn_metrics.mean_squared_error,
    "mae": sklearn_metrics.mean_absolute_error,
    "quadratic_kappa": partial(sklearn_metrics.cohen_kappa_score, weights="quadratic"),
    "rmsle": sklearn_metrics.root_mean_squared_log_error,
    "mape": sklearn_metrics.mean_absolute_percentage_error,
    "pinball:0.9": partial(sklearn_metrics.mean_pinball_loss, alpha=0.9),
    "r2": sklearn_metrics.r2_score,
}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("name", "problem_type"),
    [
        (metric.name, problem_type)
        for metric in (*METRICS, get_builtin_metric("pinball:0.9"), get_builtin_metric("map@3"))
        for problem_type in metric.problem_types
    ],
)
def test_metric_equals_scikit_learn_with_weights_and_ties(name, problem_type, seed):
    rng = np.random.default_rng(seed)
    metric = get_builtin_metric(name)
    output_count = 4 if problem_type == "multiclass" else 1
    problem = Problem(problem_type, output_count, label_mean=50.0, label_std=7.0)
    raw_predictions = rng.normal(size=(200, output_count)).round(1)
    predictions = problem.inverse_link(raw_predictions)
    noisy = raw_predictions + rng.normal(size=raw_predictions.shape)
    labels = DecisionRule(0.3).predict_classes(noisy) if problem.is_classification else noisy[:, 0]
    target = Target.from_values(problem, labels).with_weights(rng.uniform(0.2, 2, 200))
    if not problem.is_classification:
        y_true, y_pred = 50 + 7 * labels, 50 + 7 * predictions.squeeze()
    elif metric.decision_type:
        y_true, y_pred = labels, DecisionRule().predict_classes(predictions)
    else:
        y_true, y_pred = labels, predictions.squeeze()
    expected = REFERENCE_FUNCTIONS[name](y_true, y_pred, sample_weight=target.loss_weights)
    assert metric.compute_score(target, predictions) == pytest.approx(expected, rel=1e-5)


def test_weighted_spearman_equals_scipy_on_repeated_rows():
    labels, noise, counts = np.random.default_rng(0).integers(1, 9, (3, 100))
    target = Target.from_values(Problem("regression"), labels * 1.0).with_weights(counts)
    compute_score = get_builtin_metric("spearman").compute_score
    expected = spearmanr(labels.repeat(counts), (labels + noise).repeat(counts)).statistic
    assert compute_score(target, (labels + noise)[:, None]) == pytest.approx(expected)
    assert compute_score(target, np.ones((100, 1))) == 0
    assert np.isnan(compute_score(target[:1], np.ones((1, 1))))


def test_smape_counts_a_correct_zero_as_no_error():
    target = Target.from_values(Problem("regression"), np.array([0.0, 0.0]))
    assert get_builtin_metric("smape").compute_score(target, np.array([[0.0], [3.0]])) == 1


def test_quadratic_kappa_equals_scikit_learn_if_a_class_is_absent():
    labels, predicted = np.random.default_rng(0).choice([0, 1, 4], (2, 50))
    target = Target.from_values(Problem("multiclass", 5), labels)
    score = get_builtin_metric("qwk").compute_score(target, np.eye(5)[predicted])
    assert score == pytest.approx(REFERENCE_FUNCTIONS["quadratic_kappa"](labels, predicted))
