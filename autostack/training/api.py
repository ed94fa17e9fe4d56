"""The `fit` entry point. It defers heavy imports until the workers have started importing too."""

from __future__ import annotations  # lets `inspect.signature` work without the deferred imports

import functools
import os
import time
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal, Protocol, cast, overload

from autostack.errors import InputError
from autostack.training.options import PER_LABEL_KEYWORDS, FitOptions

if TYPE_CHECKING:
    from datetime import timedelta

    from autostack.core import ProblemType
    from autostack.data import LabeledSource, TableSource
    from autostack.metrics import MetricSource
    from autostack.multi_label import MultiLabelPredictor
    from autostack.predictor import Predictor
    from autostack.recipe import RecipeSource
    from autostack.training.progress import FinishedBag

_INITIAL_WORKER_MODULES = frozenset({"autostack.training.fold", "lightgbm"})
_AUTOGLUON_KEYWORDS = {
    "presets": "Use recipe, such as recipe='fast'.",
    "eval_metric": "Use metric.",
    "tuning_data": "Use validation.",
    "hyperparameters": "Use recipe, whose families and portfolio select the models.",
    "num_gpus": "Training uses only CPUs; n_jobs sets the number of workers.",
}

type PerLabel[Value] = Value | Mapping[Any, Value]
type WarmStart = Predictor | MultiLabelPredictor | str | os.PathLike[str]


class _FitFunction[**Parameters](Protocol):
    """The overloads of `fit`. Declaring them on the function would repeat all its parameters."""

    @overload
    def __call__(  # type: ignore[overload-overlap]
        self, train: TableSource | LabeledSource, label: list[Any], **options: Any
    ) -> MultiLabelPredictor: ...
    @overload
    def __call__(self, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Predictor: ...


def _wrap_fit[**Parameters](function: Callable[Parameters, object]) -> _FitFunction[Parameters]:
    """Give `fit` its overloads, and reject AutoGluon's keywords with the name of the equivalent."""

    @functools.wraps(function)
    def call_fit(*args: Parameters.args, **kwargs: Parameters.kwargs) -> object:
        if names := [name for name in kwargs if name in _AUTOGLUON_KEYWORDS]:
            hints = (
                f"{name} is AutoGluon's keyword. {_AUTOGLUON_KEYWORDS[name]}" for name in names
            )
            raise TypeError(" ".join(hints))
        return function(*args, **kwargs)

    return cast("_FitFunction[Parameters]", call_fit)


@_wrap_fit
def fit(
    train: TableSource | LabeledSource,
    label: Hashable | list[Any],
    *,
    time_limit: float | Literal["auto"] | None = "auto",
    problem_type: PerLabel[ProblemType | None] = None,
    metric: PerLabel[MetricSource | None] = None,
    positive_class: object = None,
    recipe: PerLabel[RecipeSource | None] = None,
    weight: Hashable | None = None,
    group: Hashable | None = None,
    timestamp: Hashable | None = None,
    gap: float | str | timedelta | None = None,
    folds: Any = None,
    validation: TableSource | None = None,
    extra_train: TableSource | None = None,
    exposure: Hashable | None = None,
    monotone_constraints: Mapping[Any, int] | None = None,
    quantiles: Sequence[float] | None = None,
    ignore: Iterable[Hashable] = (),
    column_kinds: Mapping[Hashable, str] | None = None,
    seed: int = 0,
    n_jobs: int = -1,
    memory_limit: str | float | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    warm_start: WarmStart | None = None,
    verbose: bool = True,
    callback: Callable[[FinishedBag], object] | None = None,
) -> Predictor | MultiLabelPredictor:
    """Fit a stacked ensemble that predicts the column `label` from the other columns of `train`.

    Args:
        train: A pandas, polars or Arrow table, or a `File`, or the path of a file such as a CSV.
        label: Name of the column to predict, or a list of names. Each listed label gets a separate
            stack, without the other labels as features, and an equal part of a numeric
            `time_limit`. `problem_type`, `metric`, `positive_class` and `recipe` may then be dicts
            by label.
        time_limit: Seconds for the whole call. "auto" gives 30 for a small table, rising with its
            size to 600. None runs the whole recipe, reproducibly; "auto" means None when `recipe`
            comes from a fitted predictor.
        problem_type: "binary", "multiclass" or "regression". Inferred by default.
        metric: A name, a `function(y_true, y_pred)` or a scorer. Log loss or RMSE by default.
        positive_class: For a binary label. By default the true, yes or 1 class, else the rarer one.
        recipe: The configuration of the stack (layers, models and search spaces): a built-in name,
            the path of a TOML file, or a `Recipe`. A predictor's `recipe` retrains the same models
            without searching. By default, the recipe of `warm_start`, or else "default".
        weight: Name of the sample weight column, which is not used as a feature.
        group: Name of the column whose equal values stay in one fold, as in `GroupKFold`. It is not
            used as a feature.
        timestamp: Name of the date or number column that orders the rows. It turns on time-series
            cross-validation.
        gap: Time between the training rows and the validation rows of each time-series split: a
            duration such as "7D", or a number.
        folds: User-defined folds: a column name, a fold id for each row, (training, validation)
            pairs of row positions, or a scikit-learn splitter.
        validation: A labeled table that selects, weights and scores the models, and never trains.
        extra_train: A labeled table whose rows train the models, and are never validated or scored.
        exposure: Name of the column to which the expected label is proportional, such as the
            insured time. Its logarithm is an offset, and the default metric becomes "poisson".
        monotone_constraints: By column name, 1 if predictions must never decrease as the column
            increases, or -1 if they must never increase.
        quantiles: The levels for `Predictor.predict_quantiles`, such as `[0.1, 0.5, 0.9]`.
        ignore: Names of the columns to exclude from the features.
        column_kinds: Column types that override the inferred ones, such as `{"zip": "category"}`.
        seed: Seed of the splits, the learners and the tuning.
        n_jobs: Number of folds that train in parallel. -1 uses all cores.
        memory_limit: For this process and its workers together: a size such as "4GB", or bytes. By
            default the available memory, within the container's limit.
        checkpoint: Directory in which finished work is stored. Repeating the call resumes from it,
            and a higher `time_limit` continues a finished fit.
        warm_start: A predictor of the same table, or the path of one saved with `full=True`. The
            fit keeps its models, folds and options, and continues for `time_limit`.
        verbose: Whether to print progress. Warnings are logged either way.
        callback: Called with a `FinishedBag` whenever a model completes a cross-validation repeat.

    Returns:
        A `Predictor`, or a `MultiLabelPredictor` if `label` is a list.

    Raises:
        InputError: The table or an option is invalid, or no model could be fitted.
        IncompleteFitError: A label failed after others had finished, which are its `predictor`.
        Interrupted: On Ctrl-C, SIGTERM or SIGHUP. This `KeyboardInterrupt` has the best stack so
            far as `predictor`.
    """
    start_time = time.monotonic()
    from autostack.core import validation as checks
    from autostack.training.execution.executor import start_executor

    options = FitOptions(
        label=cast(Any, label),  # `fit_labels` replaces a list or a dict with one label's value
        problem_type=cast(Any, problem_type),
        metric=cast(Any, metric),
        positive_class=positive_class,
        weight=weight,
        group=group,
        timestamp=timestamp,
        gap=gap,
        folds=folds,
        validation=validation,
        extra_train=extra_train,
        exposure=exposure,
        monotone_constraints=monotone_constraints,
        quantiles=quantiles,
        ignore=ignore,
        column_kinds=column_kinds or {},
        time_limit=checks.check_time_limit(time_limit),
        seed=checks.check_seed(seed),
        checkpoint=checks.check_checkpoint(checkpoint),
        warm_start=None,
    )
    for keyword, value in (vars(options) | {"recipe": recipe}).items():
        is_by_label = keyword in PER_LABEL_KEYWORDS and isinstance(value, Mapping)
        if is_by_label and not isinstance(label, list):
            raise InputError(
                f"{keyword} is a dict by label, so label must be a list; got {label!r}."
            )
    n_jobs = checks.check_n_jobs(n_jobs)
    memory_bytes = checks.check_memory_limit(memory_limit)
    with start_executor(n_jobs, memory_bytes, _INITIAL_WORKER_MODULES) as executor:
        from autostack.training.multi_label import fit_labels
        from autostack.training.progress import Progress
        from autostack.training.trainer import StackTrainer
        from autostack.training.warm_start import load_predictors, select_predictor

        progress = Progress(verbose, start_time, callback)
        earlier = load_predictors(warm_start)
        if isinstance(label, list):
            return fit_labels(
                train,
                options,
                labels=label,
                recipe=recipe,
                warm_start=earlier,
                executor=executor,
                progress=progress,
            )
        options = replace(options, warm_start=select_predictor(earlier, label))
        with progress:
            return StackTrainer(cast(Any, recipe), executor, progress).fit(train, options)
