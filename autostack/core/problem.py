"""The prediction problem, the labels of a set of rows, and the loss that training minimizes.

Models output *raw predictions*: log-odds in classification, and in regression the standardized
label or, for a deviance, its logarithm. The inverse link function turns these into *predictions*:
probabilities, or the standardized label. Both have shape (rows, `Problem.output_count`).

`@record(tag)` defines a frozen dataclass that a saved predictor stores under `tag`.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from autostack.core import losses
from autostack.core.records import Array, record
from autostack.errors import InputError

ProblemType = Literal["binary", "multiclass", "regression"]

MAX_CLASS_COUNT = 1_000


@record("problem")
class Problem:
    """The type of a prediction problem, with its label scaling, link function and training loss.

    Attributes:
        type: "binary", "multiclass" or "regression".
        output_count: The number of prediction columns: the class count if multiclass, else 1. The
            single output of a binary problem refers to the positive class.
        label_mean: The offset that standardization subtracts from a regression label.
        label_std: The scale that standardization then divides the label by.
        is_logarithmic: Whether `log1p` is applied before standardization, as RMSLE requires.
        quantile: If set, regression minimizes the pinball loss of this quantile instead of the
            squared error.
        is_relative: Whether each row's loss is divided by its absolute label, as MAPE requires.
        label_sign: 1 if no training label is negative, -1 if none is positive, and otherwise 0.
            Predictions never have the opposite sign.
        min_prediction: If set, a positive lower bound on predictions, for a metric that is
            undefined at 0.
        tweedie_power: If set, regression minimizes the Tweedie deviance of this power.
        dispersion: For a deviance, the variance of the standardized label, whose mean is 1.
    """

    type: ProblemType
    output_count: int = 1
    label_mean: float = 0.0
    label_std: float = 1.0
    is_logarithmic: bool = False
    quantile: float | None = None
    is_relative: bool = False
    label_sign: int = 0
    min_prediction: float | None = None
    tweedie_power: float | None = None
    dispersion: float = 1.0

    @cached_property
    def loss(self) -> losses.Loss:
        """The training loss, with its link function."""
        if self.type == "binary":
            return losses.BinaryLogLoss()
        if self.type == "multiclass":
            return losses.MulticlassLogLoss(self.output_count)
        if self.tweedie_power:
            return losses.TweedieDeviance(self.tweedie_power, self.dispersion)
        return losses.PinballLoss(self.quantile) if self.quantile else losses.SquaredError()

    @property
    def is_classification(self) -> bool:
        """Whether the problem is binary or multiclass classification."""
        return self.type != "regression"

    def transform_labels(self, labels: Array) -> Array:
        """Standardize regression labels, after applying `log1p` if `is_logarithmic`.

        Args:
            labels: Labels in their original unit, of any shape.

        Returns:
            The standardized labels, with the same shape.

        Raises:
            InputError: If `is_logarithmic` and a label is negative.
        """
        if self.is_logarithmic:
            if (labels < 0).any():
                raise InputError(f"rmsle needs labels of 0 or more; got {np.nanmin(labels):g}.")
            labels = np.log1p(labels)
        return (labels - self.label_mean) / self.label_std

    def restore_labels(self, standardized: Array) -> Array:
        """Invert `transform_labels`.

        Args:
            standardized: Standardized labels, of any shape.

        Returns:
            Float64 values in the label's original unit. If `is_logarithmic`, the logarithm is
            first clipped to [0, 700], so that the values are non-negative and do not overflow.
        """
        labels = self.unstandardize_labels(standardized)
        return np.expm1(labels.clip(0, 700)) if self.is_logarithmic else labels

    def restore_predictions(self, standardized: Array) -> Array:
        """Convert regression predictions to the values that are returned and scored.

        Args:
            standardized: Predictions of the standardized label, of any shape.

        Returns:
            Float64 values in the label's unit, clipped by `label_sign` and `min_prediction`.
        """
        values = self.clip_to_label_sign(self.restore_labels(standardized))
        return values if self.min_prediction is None else np.maximum(values, self.min_prediction)

    def clip_to_label_sign(self, values: Array) -> Array:
        """Replace the values whose sign no training label has with 0.

        Args:
            values: Values in the label's unit, of any shape.

        Returns:
            An array of the same shape.
        """
        return np.where(np.sign(values) * self.label_sign < 0, 0.0, values)

    def unstandardize_labels(self, standardized: Array) -> Array:
        """Invert the standardization only, leaving any `log1p` transform in place.

        Args:
            standardized: Standardized labels or regression predictions, of any shape.

        Returns:
            Float64 values with the same shape. Those within rounding error of 0 are exactly 0.
        """
        labels: Array = self.label_mean + self.label_std * standardized.astype(float)
        labels[np.abs(labels) < 1e-13 * abs(self.label_mean)] = 0
        return labels

    def inverse_link(self, raw_predictions: Array) -> Array:
        """Convert raw predictions to predictions. The identity link returns its argument."""
        return self.loss.inverse_link(raw_predictions)

    def link(self, predictions: Array) -> Array:
        """Convert predictions to finite raw predictions. The identity link returns its argument."""
        return self.loss.link(predictions)


@record("target")
class Target:
    """The labels of a set of rows (scikit-learn's `y`), with their weights, groups and times.

    `len(target)` is the row count. `target[rows]` selects rows by indices, boolean mask or slice.

    Attributes:
        problem: The problem that defines how `values` are encoded and which loss applies.
        values: Shape (rows,). Integer class codes, where 1 is the positive class of a binary
            problem, or standardized regression labels.
        loss_weights: Shape (rows,), float32, with a mean of about 1. The row weights in the
            training loss. They differ from `sample_weights` with `exposure` or a relative loss.
        sample_weights: Shape (rows,), float32. The user's row weights, which metrics use.
        groups: Shape (rows,), integer. Rows with the same group ID always share a fold.
        times: Shape (rows,). The time of each row if the data is a time series, else None.
        exposure: Shape (rows,), with a mean of about 1. If set, `values` and predictions are
            *rates*: the label divided by this. `to_totals` converts them back.
    """

    problem: Problem
    values: Array
    loss_weights: Array
    sample_weights: Array
    groups: Array
    times: Array | None = None
    exposure: Array | None = None

    @classmethod
    def from_values(cls, problem: Problem, values: Array) -> Target:
        """Create a target with unit weights, a separate group for each row, and no times.

        Args:
            problem: The problem that the labels belong to.
            values: Shape (rows,). Class codes or standardized labels.

        Returns:
            The new target.
        """
        ones = np.ones(len(values), np.float32)
        groups = np.arange(len(values))
        return cls(problem, values, loss_weights=ones, sample_weights=ones, groups=groups)

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: Array | slice) -> Target:
        return replace(self, **{name: array[rows] for name, array in self._row_arrays.items()})

    @property
    def _row_arrays(self) -> dict[str, Any]:
        names = ("values", "loss_weights", "sample_weights", "groups", "times", "exposure")
        return {name: array for name in names if (array := getattr(self, name)) is not None}

    def append_rows(self, other: Target) -> Target:
        """Return a copy with the rows of `other`, which has the same fields set, at the end."""
        arrays = self._row_arrays.items()
        joined: dict[str, Any] = {key: np.r_[array, getattr(other, key)] for key, array in arrays}
        return replace(self, **joined)

    def to_rates(self, exposure: Array) -> Target:
        """Divide the labels by a positive `exposure` of shape (rows,), and adapt the weights.

        A deviance of totals with the offset `log(exposure)` equals that of rates with the weights
        `exposure ** (2 - power)`, so no learner needs an offset.
        """
        rates = replace(self, values=self.values / exposure, exposure=exposure)
        return rates.with_weights(self.sample_weights)

    def to_totals(self) -> Target:
        """Invert `to_rates`. A target without exposure is returned as it is."""
        if self.exposure is None:
            return self
        values = self.values * self.exposure
        return replace(self, values=values, loss_weights=self.sample_weights, exposure=None)

    def convert_to_totals(self, predictions: Array) -> Array:
        """Convert predictions of shape (rows, outputs) to match `to_totals`."""
        if self.exposure is None:
            return predictions
        return np.asarray(predictions * self.exposure[:, None], predictions.dtype)

    def with_weights(self, sample_weights: Array) -> Target:
        """Return a copy with new sample weights and loss weights, both normalized to a mean of 1.

        Args:
            sample_weights: Shape (rows,), non-negative. If `problem.is_relative`, the loss
                weights are these weights divided by the absolute labels.

        Returns:
            The weighted target.
        """
        weights = sample_weights = sample_weights / sample_weights.mean()
        if self.problem.is_relative:
            weights = weights / np.abs(self.restore_labels()).clip(1e-9 * self.problem.label_std)
        if self.exposure is not None and self.problem.tweedie_power:
            weights = weights * self.exposure ** (2 - self.problem.tweedie_power)
        weights = (weights / weights.mean()).astype(np.float32)
        return replace(self, loss_weights=weights, sample_weights=sample_weights.astype(np.float32))

    def restore_labels(self) -> Array:
        """Return the regression labels in their original unit, with shape (rows,)."""
        return self.problem.restore_labels(self.values)

    def encode_targets(self) -> Array:
        """Return the labels in the format of predictions.

        Returns:
            Shape (rows, outputs), float32. One-hot rows if multiclass, else `values` as a column.
        """
        targets: Array = self.values[:, None]
        if self.problem.type == "multiclass":
            targets = targets == np.arange(self.problem.output_count)
        return targets.astype(np.float32)

    def compute_prior(self) -> Array:
        """Compute the best constant prediction under the weighted training loss.

        Returns:
            Shape (outputs,), float32. The mean or quantile of the standardized labels, or the
            class frequencies. Each class gets a pseudocount of 0.5 (additive smoothing), so that a
            class that is absent from these rows has a nonzero probability. A binary problem has
            one output but two classes, hence `max(output_count, 2)`.
        """
        if self.problem.quantile is not None:
            return compute_quantiles(self.values, [self.problem.quantile], self.loss_weights)
        target_sums = self.loss_weights.astype(float) @ self.encode_targets()
        pseudocount = 0.5 if self.problem.is_classification else 0.0
        total = float(self.loss_weights.sum()) + pseudocount * max(self.problem.output_count, 2)
        return np.asarray((target_sums + pseudocount) / total, np.float32)

    def compute_loss(self, predictions: Array) -> float:
        """Return the mean of `compute_row_losses`, weighted by `loss_weights`."""
        total_loss = (self.compute_row_losses(predictions) * self.loss_weights).sum(dtype=float)
        return float(total_loss / self.loss_weights.sum(dtype=float))

    def compute_row_losses(self, predictions: Array) -> Array:
        """Return the unweighted loss of each row, for predictions of shape (rows, outputs)."""
        return self.problem.loss.compute_row_losses(predictions, self.values)

    def assign_folds(self, fold_count: int, rng: np.random.Generator) -> Array:
        """Assign the rows to stratified folds, keeping each group within one fold.

        Groups are sorted by the label of their first row, with random tie-breaking, and assigned
        round-robin, which stratifies even the rarest classes. In regression the fold order is also
        shuffled in every round: distinct labels would otherwise give the same folds for any `rng`.

        If `times` is set, the folds are instead consecutive periods with similar row counts, and
        each group takes the time of its first row. A row's fold is then proportional to the number
        of rows with an earlier time.

        Args:
            fold_count: The number of folds. Some are empty if there are too few groups or times.
            rng: The random number generator.

        Returns:
            Shape (rows,). The fold index of each row, in [0, fold_count).
        """
        _, first_rows, group_codes = np.unique(self.groups, return_index=True, return_inverse=True)
        if self.times is not None:
            times = self.times[first_rows][group_codes]
            return np.asarray(np.searchsorted(np.sort(times), times) * fold_count // len(self))
        group_order = np.lexsort((rng.random(len(first_rows)), self.values[first_rows]))
        rounds = np.tile(np.arange(fold_count), (len(group_order) // fold_count + 1, 1))
        if not self.problem.is_classification:
            rounds = rng.permuted(rounds, axis=1)
        group_folds = np.empty(len(group_order), np.intp)
        group_folds[group_order] = rounds.ravel()[: len(group_order)]
        return group_folds[group_codes]

    def iterate_holdout_masks(self, fold_count: int, seed: int) -> Iterator[Array]:
        """Iterate over the folds of `assign_folds`, for cross-fitting.

        Args:
            fold_count: The number of folds. Empty folds are skipped.
            seed: The seed of the fold assignment.

        Yields:
            A boolean mask of shape (rows,) that is True for the rows of one fold. If all rows
            share a fold, the only mask is all True and leaves no training rows.
        """
        folds = self.assign_folds(fold_count, np.random.default_rng(seed))
        return (folds == fold_index for fold_index in np.unique(folds))

    def sample_stratified(self, max_count: int) -> Array:
        """Select rows at even intervals in label order, which preserves the label distribution.

        Args:
            max_count: The maximum number of rows.

        Returns:
            Sorted row indices of shape (min(rows, max_count),). The selection is deterministic.
        """
        if len(self) <= max_count:
            return np.arange(len(self))
        order = np.argsort(self.values, kind="stable")
        return np.sort(order.take(np.linspace(0, len(self) - 1, max_count).astype(int)))


def expand_probabilities(predictions: Array) -> Array:
    """Return one probability column per class, like scikit-learn's `predict_proba`.

    Args:
        predictions: Shape (rows, 1) for a binary problem, else (rows, classes).

    Returns:
        Shape (rows, classes). The negative class of a binary problem comes first.
    """
    return np.hstack([1 - predictions, predictions]) if predictions.shape[1] == 1 else predictions


def compute_quantiles(values: Array, levels: Array | list[float], weights: Array) -> Array:
    """Compute weighted quantiles from the inverse of the empirical CDF, without interpolation.

    Args:
        values: Shape (rows,).
        levels: Shape (quantiles,). Quantile levels in [0, 1].
        weights: Shape (rows,), non-negative.

    Returns:
        Shape (quantiles,), float32.
    """
    return np.quantile(values, levels, weights=weights, method="inverted_cdf").astype(np.float32)
