"""The inputs of a graph, and their conversion to the feature matrix of `Schema.transform`."""

import re
import unicodedata
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from autostack.data import Schema, encoders, file_formats, strings
from autostack.data.categories import CategoricalEncoder
from autostack.data.duration_parsing import DurationFormat
from autostack.data.text_encoder import TextEncoder
from autostack.data.value_parsing import ValueFormat, apply_format
from autostack.errors import InputError
from autostack.export.categories import CategoricalFeature, encode_categories
from autostack.export.characters import accumulate_any, match_regex
from autostack.export.dates import encode_dates
from autostack.export.graph import Graph, Tensor, concatenate

type Blocks = list[Tensor | CategoricalFeature]  # each has one or more features of a column

ROW_AXIS = "rows"
_SPACES = r"[\t-\r\x1c-\x20\x85\pZ]*"  # those that `str.strip` removes, in RE2's syntax


class _Inputs(NamedTuple):
    """Declares the inputs of a graph, and applies the `na_values` of the training file."""

    graph: Graph
    na_values: tuple[str, ...]

    def add_numbers(
        self, name: str, description: str, value_format: ValueFormat | None = None
    ) -> Tensor:
        """Return shape (rows, 1). `value_format` parses `na_values` such as dates and durations."""
        values = self.graph.add_input(name, float, [ROW_AXIS], description).expand_dims()
        for text in self.na_values:
            number = strings.parse_float(text.strip().replace(",", "."))
            if value_format:
                with suppress(InputError):
                    number = apply_format(pd.Series([text], name=name), value_format)[0]
            if number is not None:
                values = values.replace(values.equals(number), np.nan)
        return values

    def add_texts(self, name: str, description: str) -> Tensor:
        """Return strings of shape (rows, 1)."""
        texts = self.graph.add_input(name, object, [ROW_AXIS], description).expand_dims()
        composed = list(map(file_formats.normalize_na_value, self.na_values))
        for text in sorted({*composed, *(unicodedata.normalize("NFD", text) for text in composed)}):
            pattern = "".join("[.,]" if char == "." else rf"\x{{{ord(char):x}}}" for char in text)
            zeros = r"[.,]0+" if text[-1:].isdigit() else ""
            if file_formats.is_whole_thousands(f"{text},000"):
                zeros = r"\.0+|,(00?|0000+)"
            pattern = f"{_SPACES}{pattern}({zeros}|{strings.MIDNIGHT})?{_SPACES}"
            texts = texts.replace(match_regex(texts, pattern), "")
        return texts


def convert_schema(schema: Schema, graph: Graph) -> Tensor:
    """Add an input for each needed column, and return the features: (rows, features), float32.

    Raises:
        InputError: The graph cannot express some of the columns.
    """
    by_name: dict[str, Any] = {column.name: column for column in schema.columns}
    columns = [by_name[name] for name in schema.needed]
    if reasons := [f"{c.name!r} {reason}" for c in columns if (reason := _describe_unsupported(c))]:
        raise InputError(
            f"ONNX cannot express these columns: {'; '.join(reasons)}. Fit again with each in "
            "`ignore`, or as a 'category' in `column_kinds`."
        )
    inputs = _Inputs(graph, schema.na_values)
    blocks = [block for c in columns for block in COLUMN_CONVERTERS[type(c)](c, inputs)]
    numeric = [block for block in blocks if isinstance(block, Tensor)]
    groups = [concatenate(numeric).cast(np.float32)] if numeric else []
    if categorical := [block for block in blocks if isinstance(block, CategoricalFeature)]:
        groups.append(encode_categories(categorical))
    # The numeric features come first in `groups`. This restores the order of the schema.
    order = np.argsort(schema.is_category, kind="stable").argsort()
    return concatenate(groups).take(order, axis=1)


def _describe_unsupported(encoder: encoders.FeatureEncoder) -> str | None:
    if isinstance(encoder, TextEncoder):
        return "is text"
    if isinstance(encoder, encoders.NumericEncoder) and encoder.unparsed_encoder:
        return "has both numbers and texts, but an input has one type"
    return None if encoder.name else "has an empty name"


def _convert_number(encoder: encoders.NumericEncoder, inputs: _Inputs) -> Blocks:
    if isinstance(encoder.value_format, DurationFormat):
        description = f"{encoder.kind} in seconds"
        values = inputs.add_numbers(encoder.name, description, encoder.value_format)
    else:
        unit = encoder.value_format.unit
        values = inputs.add_numbers(encoder.name, f"number in {unit}" if unit else "number")
    return [_rescale(values, encoder)]


def _rescale(values: Tensor, encoder: encoders.NumericEncoder) -> Tensor:
    if (encoder.offset, encoder.scale) != (0, 1):
        values = (values - encoder.offset) / encoder.scale
    return _limit_magnitude(values)


def _limit_magnitude(values: Tensor) -> Tensor:
    return values.clip(-encoders.MAX_MAGNITUDE, encoders.MAX_MAGNITUDE)


def _convert_boolean(encoder: encoders.BooleanEncoder, inputs: _Inputs) -> Blocks:
    values = inputs.add_numbers(encoder.name, "boolean as 0 or 1")
    return [values.replace(~(values.equals(0) | values.equals(1)), np.nan)]


def _convert_date(encoder: encoders.DatetimeEncoder, inputs: _Inputs) -> Blocks:
    description = "date in seconds since 1970-01-01 UTC"
    seconds = inputs.add_numbers(encoder.name, description, encoder.value_format)
    return [encode_dates(encoder, seconds)]


def _convert_vector(encoder: encoders.VectorEncoder, inputs: _Inputs) -> Blocks:
    values = inputs.graph.add_input(encoder.name, float, [ROW_AXIS, encoder.size], "vector")
    return [_limit_magnitude(values)]


def _convert_category(encoder: CategoricalEncoder, inputs: _Inputs) -> Blocks:
    return [CategoricalFeature(encoder, inputs.add_texts(encoder.name, "category"))]


def _convert_compound(encoder: encoders.CompoundEncoder, inputs: _Inputs) -> Blocks:
    texts = inputs.add_texts(encoder.name, "compound code")
    part_texts = _split_texts(texts, encoder.separator, len(encoder.parts))
    blocks: Blocks = []
    for index, part in enumerate(encoder.parts):
        if isinstance(part, encoders.NumericEncoder):
            blocks.append(_rescale(_parse_floats(part_texts.take([index], axis=1)), part))
        elif part:
            blocks.append(CategoricalFeature(part, part_texts.take([index], axis=1)))
    return [*blocks, CategoricalFeature(encoder.whole, texts)] if encoder.whole else blocks


def _split_texts(texts: Tensor, separator: str, part_count: int) -> Tensor:
    """Return shape (rows, `part_count`). A text with another number of parts gets empty ones."""
    pieces, counts = texts.graph.add_node(
        "StringSplit", [texts.reshape(-1)], [object, np.int64], delimiter=separator
    )
    pieces = concatenate([pieces, texts.repeat_per_row([""] * part_count, object)])
    starts, counts = texts.repeat_per_row([0], np.int64), counts.expand_dims()
    if separator.isspace():  # `predict` strips a text before it splits it
        has_content = ~match_regex(pieces, _SPACES)
        has_started = accumulate_any(has_content)
        counts = (has_started & accumulate_any(has_content, reverse=True)).count_nonzero()
        starts = (~has_started).count_nonzero() * counts.minimum(1)
    tokens = "|".join(map(re.escape, sorted(strings.MISSING_TOKENS)))
    is_missing = match_regex(texts, f"(?i){_SPACES}({tokens}){_SPACES}")
    parts = pieces.take_along_rows(starts + np.arange(part_count))
    return parts.replace(is_missing | ~counts.equals(part_count), "")


def _parse_floats(texts: Tensor) -> Tensor:
    """Apply `strings.parse_float`, with NaN for None.

    `Cast` fails on an overflow, so a number with a three-digit exponent counts as missing.
    """
    number = r"(?i)\s*[-+]?((\d{1,200}(\.\d{0,200})?|\.\d{1,200})(e[-+]?0*\d\d?)?|inf|infinity)\s*"
    texts = texts.replace(~match_regex(texts, number), "NaN")
    words, _ = texts.graph.add_node("StringSplit", [texts], [object, np.int64])  # strips spaces
    return words.reshape(-1, 1).cast(float)


COLUMN_CONVERTERS: dict[type, Callable[[Any, _Inputs], Blocks]] = {
    encoders.NumericEncoder: _convert_number,
    encoders.BooleanEncoder: _convert_boolean,
    encoders.DatetimeEncoder: _convert_date,
    encoders.VectorEncoder: _convert_vector,
    encoders.CompoundEncoder: _convert_compound,
    CategoricalEncoder: _convert_category,
}
