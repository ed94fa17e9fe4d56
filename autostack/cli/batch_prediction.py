"""Prediction on a file in chunks of rows, so that memory use does not grow with the file size.

`find_column` matches names regardless of case and separators: `Unit Price` is `unit_price`.
"""

from collections.abc import Callable, Iterator
from typing import Any

import pandas as pd

from autostack.data import Schema, find_column
from autostack.data.file_formats import ChunkConventions, set_options
from autostack.data.io.options import File
from autostack.data.io.readers import read_chunks
from autostack.errors import logger
from autostack.multi_label import flatten_columns


def predict_chunks(
    file: File, schema: Schema, predict: Callable[[pd.DataFrame], Any], keep_columns: list[str]
) -> Iterator[pd.DataFrame]:
    """Read a file chunk by chunk, and yield the output rows of each chunk.

    Args:
        file: The table to predict, with its parsing options.
        schema: The predictor's input schema, which identifies the ID columns.
        predict: Maps a chunk to a series or dataframe with one row per input row.
        keep_columns: Input columns to copy to the output, in addition to the ID columns.

    Yields:
        The copied columns, with their text or Arrow type unchanged, followed by the predictions.
        A copied column that has the name of a prediction column gets the suffix `_given`.

    Raises:
        InputError: The file cannot be read, lacks a column or has an invalid value, or two chunks
            disagree on a decimal separator or on the order of day and month.
    """
    row_count, conventions = 0, ChunkConventions()
    for chunk in read_chunks(file, logger.warning):
        copied_names = schema.find_id_columns(chunk)
        copied_names += [find_column(chunk, name) for name in keep_columns]
        predictions = predict(set_options(chunk, chunks=conventions, row_offset=row_count))
        copied = chunk[[name for name in chunk if name in copied_names]]
        yield prepend_columns(copied, predictions)
        row_count += len(chunk)


def prepend_columns(copied: pd.DataFrame, predictions: pd.DataFrame | pd.Series) -> pd.DataFrame:
    """Join input columns and predictions under distinct names, which Parquet requires.

    Args:
        copied: The columns that identify the rows.
        predictions: The predictions, with the same index.

    Returns:
        `copied`, with the suffix `_given` on each name that `predictions` has, then `predictions`.
    """
    predictions = flatten_columns(pd.DataFrame(predictions))
    renames = {name: f"{name}_given" for name in copied if name in predictions}
    return pd.concat([copied.rename(columns=renames), predictions], axis=1)
