"""The mapping from a schema's feature matrix back to the columns of the user's table."""

from dataclasses import replace

import numpy as np
import pandas as pd

from autostack.core.input_columns import InputColumn
from autostack.data import encoders, number_parsing, strings
from autostack.data.categories import CategoricalEncoder
from autostack.data.date_parsing import CALENDAR_PARTS
from autostack.data.schema import Schema
from autostack.data.text_encoder import TextEncoder


def describe_columns(schema: Schema, frame: pd.DataFrame) -> tuple[InputColumn, ...]:
    """List the columns that a user's estimator receives: those of `frame`, then derived ones.

    Constant and ID columns are not features, but they keep their positions as constants, so that
    a parameter with one entry per column of the table stays aligned. Category levels are copied
    from `schema`, never from the training rows in `frame`.
    """
    columns = []
    for encoder in schema.columns:
        name = encoder.name
        if not isinstance(encoder, encoders.UnusedColumn):
            indices = schema.feature_indices[name].tolist()
            columns += _describe_features(encoder, indices, frame[name])
        elif encoder.kind != "ignored":
            is_number = encoder.kind == "constant" and strings.is_numeric(frame[name])
            value = number_parsing.parse_numbers(frame[name].iloc[:1])[0][0] if is_number else 0
            columns.append(InputColumn(name, None, name, float(np.nan_to_num(value))))
    return tuple(sorted(columns, key=lambda column: not column.is_original))


def _describe_features(
    encoder: encoders.FeatureEncoder, indices: list[int], values: pd.Series
) -> list[InputColumn]:
    """Describe an encoder's features, which are at `indices`. Exactly one gets its name."""
    name = encoder.name
    column = InputColumn(name, indices[-1], source=name)

    def derive_columns(suffixes: list[str], indices: list[int]) -> list[InputColumn]:
        pairs = zip(suffixes, indices, strict=True)
        return [InputColumn(f"{name}_{suffix}", index, name) for suffix, index in pairs]

    match encoder:
        case encoders.NumericEncoder():
            number = replace(column, index=indices[0], offset=encoder.offset, scale=encoder.scale)
            return [number, *derive_columns(["unparsed"][: len(indices) - 1], indices[1:])]
        case encoders.VectorEncoder():
            elements = derive_columns(list(map(str, range(1, encoder.size))), indices[1:])
            return [replace(column, index=indices[0]), *elements]
        case CategoricalEncoder() if encoder.levels:
            dtype = "category" if isinstance(values.dtype, pd.CategoricalDtype) else "str"
            return [replace(column, levels=encoder.levels, dtype=dtype)]
        case encoders.DatetimeEncoder():
            parts = derive_columns([CALENDAR_PARTS[part] for part in encoder.parts], indices[1:])
            return [replace(column, index=indices[0], offset=encoder.origin), *parts]
        case TextEncoder():  # its last feature is the length
            suffixes = [f"svd{number}" for number in range(encoder.components.shape[1])]
            suffixes += [f"embedding{n}" for n in range(len(indices) - len(suffixes) - 1)]
            return [column, *derive_columns(suffixes, indices[:-1])]
        case encoders.CompoundEncoder():
            pairs = zip(filter(None, (*encoder.parts, encoder.whole)), indices, strict=True)
            *parts, last = (_describe_features(part, [index], values)[0] for part, index in pairs)
            return [last, *(replace(part, name=f"{name}_part{n}") for n, part in enumerate(parts))]
    return [column]
