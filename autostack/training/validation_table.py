"""The user-supplied validation table, which is the `validation` option of `fit`.

Its rows are appended to the training rows, and to the validation set of every split. No model
trains on them, and each bag predicts them by the mean of its fold models, as it predicts new rows.
Only they are scored. The out-of-fold predictions of the training rows still feed the next layer.
"""

from dataclasses import replace

import numpy as np

from autostack.core import FeatureMatrix, Target
from autostack.data import LabelCodec
from autostack.training.additional_tables import RowLimit, name_table_in_errors, read_labeled_rows
from autostack.training.options import FitOptions
from autostack.training.validation_plan import TrainingTable


def append_validation_table(
    options: FitOptions,
    table: TrainingTable,
    label: LabelCodec,
    rows: tuple[FeatureMatrix, Target],
    estimate_max_rows: RowLimit,
) -> tuple[FeatureMatrix, Target]:
    """Encode `options.validation` with the encoders that were fitted on the training rows.

    Args:
        options: The options of the fit.
        table: The training rows.
        label: The label's encoder.
        rows: The features and labels of the training rows, and of any extra rows.
        estimate_max_rows: Gives the number of a table's rows that can be encoded in time.

    Returns:
        `rows`, followed by the validation rows, each of which is a separate group.

    Raises:
        InputError: The table is unreadable, lacks a column, or has too few labeled rows.
    """
    with name_table_in_errors("validation"):
        _, features, labels = read_labeled_rows(
            "validation", options, table, label, estimate_max_rows
        )
    matrix, target = rows
    groups = target.groups.max() + 1 + np.arange(len(labels))
    return matrix.append_rows(features), target.append_rows(replace(labels, groups=groups))
