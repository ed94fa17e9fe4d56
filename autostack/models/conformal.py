"""Prediction intervals and prediction sets by split conformal prediction.

The calibration set is the out-of-fold (OOF) predictions. Predictions are class probabilities or,
for regression, the standardized label. They have one column (*output*) per class if multiclass, and
otherwise one; `expand_probabilities` adds the negative class's column to a binary prediction.

`@record(tag)` defines a frozen dataclass that a saved predictor stores under `tag`.
"""

from dataclasses import replace

import numpy as np

from autostack.core import Array, FeatureMatrix, Target, expand_probabilities, record, sample_rows
from autostack.core.problem import compute_quantiles
from autostack.errors import InputError

_MAX_QUANTILE_COUNT = 2_000
_ERROR_COUNT = 200  # quantiles of a student's imitation error
_MAX_INPUT_COLUMNS = 100  # leading feature columns that the scale model reads
_MAX_SAMPLE_VALUES = 300_000  # rows times columns
_BIN_COUNT = 12  # per column, plus one for missing values
_FOLD_COUNT = 4
_SMOOTHING_ROWS = 30.0  # pseudo-count that shrinks each bin's factor toward 1
_MIN_F_STATISTIC = 3.0


@record("residual_scale")
class ResidualScaleModel:
    """A model of the relative size of a regression's residual: a product of per-bin factors.

    Its inputs are the prediction in column 0, followed by the feature columns.

    Attributes:
        column_indices: The input columns that contribute a factor. Shape (selected,).
        bin_edges: The inner edges of their quantile bins. Shape (selected, bins - 1).
        bin_factors: The factor of each bin, then that of NaN. Shape (selected, bins + 1).
    """

    column_indices: Array
    bin_edges: Array
    bin_factors: Array

    @classmethod
    def from_residuals(cls, inputs: Array, residuals: Array) -> ResidualScaleModel:
        """Fit stagewise, keeping each column whose bins pass a one-way ANOVA F-test.

        `unexplained` is each absolute residual divided by the factors so far, scaled to mean 1. A
        bin's factor is its smoothed mean of that value, relative to the overall mean. The test
        counts at least 3 degrees of freedom, which makes it stricter for a column with few values.
        That minimum and the module's constants are heuristic. The 1e-30 prevents division by zero.

        Args:
            inputs: Shape (rows, 1 + features), float32.
            residuals: Labels minus predictions. Shape (rows,).

        Returns:
            The fitted model.
        """
        indices, edges, factors = list[int](), list[Array](), list[Array]()
        unexplained = np.abs(residuals) / (np.abs(residuals).mean() + 1e-30)
        for column_index, values in enumerate(inputs.T):
            column_edges = np.sort(values)[len(values) * np.arange(1, _BIN_COUNT) // _BIN_COUNT]
            bins = _assign_bins(values, column_edges)
            clipped = unexplained.clip(0, 6)  # winsorized at 6 times the mean
            counts = np.bincount(bins, minlength=_BIN_COUNT + 1)
            sums = np.bincount(bins, clipped, minlength=_BIN_COUNT + 1)
            mean = sums.sum() / len(values) + 1e-30
            explained_squares = ((sums - mean * counts) ** 2 / counts.clip(1)).sum()
            degrees_of_freedom = max(3, np.count_nonzero(counts) - 1)
            if explained_squares > _MIN_F_STATISTIC * clipped.var() * degrees_of_freedom:
                indices.append(column_index)
                edges.append(column_edges)
                factors.append((sums / mean + _SMOOTHING_ROWS) / (counts + _SMOOTHING_ROWS))
                unexplained /= factors[-1][bins]
                unexplained /= unexplained.mean()
        return cls(np.array(indices, np.int32), np.array(edges, np.float32), np.array(factors))

    def predict_scale(self, inputs: Array) -> Array:
        """Predict the relative size of each row's residual.

        Args:
            inputs: Shape (rows, 1 + features), float32.

        Returns:
            Positive scales. Shape (rows,).
        """
        scales = np.ones(len(inputs))
        columns = zip(self.column_indices, self.bin_edges, self.bin_factors, strict=True)
        for column_index, edges, factors in columns:
            scales *= factors[_assign_bins(inputs[:, column_index], edges)]
        return scales


@record("conformal")
class ConformalCalibration:
    """The distribution of conformity scores on the calibration rows.

    A row's conformity score is the predicted probability of its true class or, for regression, its
    signed residual divided by the scale that `scale_model` predicts.

    Attributes:
        conformity_scores: Evenly spaced quantiles of the scores, ascending. Shape (quantiles,).
        row_count: The number of calibration rows.
        scale_model: The model of the residual's size, or None for classification.
        exposure_index: The feature that holds the exposure, if any. The scale is then also
            proportional to its square root, as the standard deviation of a sum is.
    """

    conformity_scores: Array
    row_count: int
    scale_model: ResidualScaleModel | None
    exposure_index: int | None = None

    @classmethod
    def from_predictions(
        cls,
        matrix: FeatureMatrix,
        rows: Array,
        target: Target,
        predictions: Array,
        exposure_index: int | None = None,
    ) -> ConformalCalibration:
        """Calibrate on a sample of the OOF predictions.

        Args:
            matrix: The training features. `is_category` has one element per column.
            rows: The indices in `matrix` of the rows that have OOF predictions. Shape (rows,).
            target: The labels of those rows: class codes or standardized labels, in `values`.
            predictions: Their OOF predictions. Shape (rows, outputs).
            exposure_index: The feature that holds the exposure, if any.

        Returns:
            The calibration.
        """
        # Counting at least 15 columns limits the sample to 20,000 rows.
        column_count = min(_MAX_INPUT_COLUMNS, max(15, len(matrix.is_category)))
        sample = sample_rows(np.arange(len(rows)), _MAX_SAMPLE_VALUES // column_count, seed=0)
        target, predictions = target[sample], predictions[sample]
        if target.problem.is_classification:
            scores = expand_probabilities(predictions)[np.arange(len(target)), target.values]
            quantiles = _summarize_scores(scores, target.sample_weights)
            return cls(quantiles, row_count=len(target), scale_model=None)
        inputs, factors = _build_scale_inputs(
            predictions, matrix.values, exposure_index, rows[sample]
        )
        residuals = (target.values - predictions[:, 0]) / factors
        # Cross-fit: a scale model fitted on a row's own residual would understate that row's score.
        scores = residuals.copy()
        for holdout in target.iterate_holdout_masks(_FOLD_COUNT, seed=0):
            if not holdout.all():
                model = ResidualScaleModel.from_residuals(inputs[~holdout], residuals[~holdout])
                scores[holdout] /= model.predict_scale(inputs[holdout])
        model = ResidualScaleModel.from_residuals(inputs, residuals)
        quantiles = _summarize_scores(scores, target.sample_weights)
        return cls(quantiles, len(target), model, exposure_index)

    def transfer_to_student(
        self, matrix: FeatureMatrix, teacher: Array, student: Array, weights: Array
    ) -> ConformalCalibration:
        """Adapt the calibration to a model that imitates the calibrated one.

        In regression, the student's residual is the teacher's plus an independent imitation error.
        In classification, labels are assumed to follow the teacher's probabilities, and each score
        moves to the student's probability below which as many labels fall.

        Args:
            matrix: The features of rows on which the student did not train.
            teacher: The calibrated model's predictions for them. Shape (rows, outputs).
            student: The student's predictions, of the same shape.
            weights: The sample weights. Shape (rows,).

        Returns:
            The calibration of the student.
        """
        scores = self.conformity_scores
        if self.scale_model:
            errors = (teacher - student)[:, 0] / self._predict_scale(matrix, student)
            sums = (scores[:, None] + _summarize_scores(errors, weights, _ERROR_COUNT)).ravel()
            scores = _summarize_scores(sums, np.ones(len(sums)), len(scores))
        else:
            teacher, student = expand_probabilities(teacher), expand_probabilities(student)
            masses = (teacher * weights[:, None]).ravel().astype(float)
            order = np.argsort(teacher, axis=None)
            levels = np.r_[0, masses[order].cumsum()]
            levels = levels[np.searchsorted(teacher.ravel()[order], scores)] / levels[-1]
            scores = compute_quantiles(student.ravel(), levels, masses)
        return replace(self, conformity_scores=scores)

    def predict_interval(self, matrix: FeatureMatrix, predictions: Array, coverage: float) -> Array:
        """Compute equal-tailed prediction intervals for a regression.

        Args:
            matrix: The features of the rows to predict.
            predictions: Their predictions. Shape (rows, 1).
            coverage: The probability that an interval contains the label.

        Returns:
            Lower and upper bounds of the standardized label, infinite if there are too few
            calibration rows for `coverage`. Shape (rows, 2).

        Raises:
            InputError: If `coverage` is not a float in (0, 1).
        """
        index = self._find_quantile_index(coverage, tail_count=2)
        bounds = [-np.inf, np.inf] if index < 0 else self.conformity_scores[[index, -1 - index]]
        scales = self._predict_scale(matrix, predictions)[:, None]
        return np.asarray(predictions + scales * np.where(scales > 0, bounds, 0))

    def predict_set(self, predictions: Array, coverage: float) -> Array:
        """Compute prediction sets for a classification.

        Args:
            predictions: Class probabilities. Shape (rows, outputs).
            coverage: The probability that a set contains the true class.

        Returns:
            Whether each class is in each row's set; all are, if there are too few calibration
            rows for `coverage`. Shape (rows, classes), bool.

        Raises:
            InputError: If `coverage` is not a float in (0, 1).
        """
        index = self._find_quantile_index(coverage, tail_count=1)
        min_probability = 0 if index < 0 else self.conformity_scores[index]
        return np.asarray(expand_probabilities(predictions) >= min_probability)

    def _predict_scale(self, matrix: FeatureMatrix, predictions: Array) -> Array:
        """Return the relative size of each row's residual, which is 0 for an exposure of 0."""
        assert self.scale_model
        inputs, factors = _build_scale_inputs(predictions, matrix.values, self.exposure_index)
        return np.asarray(factors * self.scale_model.predict_scale(inputs))

    def _find_quantile_index(self, coverage: float, tail_count: int) -> int:
        """Return the index in `conformity_scores` that cuts off the lower tail, or -1 if none does.

        A new row scores below it with probability at most `(1 - coverage) / tail_count`. `rank`
        counts from 1 among all `row_count` scores (1e-9 guards against rounding down an exact
        integer), and is then rescaled to the stored quantiles, of which there may be fewer.
        """
        if not (isinstance(coverage, float | np.floating) and 0 < coverage < 1):
            raise InputError(f"coverage must be strictly between 0 and 1; got {coverage!r}.")
        rank = int((1 - coverage) / tail_count * (self.row_count + 1) + 1e-9)
        return rank * len(self.conformity_scores) // self.row_count - 1


def _summarize_scores(scores: Array, weights: Array, max_count: int = _MAX_QUANTILE_COUNT) -> Array:
    """Return evenly spaced weighted quantiles: the sorted `scores`, if few and equally weighted."""
    count = min(len(scores), max_count)
    return compute_quantiles(scores, (np.arange(count) + 0.5) / count, weights)


def _build_scale_inputs(
    predictions: Array, values: Array, exposure_index: int | None, rows: Array | slice = slice(None)
) -> tuple[Array, Array | float]:
    """Return the scale model's inputs for `values[rows]`, and the factor for their exposure."""
    factors: Array | float = 1.0
    if exposure_index is not None:
        exposure = values[rows, exposure_index]
        predictions = predictions / np.where(exposure > 0, exposure, 1)[:, None]
        factors = np.sqrt(exposure)
    return np.hstack([predictions, values[rows, :_MAX_INPUT_COLUMNS]], dtype=np.float32), factors


def _assign_bins(values: Array, edges: Array) -> Array:
    return np.where(np.isnan(values), _BIN_COUNT, np.searchsorted(edges, values))
