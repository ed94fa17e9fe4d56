"""The formulas of the built-in metrics, weighted as by scikit-learn's `sample_weight`.

They are implemented here for speed, since fitting blend weights and a decision rule evaluates a
metric hundreds of times. On 2,000 rows, scikit-learn's classification metrics take 14 to 110 times
as long, and its regression metrics 6 to 19 times (at least twice as long on 50,000 rows). Importing
them takes over a second. scikit-learn lacks SMAPE, MAP@k and a weighted Spearman correlation.

The values equal scikit-learn's except in edge cases. R2 of a constant label, MAPE with a zero label
and RMSLE with a negative label are NaN. RMSLE clips predictions at 0. ROC AUC skips absent classes.

A *class code* is the index of a class; for a binary label, code 1 is the positive class.
Regression labels and predictions are standardized (mean 0, variance 1); `restore_labels` and
`restore_predictions` convert them to the label's original unit, in which the metrics are computed.
"""

from collections.abc import Callable

import numpy as np

from autostack.core import Array, Target, expand_probabilities
from autostack.core.losses import PinballLoss, TweedieDeviance

type ConfusionFormula = Callable[[Array], float]


def compute_roc_auc(target: Target, predictions: Array) -> float:
    """Compute the area under the ROC curve; for multiclass, the one-vs-rest macro average.

    The area is the weighted fraction of (positive, negative) pairs in which the positive row has
    the higher probability. A tie counts as half.

    Args:
        target: The true labels and the sample weights.
        predictions: Probabilities. Shape (rows, classes), or (rows, 1) for a binary label.

    Returns:
        The mean area over the classes that occur in `target`, or NaN if only one class occurs.
    """
    areas = []
    first_code = 1 if target.problem.type == "binary" else 0
    for class_code, probabilities in enumerate(predictions.T, start=first_code):
        positives, negatives = _sum_weights_by_rank(target, probabilities, class_code)
        if pair_weight := positives.sum() * negatives.sum():
            areas.append(negatives @ (positives.cumsum() - positives / 2) / pair_weight)
    return float(np.mean(areas)) if areas else np.nan


def compute_average_precision(target: Target, predictions: Array) -> float:
    """Compute the average precision of a binary classifier.

    Args:
        target: The true labels and the sample weights.
        predictions: Probabilities of the positive class. Shape (rows, 1).

    Returns:
        The average precision, or 0 if there is no positive row.
    """
    positives, negatives = _sum_weights_by_rank(target, predictions[:, 0], class_code=1)
    precisions = positives.cumsum() / (positives + negatives).cumsum().clip(1e-30)
    return _divide_or_zero(positives @ precisions, positives.sum())


def compute_brier_score(target: Target, predictions: Array) -> float:
    """Compute the Brier score: the squared error of the probabilities, summed over the outputs.

    Args:
        target: The true labels and the sample weights.
        predictions: Probabilities. Shape (rows, classes), or (rows, 1) for a binary label.

    Returns:
        The score, in [0, 1] for a binary label and in [0, 2] for a multiclass one.
    """
    errors = predictions - target.encode_targets()
    return _average_rows(target, np.einsum("ij,ij->i", errors, errors, dtype=float))


def compute_map_at_k(target: Target, predictions: Array, k: int) -> float:
    """Compute the mean average precision of the `k` most probable classes.

    With one true class per row, a row scores 1 / rank of that class, or 0 if the rank exceeds `k`.
    Tied classes are ranked by class code.

    Args:
        target: The true labels and the sample weights.
        predictions: Probabilities. Shape (rows, classes), or (rows, 1) for a binary label.
        k: The number of classes that are predicted for each row.

    Returns:
        The mean score. A class with probability 0, as an unseen class has, is never predicted.
    """
    probabilities = expand_probabilities(predictions)
    codes = target.values[:, None]
    true_probabilities = np.take_along_axis(probabilities, codes, axis=1)
    wins_tie = (probabilities == true_probabilities) & (np.arange(probabilities.shape[1]) < codes)
    ranks = 1 + ((probabilities > true_probabilities) | wins_tie).sum(axis=1)
    return _average_rows(target, ((ranks <= k) & (true_probabilities[:, 0] > 0)) / ranks)


def score_confusion_matrix(formula: ConfusionFormula, target: Target, classes: Array) -> float:
    """Compute a metric that depends only on the confusion matrix.

    Args:
        formula: Computes the score from the matrix, as `compute_accuracy` does.
        target: The true labels and the sample weights.
        classes: The predicted class codes. Shape (rows,).

    Returns:
        The result of `formula`.
    """
    class_count = max(target.problem.output_count, 2)
    flat_indices = target.values * class_count + classes
    confusion = np.bincount(flat_indices, target.sample_weights, class_count**2)
    return formula(confusion.reshape(class_count, class_count))


def compute_accuracy(confusion: Array) -> float:
    """Compute the accuracy.

    Args:
        confusion: Summed sample weights by true and predicted class. Shape (classes, classes).

    Returns:
        The weighted fraction of rows that are classified correctly.
    """
    return float(confusion.trace() / confusion.sum())


def compute_balanced_accuracy(confusion: Array) -> float:
    """Compute the balanced accuracy.

    Args:
        confusion: Summed sample weights by true and predicted class. Shape (classes, classes).

    Returns:
        The mean recall over the classes that occur in the labels.
    """
    support = confusion.sum(axis=1)
    return float(np.mean(confusion.diagonal()[support > 0] / support[support > 0]))


def compute_f_score(confusion: Array, beta: float) -> float:
    """Compute the F-beta score of the positive class.

    Args:
        confusion: Summed sample weights by true and predicted class. Shape (classes, classes).
        beta: The importance of recall relative to precision. 0 gives the precision, 1 the F1
            score, and infinity the recall.

    Returns:
        The score, or 0 if its denominator is 0.
    """
    precision_weight = 1 / (1 + beta**2)
    total = precision_weight * confusion[:, 1].sum() + (1 - precision_weight) * confusion[1].sum()
    return _divide_or_zero(confusion[1, 1], total)


def compute_f1_macro(confusion: Array) -> float:
    """Compute the macro-averaged F1 score.

    Args:
        confusion: Summed sample weights by true and predicted class. Shape (classes, classes).

    Returns:
        The mean F1 score over the classes that occur or are predicted.
    """
    totals = confusion.sum(axis=0) + confusion.sum(axis=1)
    return float(np.mean(2 * confusion.diagonal()[totals > 0] / totals[totals > 0]))


def compute_mcc(confusion: Array) -> float:
    """Compute the Matthews correlation coefficient.

    Args:
        confusion: Summed sample weights by true and predicted class. Shape (classes, classes).

    Returns:
        The coefficient, or 0 if the true or the predicted class is constant.
    """
    joint = confusion / confusion.sum()
    true_marginal, predicted_marginal = joint.sum(axis=1), joint.sum(axis=0)
    covariance = joint.trace() - true_marginal @ predicted_marginal
    variances = (1 - true_marginal @ true_marginal) * (1 - predicted_marginal @ predicted_marginal)
    return float(covariance / variances**0.5) if variances > 1e-14 else 0.0


def compute_kappa(confusion: Array) -> float:
    """Compute Cohen's kappa with quadratic weights, for ordered classes.

    As in scikit-learn, only the classes that occur or are predicted have a rank.

    Args:
        confusion: Summed sample weights by true and predicted class. Shape (classes, classes).

    Returns:
        Kappa, or NaN if the disagreement expected by chance is 0.
    """
    ranks = np.cumsum(confusion.sum(axis=0) + confusion.sum(axis=1) > 0)
    costs = (ranks[:, None] - ranks) ** 2
    expected_cost = confusion.sum(axis=1) @ costs @ confusion.sum(axis=0) / confusion.sum()
    return float(1 - (confusion * costs).sum() / expected_cost) if expected_cost else np.nan


def compute_mse(target: Target, predictions: Array) -> float:
    """Compute the mean squared error.

    Args:
        target: The true labels and the sample weights.
        predictions: Predictions of the standardized label. Shape (rows, 1).

    Returns:
        The error, in the square of the label's unit.
    """
    return _average_rows(target, _compute_errors(target, predictions) ** 2)


def compute_rmse(target: Target, predictions: Array) -> float:
    """Compute the root mean squared error.

    Args:
        target: The true labels and the sample weights.
        predictions: Predictions of the standardized label. Shape (rows, 1).

    Returns:
        The error, in the label's unit.
    """
    return float(np.sqrt(compute_mse(target, predictions)))


def compute_mae(target: Target, predictions: Array) -> float:
    """Compute the mean absolute error.

    Args:
        target: The true labels and the sample weights.
        predictions: Predictions of the standardized label. Shape (rows, 1).

    Returns:
        The error, in the label's unit.
    """
    return _average_rows(target, np.abs(_compute_errors(target, predictions)))


def compute_r2(target: Target, predictions: Array) -> float:
    """Compute the coefficient of determination.

    Args:
        target: The true labels and the sample weights.
        predictions: Predictions of the standardized label. Shape (rows, 1).

    Returns:
        R squared, which is negative if the mean label predicts better. NaN if the label is
        constant.
    """
    labels = target.restore_labels()
    variance = _average_rows(target, (labels - _average_rows(target, labels)) ** 2)
    return 1 - compute_mse(target, predictions) / variance if np.ptp(labels) else np.nan


def compute_rmsle(target: Target, predictions: Array) -> float:
    """Compute the root mean squared logarithmic error. Negative predictions count as 0.

    Args:
        target: The true labels and the sample weights.
        predictions: Predictions of the standardized label. Shape (rows, 1).

    Returns:
        The error, or NaN if a label is negative.
    """
    labels = target.restore_labels()
    if (labels < 0).any():
        return np.nan
    predicted = target.problem.restore_predictions(predictions[:, 0]).clip(0)
    return float(np.sqrt(_average_rows(target, (np.log1p(predicted) - np.log1p(labels)) ** 2)))


def compute_mape(target: Target, predictions: Array) -> float:
    """Compute the mean absolute percentage error.

    Args:
        target: The true labels and the sample weights.
        predictions: Predictions of the standardized label. Shape (rows, 1).

    Returns:
        The error as a fraction, or NaN if a label is 0.
    """
    labels = target.restore_labels()
    errors = _compute_errors(target, predictions)
    return _average_rows(target, np.abs(errors / labels)) if labels.all() else np.nan


def compute_smape(target: Target, predictions: Array) -> float:
    """Compute the symmetric mean absolute percentage error.

    Args:
        target: The true labels and the sample weights.
        predictions: Predictions of the standardized label. Shape (rows, 1).

    Returns:
        The mean of 2 |error| / (|label| + |prediction|), in [0, 2]. 0 / 0 counts as 0.
    """
    labels = target.restore_labels()
    predicted = target.problem.restore_predictions(predictions[:, 0])
    totals = np.abs(labels) + np.abs(predicted)
    return _average_rows(target, 2 * np.abs(predicted - labels) / np.where(totals, totals, 1))


def compute_spearman(target: Target, predictions: Array) -> float:
    """Compute Spearman's rank correlation. A sample weight acts as a number of repeated rows.

    Args:
        target: The true labels and the sample weights.
        predictions: Predictions of the standardized label. Shape (rows, 1).

    Returns:
        The correlation; 0 if the predictions are constant, and NaN if the label is.
    """
    predicted = target.problem.restore_predictions(predictions[:, 0])
    if not np.ptp(target.values):
        return np.nan
    if not np.ptp(predicted):
        return 0.0
    ranks = [_compute_ranks(target, values) for values in (target.values, predicted)]
    covariance = np.cov(ranks, aweights=target.sample_weights, ddof=0)
    return float(covariance[0, 1] / np.sqrt(covariance.diagonal().prod()))


def compute_pinball_loss(target: Target, predictions: Array, quantile: float) -> float:
    """Compute the mean pinball (quantile) loss.

    Args:
        target: The true labels and the sample weights.
        predictions: Predictions of the standardized label. Shape (rows, 1).
        quantile: The quantile that is predicted, in (0, 1).

    Returns:
        The loss, in the label's unit.
    """
    labels, predicted = target.restore_labels(), target.problem.restore_predictions(predictions)
    return _average_rows(target, PinballLoss(quantile).compute_row_losses(predicted, labels))


def compute_deviance(target: Target, predictions: Array, power: float) -> float:
    """Compute the mean Tweedie deviance.

    Args:
        target: The true labels and the sample weights.
        predictions: Predictions of the standardized label. Shape (rows, 1).
        power: 1 for the Poisson deviance, 2 for the gamma deviance, or a value between them.

    Returns:
        The deviance, or NaN if a label or a prediction is outside its domain. A prediction of 0,
        which an exposure of 0 gives, is valid for a label of 0.
    """
    labels, means = target.restore_labels(), target.problem.restore_predictions(predictions)
    if (labels < 0).any() or (means < 0).any() or (power == 2 and not labels.all()):
        return np.nan
    if labels[means[:, 0] == 0].any():
        return np.inf
    return 2 * _average_rows(
        target, TweedieDeviance(power).compute_row_losses(means.clip(1e-300), labels)
    )


def _sum_weights_by_rank(target: Target, probabilities: Array, class_code: int) -> list[Array]:
    """Sum the sample weights at each distinct probability, in descending order of probability.

    Returns two arrays: the sums for the rows of class `class_code`, and for all other rows.
    """
    _, ranks = np.unique(-probabilities, return_inverse=True)
    in_class = target.values == class_code
    return [np.bincount(ranks, target.sample_weights * mask) for mask in (in_class, ~in_class)]


def _compute_ranks(target: Target, values: Array) -> Array:
    """Return for each row the summed weight of the lower values, plus half that of equal ones."""
    _, indices = np.unique(values, return_inverse=True)
    weights = np.bincount(indices, target.sample_weights)
    return np.asarray((weights.cumsum() - weights / 2)[indices])


def _compute_errors(target: Target, predictions: Array) -> Array:
    """Return the prediction minus the label for each row, in the label's unit."""
    predicted = target.problem.restore_predictions(predictions[:, 0])
    return np.asarray(predicted - target.restore_labels())


def _average_rows(target: Target, values: Array) -> float:
    return float(np.average(values, weights=target.sample_weights))


def _divide_or_zero(numerator: float, denominator: float) -> float:
    return float(numerator / denominator) if denominator else 0.0
