"""The leaderboard, and the out-of-fold (OOF) predictions that its scores are computed from.

Each row is a bag (one configuration's models, one per cross-validation fold) or a blend (the
weighted average of a stacking layer's bags).

`@record(tag)` defines a frozen dataclass that a saved predictor stores under `tag`.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from autostack.core import Array, Target, record
from autostack.errors import InputError
from autostack.metrics import DecisionRule, Metric

# The endings with which `LayerFinalizer` quotes scores in a note.
_QUOTED_SCORES = re.compile(r"(, on which \S+ scores \S+|: \S+ \S+ against \S+)$")


@record("leaderboard_row")
class LeaderboardRow:
    """The training result of one bag or blend.

    Attributes:
        model: Its name, such as `lightgbm_L1`.
        layer: Its layer number, counted from 1.
        source: "portfolio" for a bag with preset hyperparameters, "tuned" for a bag from an Optuna
            trial, "external" for an external model's predictions, "distilled" for the student of
            a distillation, or "blend".
        family: The learning algorithm, such as "lightgbm", or "blend".
        repeats: The number of completed repeats of k-fold cross-validation; 0 for a blend.
        score: The OOF metric value, or None for a bag that was not completed. It is NaN if the
            threshold has changed and the score could not be recomputed.
        fit_seconds: The training time, summed over folds.
        note: A remark for the reader, such as why training stopped.
        config: A bag's `hyperparameters`, `steps` and `options`. None for a blend, and in format 1.
    """

    model: str
    layer: int
    source: str = "blend"
    family: str = "blend"
    repeats: int = 0
    score: float | None = None
    fit_seconds: float = 0.0
    note: str = ""
    config: dict[str, Any] | None = None


def is_distilled(rows: Sequence[LeaderboardRow]) -> bool:
    """Return whether the final model is a student, whose OOF summaries are its teacher's."""
    return any(row.source == "distilled" for row in rows)


def build_leaderboard(
    rows: Sequence[LeaderboardRow],
    lower_is_better: bool,
    weights: Mapping[str, float],
    test_scores: Mapping[str, float | None] | None,
) -> pd.DataFrame:
    """Build the dataframe that `Predictor.leaderboard` returns. Its column names are public.

    Args:
        rows: The training results. The last is the final model.
        lower_is_better: Whether a lower score ranks higher.
        weights: Each bag's weight in its layer's blend, by name. The default is 0.
        test_scores: Each model's test score, by name, or None to omit that column. A completed
            model that is absent gets a note that it was not saved.

    Returns:
        One row per model, best score first. Ties go to the higher layer.
    """
    # Sorting before the dataframe is built is faster than `sort_values`.
    scores = np.array([row.score for row in rows], float)
    layers = np.array([row.layer for row in rows])
    order = np.lexsort((-layers, scores if lower_is_better else -scores))
    ranked = [rows[index] for index in order]
    names = ("model", "layer", "source", "family", "repeats")
    columns: dict[str, Any] = {name: [getattr(row, name) for row in ranked] for name in names}
    columns["score"] = scores[order]
    notes = [["final model" if row is rows[-1] else "", row.note] for row in ranked]
    if test_scores is not None:
        columns["test_score"] = np.array([test_scores.get(row.model) for row in ranked], float)
        for row, row_notes in zip(ranked, notes, strict=True):
            if row.score is not None and row.model not in test_scores:
                row_notes.append("not saved, because the final model does not use it")
    columns["weight"] = [weights.get(row.model, 0.0) for row in ranked]
    columns["fit_seconds"] = [row.fit_seconds for row in ranked]
    columns["note"] = ["; ".join(filter(None, row_notes)) for row_notes in notes]
    return pd.DataFrame(columns)


@record("out_of_fold")
class OofPredictions:
    """The OOF predictions of every completed bag and blend.

    Attributes:
        index: The index of the user's training table.
        row_indices: The positions in `index` of the rows used in training. Shape (rows,).
        target: The labels of those rows, followed by those of any validation table.
        predictions: Probabilities or the standardized label, by model name, with NaN in rows that
            were in none of the model's validation folds. Shape (rows, outputs).
        folds: The fold of the first repeat that validated each row of `row_indices`, or -1 if none
            did. Shape (rows,). It is None in format 1.
    """

    index: pd.Index
    row_indices: Array
    target: Target
    predictions: dict[str, Array]
    folds: Array | None = None

    def get_validated_rows(self, model: str) -> Array:
        """Find the rows that have an OOF prediction or, if there is one, the validation table.

        Args:
            model: Name of a bag or blend.

        Returns:
            Indices into `target`. Shape (validated rows,).
        """
        rows = np.flatnonzero(~np.isnan(self._get_predictions(model)[:, 0]))
        has_validation_table = len(self.target) > len(self.row_indices)
        return rows[rows >= len(self.row_indices)] if has_validation_table else rows

    def get_validated(self, model: str) -> tuple[Target, Array]:
        """Select the rows that have an OOF prediction.

        Args:
            model: The name of a bag or blend.

        Returns:
            The labels of those rows, and their predictions of shape (validated rows, outputs).
        """
        rows = self.get_validated_rows(model)
        return self.target[rows], self.predictions[model][rows]

    def expand_to_index(self, model: str) -> Array:
        """Align OOF predictions with the user's training table.

        Args:
            model: The name of a bag or blend.

        Returns:
            Its predictions, with NaN in rows that have none. Shape (len(index), outputs).
        """
        predictions = self._get_predictions(model)[: len(self.row_indices)]
        return scatter_rows(len(self.index), self.row_indices, predictions)

    def _get_predictions(self, model: str) -> Array:
        if model not in self.predictions:
            raise InputError(
                f"model {model!r} was distilled from a teacher that trained on every row, so it "
                "has no out-of-fold predictions. Use a test table, or pass one of the teacher's "
                f"models, such as model={list(self.predictions)[-2]!r}."
            )
        return self.predictions[model]


def rescore_rows(
    rows: Sequence[LeaderboardRow],
    oof: OofPredictions | None,
    metric: Metric | None,
    rule: DecisionRule,
) -> tuple[LeaderboardRow, ...]:
    """Recompute the OOF scores for another metric or decision rule.

    Args:
        rows: The training results.
        oof: The OOF predictions, or None if they were not saved.
        metric: The metric, or None if it is a scorer object that was not saved.
        rule: Maps probabilities to classes.

    Returns:
        The rows with new scores, which are NaN without `oof` or `metric`. Notes no longer quote
        the old scores.
    """

    def rescore_row(row: LeaderboardRow) -> LeaderboardRow:
        score = np.nan
        if oof and metric and row.source != "distilled":
            score = metric.compute_score(*oof.get_validated(row.model), rule)
        return replace(row, score=score, note=_QUOTED_SCORES.sub("", row.note))

    return tuple(row if row.score is None else rescore_row(row) for row in rows)


def scatter_rows(row_count: int, row_indices: Array, values: Array) -> Array:
    """Expand `values` to `row_count` rows, filling the other rows with NaN.

    Args:
        row_count: The number of rows of the result.
        row_indices: The destination of each row of `values`, ascending. Shape (rows,).
        values: Shape (rows, columns).

    Returns:
        Shape (row_count, columns), float32. It may be `values` itself if no row is added.
    """
    if len(values) == row_count:
        return values.astype(np.float32, copy=False)
    expanded = np.full((row_count, values.shape[1]), np.nan, np.float32)
    expanded[row_indices] = values
    return expanded
