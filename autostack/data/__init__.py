"""Input tables: file readers, type inference, and the encoders that produce a feature matrix."""

from autostack.data.column_names import (
    find_column,
    match_columns,
    match_names,
    normalize_column_name,
)
from autostack.data.io.readers import LabeledSource, TableSource, read_table
from autostack.data.label import LabelCodec, normalize_class
from autostack.data.label_inference import infer_label
from autostack.data.metadata_columns import read_groups
from autostack.data.schema import Schema, infer_schema
from autostack.data.strings import LogCallback
