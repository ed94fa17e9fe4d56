"""`compete`: fit a predictor for each target of a competition, and fill in the sample submission.

A competition is a Kaggle-style task: a training table, a test table to predict, and a template
(the sample submission) that shows the required rows and columns. A target is a training column to
predict.
"""

import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from autostack.competition.column_options import resolve_column_options, select_columns
from autostack.competition.external_predictions import (
    ExternalPredictions,
    append_predictions,
    build_recipes,
    check_earlier_models,
)
from autostack.competition.file_discovery import find_files
from autostack.competition.side_files import SideTableOption, list_side_files
from autostack.competition.side_tables import JoinedTables, join_side_tables
from autostack.competition.specification import read_spec
from autostack.competition.submission_format import (
    check_columns,
    fill_template,
    find_constant_targets,
    predict_columns,
)
from autostack.core.validation import check_time_limit
from autostack.data import LabeledSource, TableSource
from autostack.data.io.writers import write_table
from autostack.errors import IncompleteFitError, InputError, Interrupted, SubmissionError
from autostack.inspection.drift import detect_drift
from autostack.metrics import MetricSource
from autostack.multi_label import MultiLabelPredictor, flatten_columns
from autostack.predictor import Predictor
from autostack.training.api import fit
from autostack.training.execution.signals import interrupt_on_termination
from autostack.training.progress import Progress
from autostack.training.warm_start import load_predictors

_TABLE_KEYWORDS = ("extra_train", "validation")
_MAX_JOIN_TIME_FRACTION = 0.5  # of the time limit; any more is not deducted from the fit's time


@dataclass(frozen=True)
class Submission:
    """The result of `compete`.

    Attributes:
        table: The sample submission's rows and columns, filled with predictions.
        predictors: The fitted predictor of each target, by target name.
        drift: The Kolmogorov-Smirnov distance, in [0, 1], of each column whose distribution differs
            between the training and the test table.
        test: The test table, with the columns of the side tables and of the external models.
        joined: Both tables with the side tables' columns, and a report on each side table.
        id_columns: The columns of the test table that identify a row; possibly none.
    """

    table: pd.DataFrame
    predictors: dict[str, Predictor]
    drift: dict[str, float]
    test: pd.DataFrame = field(repr=False)
    joined: JoinedTables = field(repr=False)
    id_columns: list[str]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write `table`. Text that resembles a formula is not escaped: a scoring program reads it.

        Args:
            path: The output file. Its suffix selects CSV, TSV or Parquet, and any compression.

        Raises:
            SubmissionError: The file cannot be written, or has the suffix of a workbook.
        """
        with _attach_predictors(self.predictors):
            write_table(self.table, Path(path).expanduser(), verbatim=True)

    def predictions_by_model(self, *, on_test: bool) -> pd.DataFrame:
        """Collect the predictions of every fitted model, for blending with external models.

        Args:
            on_test: True to predict the test rows; False for the out-of-fold predictions of the
                training rows.

        Returns:
            A column named `target/model` per model, or `target/model/class` in classification.
        """
        frames = []
        for target, predictor in self.predictors.items():
            frame = predictor.predictions_by_model(self.test if on_test else None)
            frames.append(flatten_columns(frame).add_prefix(f"{target}/"))
        return pd.concat(frames, axis=1)

    def get_folds(self) -> pd.DataFrame:
        """Return the fold of each training row, in a column named `target/fold` per target."""
        folds = {f"{target}/fold": item.get_folds() for target, item in self.predictors.items()}
        return pd.concat(folds, axis=1)

    def get_ids(self, *, on_test: bool) -> pd.DataFrame:
        """Return the `id_columns` that the test table, or else the training table, has."""
        table = self.joined.test if on_test else self.joined.train
        return table[[name for name in self.id_columns if name in table]]


def compete(
    folder: str | os.PathLike[str],
    metric: MetricSource,
    *,
    label: str | None = None,
    train: TableSource | None = None,
    test: TableSource | None = None,
    sample: TableSource | None = None,
    side_tables: SideTableOption = True,
    future_rows: bool = False,
    on_join: Callable[[JoinedTables], object] | None = None,
    external_predictions: ExternalPredictions | None = None,
    **options: Any,
) -> Submission:
    """Fit on a competition's training file, and predict its test file in the required format.

    If there are several targets, one that is constant in training is filled in without a fit.

    Args:
        folder: The directory with the training, test and sample submission files.
        metric: The competition's metric: a name, a function or a scorer.
        label: The target column. By default, the targets are inferred from the sample submission.
        train: The training table. By default, found in `folder` by its file name.
        test: The test table. By default, found in `folder` by its file name.
        sample: The sample submission. By default, found in `folder` by its file name.
        side_tables: True joins the other tables in `folder` that share a key with the training
            table, and False joins none. A list joins only those files. A dict also gives each
            file's key: a column, a list of columns, a dict of the file's columns by training
            column, or None to infer it.
        future_rows: Whether to aggregate side rows that are dated after the row they belong to.
        on_join: Receives the joined tables before training starts.
        external_predictions: By name, the out-of-fold and the test predictions of models that were
            trained elsewhere. Each is an array, a Series, a table or a file. They join the blend
            and feed the upper layers. Each external model of `warm_start` must be passed again,
            or be dropped with None in place of its predictions.
        **options: Keyword arguments of `fit`, which receives the targets as a list of labels.
            `warm_start` may also be an earlier `Submission`.

    Returns:
        The submission table, the predictor of each target, and the columns that drift.

    Raises:
        InputError: A file, the IDs or the targets cannot be determined, `metric` does not suit the
            sample submission, the test table has an invalid value, a file in `side_tables` cannot
            be joined, external predictions do not match the rows or omit a model of
            `warm_start`, or `fit` rejects a table or an option.
        SubmissionError: Anything fails after a fit has finished. It holds the `predictors`.
        Interrupted: On Ctrl-C. Its `predictor` is the latest one, and `earlier` holds the
            predictors of the preceding targets.
    """
    if metric is None:
        raise InputError("metric must be the competition's metric, such as 'roc_auc'; got None.")
    progress = Progress(options.get("verbose", True), time.monotonic())
    time_limit = check_time_limit(options.pop("time_limit", "auto"))
    earlier = options.get("warm_start")
    if isinstance(earlier, Submission):
        earlier = MultiLabelPredictor(earlier.predictors.values())
    options["warm_start"] = earlier = load_predictors(earlier)
    role_columns, timestamp, column_kinds = resolve_column_options(options, earlier)
    directory = Path(folder).expanduser()
    files = find_files(directory, train=train, test=test, sample=sample)
    used_sources = [*files.values(), *_list_other_sources(options, external_predictions)]
    side_files = list_side_files(directory, side_tables, used_sources=used_sources)
    spec = read_spec(files, label, role_columns, progress.log_info)
    join_start_seconds = progress.elapsed_seconds
    joined = join_side_tables(
        spec,
        side_files,
        progress.log_info,
        timestamp=timestamp,
        column_kinds=column_kinds,
        future_rows=future_rows,
    )
    if isinstance(time_limit, float):
        time_limit = _extend_time_limit(time_limit, join_start_seconds, progress)
    if on_join:
        on_join(joined)
    spec = replace(spec, train=joined.train, test=joined.test)
    options |= _join_other_tables(joined, options)
    constants = find_constant_targets(spec)
    fitted_targets = [target for target in spec.targets if target not in constants]
    spec, external_columns = append_predictions(spec, external_predictions, fitted_targets)
    check_earlier_models(earlier, external_predictions or {}, external_columns)
    if external_predictions or earlier:
        options["recipe"] = build_recipes(options.get("recipe"), earlier, external_columns)
    frame, ignore = select_columns(spec, role_columns, options.get("ignore"), progress.log_info)
    source = LabeledSource(
        frame.drop(columns=[name for name in constants if name not in role_columns]),
        test_frame=spec.test,
        check_label=partial(check_columns, spec),
    )
    if isinstance(time_limit, float):
        time_limit = max(time_limit - progress.elapsed_seconds, 0.001)  # must be above 0
    options |= {"metric": metric, "ignore": ignore, "time_limit": time_limit}

    predictors: dict[str, Predictor] = {}
    with _attach_predictors(predictors):
        if fitted_targets:
            predictors |= fit(source, fitted_targets, **options).predictors
        predictions = {
            target: predict_columns(predictor, spec, progress)
            for target, predictor in predictors.items()
        }
        table = fill_template(spec, predictors, predictions, constants)
        first = next(iter(predictors.values()), None)
        drift = _report_drift(first, spec.test, progress) if first else {}
        return Submission(
            table, predictors, drift, spec.test, joined, spec.row_match.test_id_columns
        )


def _report_drift(predictor: Predictor, test: pd.DataFrame, progress: Progress) -> dict[str, float]:
    """Warn about the drifted columns, and return their distances in descending order.

    Later dates count as drift, because they show that the competition's split is by time.
    """
    drift = detect_drift(predictor._state, test, allow_later_dates=False)
    distances = {str(name): value for name, value in drift["distance"][drift["is_drifted"]].items()}
    if distances:
        summary = ", ".join(f"{name} ({distance:.2f})" for name, distance in distances.items())
        progress.log_warning(
            f"Columns drift between train and test (Kolmogorov-Smirnov distance): {summary}."
        )
    return distances


def _list_other_sources(options: Mapping[str, Any], external_predictions: object) -> list[object]:
    """Return the tables that options supply, which must not be joined as side tables."""
    pairs = external_predictions.values() if isinstance(external_predictions, Mapping) else ()
    predictions = [item for pair in pairs if isinstance(pair, tuple | list) for item in pair]
    return [*map(options.get, _TABLE_KEYWORDS), *predictions]


def _join_other_tables(joined: JoinedTables, options: Mapping[str, Any]) -> dict[str, pd.DataFrame]:
    """Return the labeled tables among `options`, with the columns of any side tables."""
    tables = {}
    for keyword in _TABLE_KEYWORDS:
        if joined.paths and options.get(keyword) is not None:
            try:
                tables[keyword] = joined.join_rows(options[keyword])
            except InputError as error:
                raise InputError(f"Cannot use {keyword}: {error}") from error
    return tables


def _extend_time_limit(time_limit: float, join_start_seconds: float, progress: Progress) -> float:
    """Extend the limit after slow joins. Stopping them instead would make the tables vary."""
    join_seconds = progress.elapsed_seconds - join_start_seconds
    excess_seconds = max(join_seconds - _MAX_JOIN_TIME_FRACTION * time_limit, 0)
    if excess_seconds >= 1:
        progress.log_warning(
            f"The side tables took {join_seconds:.0f} s, so time_limit={time_limit:g} is exceeded "
            f"by {excess_seconds:.0f} s. Raise it, or select fewer files with side_tables."
        )
    return time_limit + excess_seconds


@contextmanager
def _attach_predictors(predictors: dict[str, Predictor]) -> Iterator[None]:
    """Raise Ctrl-C as `Interrupted`, and an error as `SubmissionError`, with the finished fits.

    The caller can add to `predictors` inside the `with` block.
    """
    try:
        with interrupt_on_termination():
            yield
    except KeyboardInterrupt as interruption:
        if isinstance(interruption, Interrupted):
            assert isinstance(interruption.predictor, MultiLabelPredictor)
            predictors |= interruption.predictor.predictors
        if not predictors:
            raise
        *earlier, latest = predictors.values()
        raise Interrupted.from_predictor(latest, tuple(earlier)) from None
    except IncompleteFitError as error:
        raise SubmissionError.from_error(error, error.predictor.predictors) from error.__cause__
    except Exception as error:
        if not predictors:
            raise
        raise SubmissionError.from_error(error, predictors) from error
