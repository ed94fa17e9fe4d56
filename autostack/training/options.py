"""The keyword arguments of `autostack.fit` that the trainer reads."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from autostack.data import TableSource
    from autostack.metrics import MetricSource
    from autostack.predictor import Predictor

# The keywords that may be a dict by label, each with its value for a label that the dict lacks.
PER_LABEL_KEYWORDS = {
    "problem_type": None,
    "metric": None,
    "positive_class": None,
    "recipe": None,
}


@dataclass(frozen=True, kw_only=True)
class FitOptions:
    """The options of one fit. Up to `quantiles`, None means "not specified".

    Attributes:
        label: Name of the column to predict.
        problem_type: "binary", "multiclass" or "regression".
        metric: Metric name or scikit-learn scorer to optimize.
        positive_class: The class that binary metrics treat as positive.
        weight: Name of the sample weight column.
        group: Name of the column whose equal values must stay in one fold.
        timestamp: Name of the column that orders the rows for time-series cross-validation.
        gap: Time between the training rows and the validation rows of a time-series split.
        folds: User-defined folds: a column name, fold ids, index pairs or a splitter.
        validation: The table on which models are selected, weighted and scored.
        extra_train: A table whose rows train and are never validated.
        exposure: Name of the column to which the expected label is proportional.
        monotone_constraints: 1 or -1, the direction of the predictions in a column, by its name.
        quantiles: The quantile levels to predict.
        ignore: Names of the columns to exclude from the features.
        column_kinds: Column types that override the inferred ones, by column name.
        time_limit: Seconds, "auto" to derive them from the table size, or None for no limit.
        seed: Seed of the splits, the learners and the tuning.
        checkpoint: Directory in which finished work is stored, or None.
        warm_start: The predictor whose search this fit continues, or None.
        other_labels: With a list of labels, the columns of the others and of their external
            predictions, which the fit must not use.
    """

    label: Hashable
    problem_type: str | None
    metric: MetricSource | None
    positive_class: object
    weight: Hashable | None
    group: Hashable | None
    timestamp: Hashable | None
    gap: object
    folds: Any
    validation: TableSource | None
    extra_train: TableSource | None
    exposure: Hashable | None
    monotone_constraints: Mapping[Any, int] | None
    quantiles: Sequence[float] | None
    ignore: Iterable[Hashable]
    column_kinds: Mapping[Hashable, str]
    time_limit: float | Literal["auto"] | None
    seed: int
    checkpoint: Path | None
    warm_start: Predictor | None
    other_labels: tuple[str, ...] = ()
