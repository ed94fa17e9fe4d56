"""The predictions of an *external model*, which was trained outside autostack.

They arrive as columns of the input table, and are the last features of the schema's output. The
stack moves them to `FeatureMatrix.external_values`, which only `ExternalModel` reads. The other
models therefore get the same features with and without them.

`@record(tag)` defines a frozen dataclass that a saved predictor stores under `tag`.
"""

from dataclasses import replace

import numpy as np
from numpy.lib.recfunctions import unstructured_to_structured

from autostack.core import Array, FeatureMatrix, Problem, record

MIN_VALUE = 1e-6  # of a probability, or of a prediction whose logarithm is taken


def separate_external_values(matrix: FeatureMatrix, names: tuple[str, ...]) -> FeatureMatrix:
    """Move the last columns of `matrix`, which have these `names`, to its `external_values`."""
    if not names:
        return matrix
    values, external = np.hsplit(matrix.values, [-len(names)])
    return replace(
        matrix,
        values=values,
        is_category=matrix.is_category[: -len(names)],
        external_values=unstructured_to_structured(external.copy("C"), names=list(names)),
    )


def read_predictions(matrix: FeatureMatrix, columns: tuple[str, ...], problem: Problem) -> Array:
    """Return the named columns; for a binary problem's one column, its complement and then it."""
    assert matrix.external_values is not None
    values = np.column_stack([matrix.external_values[name] for name in columns]).astype(float)
    if not problem.is_classification:
        return problem.transform_labels(values.clip(0) if problem.is_logarithmic else values)
    values = np.c_[1 - values, values] if len(columns) == 1 else values
    values = values.clip(MIN_VALUE, 1)
    return np.asarray(values / values.sum(axis=1, keepdims=True))


@record("external")
class ExternalModel:
    """A model that outputs the predictions in some input columns.

    Attributes:
        columns: The names of those columns.
        problem: The problem type, with its label scaling and link function.
        output_indices: The column of `read_predictions` for each output. Shape (outputs,).
        prior: Replaces a missing prediction. Shape (outputs,).
    """

    columns: tuple[str, ...]
    problem: Problem
    output_indices: Array
    prior: Array

    def predict_raw(self, matrix: FeatureMatrix) -> Array:
        """Return raw predictions (log-odds, or the standardized label). Shape (rows, outputs)."""
        values = read_predictions(matrix, self.columns, self.problem)[:, self.output_indices]
        values = np.where(np.isnan(values), self.prior, values)
        values = values if self.problem.loss.has_identity_link else values.clip(MIN_VALUE)
        return self.problem.link(values.astype(np.float32))
