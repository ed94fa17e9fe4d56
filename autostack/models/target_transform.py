"""A log transform for skewed regression labels, under which feature effects are multiplicative.

`@record(tag)` defines a frozen dataclass that a saved predictor stores under `tag`.
"""

from dataclasses import replace

import numpy as np

from autostack.core import Array, Target, record

_MIN_SKEWNESS = 0.7


@record("log_target_transform")
class LogTargetTransform:
    """Maps a standardized label `y` to `log(1 - y / origin) / log_std`, so the mean maps to 0.

    Attributes:
        origin: The negative value of `y` at which the argument of the logarithm is 0.
        log_std: The standard deviation of the logarithms of the training labels.
        max_log: The cap on a predicted logarithm. Without it, the exponential would turn a small
            extrapolation into a huge prediction.
    """

    origin: float
    log_std: float
    max_log: float

    def transform(self, target: Target) -> Target:
        """Transform the labels for training.

        Args:
            target: Standardized labels.

        Returns:
            The transformed labels. Loss weights are multiplied by each label's distance from
            `origin`, because the error that is scored is absolute, not relative.
        """
        shifted = target.values - self.origin
        weights = target.loss_weights * shifted
        values = np.log(shifted / -self.origin) / self.log_std
        weights = (weights / weights.mean()).astype(np.float32)
        return replace(target, values=values, loss_weights=weights)

    def inverse_transform(self, values: Array) -> Array:
        """Convert a model's output back to the standardized label.

        Args:
            values: Predictions of the transformed label. Shape (rows, 1).

        Returns:
            Predictions of the standardized label. Shape (rows, 1).
        """
        return np.asarray(-self.origin * np.expm1(np.minimum(values * self.log_std, self.max_log)))


def needs_log_transform(target: Target) -> bool:
    """Decide whether the log transform suits the labels.

    Args:
        target: The training labels.

    Returns:
        True for non-negative, right-skewed regression labels, unless they are already on a log
        scale or the loss is not quadratic. The skewness is the mean cube of standardized labels,
        and its cutoff is heuristic. `restore_labels` undoes the standardization.
    """
    problem = target.problem
    if problem.is_logarithmic or not problem.loss.is_quadratic:
        return False
    return bool(target.restore_labels().min() >= 0 and (target.values**3).mean() > _MIN_SKEWNESS)


def fit_log_transform(target: Target) -> LogTargetTransform:
    """Fit the log transform.

    Args:
        target: Standardized labels that were non-negative before standardization.

    Returns:
        A transform whose origin is 5% of the mean below a label of 0, so that 0 has a logarithm,
        and whose cap is 0.2 above the largest training logarithm. Both margins are empirical.
        Adding 1e-6 to `log_std` prevents division by zero.
    """
    origin = -1.05 * target.problem.label_mean / target.problem.label_std
    logs = np.log((target.values - origin) / -origin)
    return LogTargetTransform(origin, float(logs.std()) + 1e-6, max_log=float(logs.max()) + 0.2)
