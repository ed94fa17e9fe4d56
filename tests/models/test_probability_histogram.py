"""The histogram's curves equal scikit-learn's, and its saved form describes no single row."""

import numpy as np
import pytest
from helpers import make_binary_target
from sklearn.metrics import confusion_matrix, precision_recall_curve, roc_curve

from autostack.metrics import DecisionRule
from autostack.models.diagnostics import Diagnostics
from autostack.models.probability_histogram import ProbabilityHistogram


def make_predictions(row_count, decimals=7, mean_logit=0):
    rng = np.random.default_rng(0)
    probabilities = 1 / (1 + np.exp(-rng.normal(mean_logit, 2, row_count)))
    target = make_binary_target(rng.random(row_count) < probabilities)
    return target, probabilities.round(decimals).astype(np.float32)[:, None]


@pytest.mark.parametrize("decimals", [1, 7])
def test_rates_match_sklearn_curves(decimals):
    target, predictions = make_predictions(500, decimals)
    target = target.with_weights(np.random.default_rng(1).uniform(0.5, 3, 500))
    rates = ProbabilityHistogram.from_predictions(target, predictions).compute_rates()
    options = {"sample_weight": target.sample_weights, "drop_intermediate": False}
    precision, recall, thresholds = precision_recall_curve(target.values, predictions, **options)
    false_positive_rate = roc_curve(target.values, predictions, **options)[0][::-1]
    prevalence = np.average(target.values, weights=target.sample_weights)
    expected = {"precision": precision, "recall": recall, "lift": precision / prevalence}
    for name, values in (expected | {"false_positive_rate": false_positive_rate}).items():
        np.testing.assert_allclose(rates[name][: len(thresholds)], values[:-1], atol=1e-5)


@pytest.mark.parametrize(("row_count", "decimals"), [(7, 7), (300, 1), (300, 7), (50_000, 7)])
def test_summary_has_few_bins_of_several_rows_and_exact_counts(row_count, decimals):
    target, predictions = make_predictions(row_count, decimals, mean_logit=-2)
    summary = Diagnostics.from_predictions(target, predictions, DecisionRule(0.3)).histogram
    assert len(summary.thresholds) <= 400
    assert summary.counts.sum(axis=1).min() >= 5
    assert summary.counts.sum() == row_count
    assert (0.3 in summary.thresholds) == (row_count > 7)
    for threshold, counts in list(zip(summary.thresholds, summary.positive_counts, strict=True))[
        ::9
    ]:
        predicted = DecisionRule(float(threshold)).predict_classes(predictions)
        assert confusion_matrix(target.values, predicted)[:, 1].tolist() == counts.tolist()


def test_thresholds_separate_adjacent_floats():
    predictions = (np.float32(0.5).view(np.int32) + np.arange(4, dtype=np.int32)).view(np.float32)
    target = make_binary_target([0, 1, 0, 1])
    histogram = ProbabilityHistogram.from_predictions(target, predictions[:, None])
    assert histogram.counts.tolist() == [[1, 0], [0, 1], [1, 0], [0, 1], [0, 0]]
