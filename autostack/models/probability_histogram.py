"""Class counts by predicted probability, which give the confusion matrix at each threshold.

`@record(tag)` defines a frozen dataclass that a saved predictor stores under `tag`.
"""

from typing import Self

import numpy as np

from autostack.core import Array, Problem, Target, record

_MAX_SUMMARY_BINS = 400
_MIN_SUMMARY_BIN_ROWS = 5  # so that a saved predictor describes no single row


@record("probability_histogram")
class ProbabilityHistogram:
    """The rows of a binary label, binned by their predicted probability of the positive class.

    Attributes:
        thresholds: The inclusive lower edge of each bin, ascending from 0. Shape (bins,).
        counts: The summed sample weights of each bin's negative and positive rows. Shape (bins, 2).
    """

    thresholds: Array
    counts: Array

    @classmethod
    def from_predictions(
        cls, target: Target, predictions: Array, thresholds: Array | None = None
    ) -> Self:
        """Count the rows in each bin.

        Args:
            target: The labels and sample weights. A class not seen in training counts as negative.
            predictions: Probabilities of the positive class. Shape (rows, 1).
            thresholds: The bin edges. By default, each distinct probability has a separate bin.

        Returns:
            The histogram.
        """
        probabilities = predictions[:, 0]
        thresholds = _list_thresholds(probabilities) if thresholds is None else thresholds
        # `DecisionRule` also compares in the precision of the probabilities.
        bins = np.searchsorted(thresholds.astype(probabilities.dtype), probabilities, "right") - 1
        flat_indices = 2 * bins + (target.values == 1)
        counts = np.bincount(flat_indices, target.sample_weights, 2 * len(thresholds))
        return cls(thresholds, counts.reshape(-1, 2))

    @property
    def positive_counts(self) -> Array:
        """The false and the true positives at each of `thresholds`. Shape (bins, 2)."""
        return self.counts[::-1].cumsum(axis=0)[::-1]

    def compute_rates(self) -> dict[str, Array]:
        """Compute the coordinates of the ROC, precision-recall and lift curves.

        Returns:
            `precision`, `recall`, `false_positive_rate`, `positive_rate` (the fraction of rows
            that are predicted positive) and `lift` at each of `thresholds`, with NaN for 0 / 0.
        """
        false_positives, true_positives = self.positive_counts.T
        totals = false_positives + true_positives
        with np.errstate(invalid="ignore"):
            precision = true_positives / totals
            return {
                "precision": precision,
                "recall": true_positives / true_positives[0],
                "false_positive_rate": false_positives / false_positives[0],
                "positive_rate": totals / totals[0],
                "lift": precision / precision[0],
            }

    def to_weighted_rows(self) -> tuple[Target, Array]:
        """Build rows that have the original confusion matrix at each of `thresholds`.

        Returns:
            The weighted labels of one row per bin and class, and predictions of shape (rows, 1).
        """
        bins, codes = np.nonzero(self.counts)
        weights = self.counts[bins, codes]
        target = Target(Problem("binary"), codes, weights, weights, groups=np.arange(len(codes)))
        return target, self.thresholds[bins, None]


def choose_summary_thresholds(probabilities: Array, decision_threshold: float) -> Array:
    """Choose the bin edges of a histogram that is small enough to save with a predictor.

    The edges are quantiles at evenly spaced log-odds, which resolves the tail of a rare class.

    Args:
        probabilities: Probabilities of the positive class. Shape (rows,).
        decision_threshold: Takes precedence as an edge, because the saved confusion matrix would
            otherwise split a bin, and could isolate a row.

    Returns:
        Ascending edges, starting with 0. Shape (bins,).
    """
    ordered = np.sort(probabilities)
    row_count = len(ordered)
    odds = np.geomspace(1 / row_count, row_count, _MAX_SUMMARY_BINS - 2)
    quantiles = ordered[(row_count * odds / (1 + odds)).astype(int)]
    midpoints = _list_thresholds(ordered)
    edges = np.r_[decision_threshold, midpoints[np.searchsorted(midpoints, quantiles, "right") - 1]]
    may_start_bin = np.zeros(row_count + 1, bool)
    may_start_bin[_MIN_SUMMARY_BIN_ROWS:-_MIN_SUMMARY_BIN_ROWS] = True
    selected = [0.0]
    for edge, row in zip(edges, np.searchsorted(ordered, edges.astype(ordered.dtype)), strict=True):
        if may_start_bin[row]:
            may_start_bin[row - _MIN_SUMMARY_BIN_ROWS + 1 : row + _MIN_SUMMARY_BIN_ROWS] = False
            selected.append(edge)
    return np.sort(selected)


def _list_thresholds(probabilities: Array) -> Array:
    """Return 0, and the midpoints between the distinct probabilities and 1, as float64."""
    values = np.union1d(probabilities, np.ones(1, probabilities.dtype))
    # The midpoint of adjacent floats can round down to the lower one.
    midpoints = np.maximum((values[:-1] + values[1:]) / 2, np.nextafter(values[:-1], values[1:]))
    return np.concatenate([[0], midpoints], dtype=float)
