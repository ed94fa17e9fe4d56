"""Error summaries for the report and for threshold tuning, which need no training rows.

`@record(tag)` defines a frozen dataclass that a saved predictor stores under `tag`.
"""

from typing import Self

import numpy as np

from autostack.core import Array, Target, record
from autostack.metrics import DecisionRule
from autostack.models.probability_histogram import ProbabilityHistogram, choose_summary_thresholds

_MAX_CALIBRATION_BINS = 10
_RESIDUAL_BIN_COUNT = 31
_MAX_CONFUSION_CLASSES = 12
_MAX_SAMPLE_VALUES = 400_000  # rows times outputs


@record("diagnostics")
class Diagnostics:
    """Aggregates of prediction errors, small enough to save with a predictor.

    Attributes:
        calibration: The mean prediction and mean outcome in each quantile bin of the predictions.
            If multiclass, those are the top probability and its accuracy. Shape (bins, 2).
        classes: The codes of the most frequent classes, ascending: at most 12, which bounds the
            size of the confusion matrix. Empty for regression.
        counts: Weighted row counts. For classification, the confusion matrix (true by predicted)
            of `classes`. If there are other classes, including any not seen in training, one more
            row and column sum them. For regression, the histogram of residuals, of shape (bins,).
        edges: The edges of that histogram. Shape (bins + 1,), or empty for classification.
        threshold: The binary decision threshold at which the confusion matrix was computed.
        histogram: The class counts of all rows by predicted probability. None unless the label is
            binary, and in format 1.
    """

    calibration: Array
    classes: Array
    counts: Array
    edges: Array
    threshold: float
    histogram: ProbabilityHistogram | None = None

    @classmethod
    def from_predictions(cls, target: Target, predictions: Array, rule: DecisionRule) -> Self:
        """Summarize a stratified sample of the rows, with counts scaled up to all rows.

        The histogram spans plus and minus the 99th percentile of the absolute residuals. Adding
        1e-30 keeps that range nonempty if the percentile is 0.

        Args:
            target: The true labels (`values` holds class codes or standardized labels), and the
                user's row weights (`sample_weights`).
            predictions: Class probabilities, or the standardized label. Shape (rows, outputs).
            rule: The rule that converts probabilities to classes, at `rule.threshold` if binary.

        Returns:
            The diagnostics.
        """
        rows = target.sample_stratified(_MAX_SAMPLE_VALUES // target.problem.output_count)
        sample = target[rows]
        weights = sample.sample_weights * (len(target) / len(rows))
        predicted, observed = _get_calibration_pairs(sample, predictions[rows])
        calibration = _compute_calibration_curve(predicted, observed, weights)
        empty = np.zeros(0, np.int32)
        if target.problem.is_classification:
            predicted_classes = rule.predict_classes(predictions[rows])
            classes, counts = _count_confusions(sample, predicted_classes, weights)
            histogram = None
            if target.problem.type == "binary":
                thresholds = choose_summary_thresholds(predictions[:, 0], rule.threshold)
                histogram = ProbabilityHistogram.from_predictions(target, predictions, thresholds)
            return cls(calibration, classes, counts, empty, rule.threshold, histogram)
        residuals = observed - predicted
        limit = np.quantile(np.abs(residuals), 0.99) + 1e-30  # outliers go in the outer bins
        edges = np.linspace(-limit, limit, _RESIDUAL_BIN_COUNT + 1)
        counts = np.histogram(residuals.clip(-limit, limit), edges, weights=weights)[0]
        return cls(calibration, classes=empty, counts=counts, edges=edges, threshold=rule.threshold)


def _get_calibration_pairs(target: Target, predictions: Array) -> tuple[Array, Array]:
    """Return the predicted and observed values that the calibration curve compares.

    In regression, both are in the label's original unit.
    """
    if target.problem.type == "regression":
        return target.problem.restore_predictions(predictions[:, 0]), target.restore_labels()
    if target.problem.type == "multiclass":
        return predictions.max(axis=1), predictions.argmax(axis=1) == target.values
    return predictions[:, 0], target.values == 1


def _compute_calibration_curve(predicted: Array, observed: Array, weights: Array) -> Array:
    """Average both arrays in quantile bins of `predicted`, with at most one bin per 10 rows."""
    # Break ties at random, because the rows may be sorted by label.
    order = np.lexsort((np.random.default_rng(0).random(len(predicted)), predicted))
    bins = np.array_split(order, np.clip(len(order) // 10, 1, _MAX_CALIBRATION_BINS))
    pairs = np.column_stack([predicted, observed])
    return np.array([np.average(pairs[rows], axis=0, weights=weights[rows]) for rows in bins])


def _count_confusions(target: Target, predicted: Array, weights: Array) -> tuple[Array, Array]:
    """Return the most frequent classes and their confusion matrix, with other classes merged.

    Every other class, including one not seen in training (a negative code), maps to the extra index
    `len(classes)`. A binary problem has one output but two classes, hence `max(2, output_count)`.
    """
    is_seen = target.values >= 0
    class_sizes = np.bincount(target.values[is_seen], minlength=max(2, target.problem.output_count))
    classes = np.sort(np.argsort(-class_sizes, kind="stable")[:_MAX_CONFUSION_CLASSES])
    index_by_class = np.full(len(class_sizes), len(classes))
    index_by_class[classes] = np.arange(len(classes))
    true_indices = np.where(is_seen, index_by_class[target.values.clip(0)], len(classes))
    counts = np.zeros((max(index_by_class.max(), true_indices.max()) + 1,) * 2)
    np.add.at(counts, (true_indices, index_by_class[predicted]), weights)
    return classes, counts
