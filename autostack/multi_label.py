"""`MultiLabelPredictor`, which `fit` returns for a list of labels: one `Predictor` per label."""

from __future__ import annotations  # lets `inspect.signature` work with TYPE_CHECKING imports

import os
from collections.abc import Hashable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from autostack.core import write_file
from autostack.data import TableSource, read_table
from autostack.data.column_names import normalize_column_name
from autostack.errors import InputError, logger, suggest_name
from autostack.models import serialization
from autostack.models.state import MultiLabelState
from autostack.predictor import Predictor

if TYPE_CHECKING:
    from autostack.recipe import Recipe

type AnyPredictor = Predictor | MultiLabelPredictor


class MultiLabelPredictor:
    """The predictors of several labels. Create one with `autostack.fit` or `autostack.load`.

    `predictor["a"]` is the `Predictor` of the label "a", with the members that apply to one label,
    such as `threshold`. Iteration yields the labels. The methods here read `table` once, pass it
    and `options` to the `Predictor` method of the same name, and join the results.

    Args:
        predictors: The predictor of each fitted label.
        unfitted_labels: The labels that an interrupted or failed fit did not finish.

    Attributes:
        predictors: The predictors by label name, in the order of the fit.
        unfitted_labels: The labels without a predictor. It is empty after a complete fit.
    """

    __slots__ = ("predictors", "unfitted_labels")  # so that assigning `threshold` is an error

    def __init__(
        self, predictors: Iterable[Predictor], unfitted_labels: Iterable[str] = ()
    ) -> None:
        self.predictors = {predictor.label: predictor for predictor in predictors}
        self.unfitted_labels = tuple(unfitted_labels)

    def __repr__(self) -> str:
        return f"<MultiLabelPredictor: {self.summary()}>"

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle as a constructor call. Pickles refer to this class by name: it must not move."""
        return type(self), (tuple(self.predictors.values()), self.unfitted_labels)

    def __iter__(self) -> Iterator[str]:
        return iter(self.predictors)

    def __getitem__(self, label: Hashable) -> Predictor:
        if (name := normalize_column_name(label)) not in self.predictors:
            raise InputError(f"The predictor has no label {name!r}. {suggest_name(name, self)}")
        return self.predictors[name]

    if not TYPE_CHECKING:  # a type checker would accept every attribute name

        def __getattr__(self, name):
            message = f"'MultiLabelPredictor' object has no attribute {name!r}"
            if not name.startswith("_") and hasattr(Predictor, name):
                message += f". Select a label, as in predictor[{self.labels[0]!r}].{name}"
            raise AttributeError(message)

    @property
    def labels(self) -> list[str]:
        """The names of the fitted label columns."""
        return list(self.predictors)

    @property
    def recipe(self) -> dict[str, Recipe]:
        """Each label's recipe, with which `fit(..., recipe=...)` retrains it without a search."""
        return {label: predictor.recipe for label, predictor in self.predictors.items()}

    def summary(self) -> str:
        """Return one line with the summary of each label."""
        summaries = [f"{label} ({self[label].summary()})" for label in self]
        return ", ".join([*summaries, *(f"{label} (not fitted)" for label in self.unfitted_labels)])

    def predict(self, table: TableSource, **options: Any) -> pd.DataFrame:
        """Return one column of predictions per label, with the index of `table`."""
        return pd.concat(self._call_each("predict", table, options), axis=1)

    def predict_proba(self, table: TableSource, **options: Any) -> pd.DataFrame:
        """Return one probability column per (label, class). Regression labels are omitted."""
        classifiers = [self[label] for label in self if self[label].problem_type != "regression"]
        selected = MultiLabelPredictor(classifiers) if classifiers else self  # `self` then raises
        return pd.concat(selected._call_each("predict_proba", table, options), axis=1)

    def predict_quantiles(self, table: TableSource) -> pd.DataFrame:
        """Return one column per (label, quantile level)."""
        return pd.concat(self._call_each("predict_quantiles", table, {}), axis=1)

    def oof_predictions(self, **options: Any) -> pd.DataFrame:
        """Return out-of-fold predictions by (label, class). The class is "" for regression."""
        outputs = {label: self[label].oof_predictions(**options) for label in self}
        frames = {
            label: output.to_frame("") if isinstance(output, pd.Series) else output
            for label, output in outputs.items()
        }
        return pd.concat(frames, axis=1)

    def evaluate(self, table: TableSource, **options: Any) -> dict[str, Any]:
        """Return the scores of each label, by label name, on the rows that have that label."""
        return self._call_each("evaluate", table, options)

    def leaderboard(self, table: TableSource | None = None, **options: Any) -> pd.DataFrame:
        """Return the concatenated leaderboards, with `label` as the first column."""
        frames: dict[str, pd.DataFrame] = self._call_each("leaderboard", table, options)
        return pd.concat(frames, names=["label"]).reset_index("label").reset_index(drop=True)

    def feature_importance(self, table: TableSource, **options: Any) -> pd.DataFrame:
        """Return permutation importance, indexed by (label, column)."""
        frames: dict[str, pd.DataFrame] = self._call_each("feature_importance", table, options)
        return pd.concat(frames, names=["label", "column"])

    def explain(self, table: TableSource, **options: Any) -> pd.DataFrame:
        """Return Shapley values by (label, column), with the index of `table`."""
        frames: dict[str, pd.DataFrame] = self._call_each("explain", table, options)
        return pd.concat(frames, axis=1)

    def unlabelled(self, table: TableSource) -> pd.DataFrame:
        """Return the rows in which at least one label is missing."""
        frame = read_table(table, log=logger.warning)
        subsets = self._call_each("unlabelled", frame.reset_index(drop=True), {}).values()
        return frame.iloc[np.unique(np.concatenate([subset.index for subset in subsets]))]

    def report(self, path: str | os.PathLike[str], table: TableSource | None = None) -> None:
        """Write one HTML file, with a table of the labels and then the report of each.

        Args:
            path: The output file. An existing file is replaced.
            table: Labeled test rows, as for `Predictor.report`.

        Raises:
            InputError: `table` cannot be scored, or `path` cannot be written.
        """
        from autostack.inspection.report import render_multi_label_report

        frame = None if table is None else read_table(table, log=logger.warning)
        inputs = [
            (predictor._evaluator, None if frame is None else predictor._read_labeled(frame))
            for predictor in self.predictors.values()
        ]
        page = render_multi_label_report(self, inputs)
        write_file(path, page.encode())

    def save(self, path: str | os.PathLike[str], *, full: bool = False) -> None:
        """Save every label's predictor to one file, which `autostack.load` reads.

        Args:
            path: The output file. An existing file is replaced atomically.
            full: Whether to include the training data and unused bags, as for `Predictor.save`.

        Raises:
            InputError: `path` cannot be written.
        """
        states = tuple(self[label]._select_saved_state(full=full) for label in self)
        content = serialization.serialize(MultiLabelState(states, self.unfitted_labels))
        write_file(path, content)

    def _call_each(
        self, method_name: str, table: TableSource | None, options: dict[str, Any]
    ) -> dict[str, Any]:
        """Call a method of each label's predictor, and return the results by label."""
        frame = None if table is None else read_table(table, log=logger.warning)
        return {label: getattr(self[label], method_name)(frame, **options) for label in self}


def flatten_columns(frame: pd.DataFrame) -> pd.DataFrame:
    """Join the levels of each column name with "/", because an output file has one header row.

    Args:
        frame: A frame whose column names may be tuples.

    Returns:
        `frame`, with a name such as `("plan", "basic")` replaced by "plan/basic".
    """
    if frame.columns.nlevels == 1:
        return frame
    names = ["/".join(str(level) for level in key if level != "") for key in frame.columns]
    return frame.set_axis(names, axis=1)
