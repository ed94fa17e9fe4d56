"""The input and output types of feature generators, and feature selection by LightGBM gain.

A *generator* fits additional columns on the training rows of one cross-validation fold. *Screening*
ranks columns by their total split gain in a short LightGBM run on a sample of those rows. A feature
is *cross-fitted* if its value for each training row was computed without that row's label.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, Self

import numpy as np

from autostack.core import Array, FeatureMatrix, Target
from autostack.features import binning, selection

if TYPE_CHECKING:
    import lightgbm

MIN_ROW_COUNT = 2  # a saved file would reveal the label behind a statistic of one row
_DETERMINISM_OPTIONS = {"deterministic": True, "force_col_wise": True, "num_threads": 1}
_FAST_SETUP_OPTIONS = {"enable_bundle": False, "feature_pre_filter": False}
LIGHTGBM_OPTIONS = {"verbosity": -1, **_DETERMINISM_OPTIONS, **_FAST_SETUP_OPTIONS}

_SCREENING_TREE_PARAMS = {"num_leaves": 16, "learning_rate": 0.2, "min_data_in_leaf": 10}
_RESIDUAL_TREE_PARAMS = {"min_data_in_leaf": 20, "feature_fraction": 0.5, "lambda_l2": 3}
_MAX_RESIDUAL_COLUMNS = 100
_MAX_SEARCH_VALUES = 3_000_000  # rows * columns
_MIN_SAMPLE_ROWS = 100  # so that even the widest matrix has rows to split
_MAX_RESIDUAL = 5  # standard deviations
_SCREENING_BIN_COUNT = 23
_MAX_SCREENING_ROWS = 4_000
_MAX_SCREENING_VALUES = 1_000_000  # rows * columns
_MAX_SCREENING_MODELS = 3  # one for each of the most frequent classes
_SCREENING_ROUNDS = 30
_RESIDUAL_ROUNDS = 12


class FeatureTransformer(Protocol):
    """A fitted transformer that computes additional features from a feature matrix."""

    def transform(self, matrix: FeatureMatrix) -> Array:
        """Compute the features.

        Args:
            matrix: The rows to transform, with the columns that the transformer was fitted on.

        Returns:
            Shape (rows, features), float32.
        """

    def get_feature_names(self, input_names: Sequence[str]) -> list[str]:
        """Name the features for a reader, as in `price / area`.

        Args:
            input_names: The name of each column of the matrix that `transform` receives.

        Returns:
            One name per feature. Variants of a feature, such as one per class, share a name.
        """

    def select_columns(self, mask: Array) -> Self:
        """Return a transformer that computes a subset of the features.

        Args:
            mask: Shape (features,), bool. True for the features to keep, at least one.

        Returns:
            A copy with only the selected features, in their original order.
        """


class GeneratedFeatures(NamedTuple):
    """The result of one feature generator.

    Attributes:
        transformer: Computes the features of new rows.
        cross_fitted: Shape (training rows, features). The features of the training rows, each
            computed without that row's label to prevent target leakage. None if `transformer`
            stores no label statistics, and so is safe to apply to the training rows too.
    """

    transformer: FeatureTransformer
    cross_fitted: Array | None = None

    def get_training_values(self, matrix: FeatureMatrix, rows: Array | slice = np.s_[:]) -> Array:
        """Return the features of training rows, cross-fitted if they depend on the labels.

        Args:
            matrix: All training rows that the generator was fitted on.
            rows: The rows of `matrix` to return features for. All rows by default.

        Returns:
            Shape (selected rows, features).
        """
        if self.cross_fitted is None:
            return self.transformer.transform(matrix[rows])
        return self.cross_fitted[rows]

    def select_columns(self, mask: Array) -> GeneratedFeatures:
        """Return a subset of the features.

        Args:
            mask: Shape (features,), bool. True for the features to keep, at least one.

        Returns:
            A copy with only the selected features, in their original order.
        """
        cross_fitted = None if self.cross_fitted is None else self.cross_fitted[:, mask]
        return GeneratedFeatures(self.transformer.select_columns(mask), cross_fitted)


type GeneratorResults = list[GeneratedFeatures]


@dataclass(frozen=True)
class FeatureContext:
    """The training rows of one fold, with cached statistics that all generators share.

    Attributes:
        matrix: The original features of the training rows.
        target: The labels of the training rows, with their row weights in the training loss
            (`loss_weights`).
        seed: The seed for cross-fitting and screening.
        min_row_count: A transformer stores no statistic of fewer rows than this.
        search_width: Multiplies the number of features that a search selects.
        search_results: Small results that were slow to find, by key. They can outlive this
            context, and be passed to another one with the same rows.
    """

    matrix: FeatureMatrix
    target: Target
    seed: int
    min_row_count: int = MIN_ROW_COUNT
    search_width: int = 1
    search_results: dict[Hashable, Any] = field(default_factory=dict)

    def get_or_search[Result](self, key: Hashable, search: Callable[[], Result]) -> Result:
        """Return `search_results[key]`, after calling `search` for it if it is absent."""
        if key not in self.search_results:
            self.search_results[key] = search()
        result: Result = self.search_results[key]
        return result

    @cached_property
    def centered_targets(self) -> Array:
        """The labels minus their prior (the best constant prediction), with shape (rows, targets).

        Binary and regression problems have one target column. Multiclass problems have a one-hot
        column for each of the most frequent classes, in descending order of frequency.
        """
        return selection.center_targets(self.target)

    @property
    def unique_counts(self) -> Array:
        """The number of unique values per column, with shape (columns,). NaN is one value."""
        return self.get_or_search("unique_counts", self._count_unique_values)

    def select_top_columns(self, is_eligible: Array, max_count: int) -> list[int]:
        """Select the eligible original columns with the highest screening gain.

        Args:
            is_eligible: Shape (columns,), bool. True for the columns to select from.
            max_count: The maximum number of columns. Screening runs only if more are eligible.

        Returns:
            The column indices in ascending order.
        """
        indices = np.flatnonzero(is_eligible)
        if len(indices) > max_count:
            gains = self.get_or_search("column_gains", self._compute_column_gains)
            indices = indices[np.argsort(-gains[indices], kind="stable")[:max_count]]
        return sorted(map(int, indices))

    def select_features(self, results: GeneratorResults, max_count: int) -> GeneratorResults:
        """Select the generated features with the highest screening gain.

        They are screened together with the original columns, so a feature that only repeats one of
        those shares its gain. The `feature_fraction` of 0.3 per tree is an empirical choice.

        Args:
            results: The results of the generators that were fitted on this context.
            max_count: The maximum total number of generated features.

        Returns:
            `results` restricted to the selected features, without those that have none left.
        """
        rows = self._screening_rows
        blocks = [result.get_training_values(self.matrix, rows) for result in results]
        feature_counts = [block.shape[1] for block in blocks]
        if sum(feature_counts) <= max_count:
            return results
        values = np.hstack([*blocks, self.matrix.values[rows]])
        gains = self._compute_gains(values, feature_fraction=0.3)[: sum(feature_counts)]
        ranks = np.argsort(np.argsort(-gains, kind="stable"))
        masks = np.split(ranks < max_count, np.cumsum(feature_counts)[:-1])
        return [results[i].select_columns(mask) for i, mask in enumerate(masks) if mask.any()]

    def limit_row_count(self, max_rows: int, max_values: int = _MAX_SEARCH_VALUES) -> int:
        """Return `max_rows`, or fewer if a sample of that size would exceed about `max_values`."""
        return min(max_rows, max_values // len(self.matrix.is_category) + _MIN_SAMPLE_ROWS)

    def compute_residuals(self, rows: Array) -> Array:
        """Compute what a short boosting run on the top original columns leaves unexplained.

        Args:
            rows: The indices of the rows to train on and to return.

        Returns:
            Shape (targets, rows), float32, with unit variance and outliers clipped. The targets are
            the first `_MAX_SCREENING_MODELS` columns of `centered_targets`.
        """
        is_classification = self.target.problem.is_classification
        params = {"objective": "binary" if is_classification else "l2", **_RESIDUAL_TREE_PARAMS}
        params["num_leaves"] = int(np.clip(len(rows) // 200, 4, 24))
        targets = self.centered_targets[rows].T[:_MAX_SCREENING_MODELS]
        targets = (targets > 0 if is_classification else targets).astype(np.float32, order="C")
        all_columns = np.ones_like(self.matrix.is_category)
        columns = self.select_top_columns(all_columns, _MAX_RESIDUAL_COLUMNS)
        values = self.matrix.values[np.ix_(rows, columns)]
        boosters = self._fit_boosters(values, targets, None, params, _RESIDUAL_ROUNDS)
        residuals = targets - [booster.predict(values, num_threads=1) for booster in boosters]
        residuals /= residuals.std() + 1e-12
        return np.asarray(residuals.clip(-_MAX_RESIDUAL, _MAX_RESIDUAL), np.float32)

    @cached_property
    def _screening_rows(self) -> Array:
        """The indices of a sample of rows, which is smaller for wide matrices.

        The sample favors rare labels. Its weights are not used, because LightGBM counts a leaf's
        rows by weight, and would then refuse to split those rows off.
        """
        size = self.limit_row_count(_MAX_SCREENING_ROWS, _MAX_SCREENING_VALUES)
        return selection.sample_informative_rows(self.target, size, self.seed)[0]

    def _count_unique_values(self) -> Array:
        columns = self.matrix.values.T
        counts = np.ones(len(columns), int)
        for index in np.flatnonzero(columns.min(axis=1) != columns.max(axis=1)):
            counts[index] = len(np.unique(columns[index]))
        return counts

    def _compute_column_gains(self) -> Array:
        """Return the screening gain of each original column. The 0.7 is an empirical choice."""
        return self._compute_gains(self.matrix.values[self._screening_rows], feature_fraction=0.7)

    def _compute_gains(self, values: Array, feature_fraction: float) -> Array:
        """Return the split gain of each column of `values`, whose rows are `_screening_rows`."""
        rows = self._screening_rows
        targets = self.centered_targets[rows].T[:_MAX_SCREENING_MODELS].copy()
        params = {"feature_fraction": feature_fraction}
        boosters = self._fit_boosters(
            values, targets, self.target.loss_weights[rows], params, _SCREENING_ROUNDS
        )
        return np.asarray(sum(booster.feature_importance("gain") for booster in boosters))

    def _fit_boosters(
        self,
        values: Array,
        targets: Array,
        weights: Array | None,
        params: dict[str, Any],
        rounds: int,
    ) -> Iterator[lightgbm.Booster]:
        """Yield one model for each row of `targets`, with `rounds` divided among them."""
        import lightgbm

        params = {**LIGHTGBM_OPTIONS, **_SCREENING_TREE_PARAMS, **params}
        params |= {"max_bin": _SCREENING_BIN_COUNT, "seed": self.seed}
        dataset = binning.create_binned_dataset(values, params, categorical=[]).set_weight(weights)
        for labels in targets:
            booster = lightgbm.Booster(params, dataset.set_label(labels))
            for _ in range(rounds // len(targets)):
                booster.update()
            yield booster
